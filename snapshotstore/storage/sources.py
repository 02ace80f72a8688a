"""Empty objects that lead from a source that can grow to its stored runs, so that no import has to list the archive."""

import re
from collections.abc import Iterable

from snapshotstore.records.hashing import source_id
from snapshotstore.records.summary import Summary
from snapshotstore.storage.archive import Archive

FOLDER = "sources/"
_KEY = re.compile(rf"{FOLDER}../[0-9a-f]{{32}}\.([0-9a-f]{{32}})")
_RECEIVED = ("otlp-http:", "parked spans:")


def has_pointers(source: str) -> bool:
    """Servers with separate catalogs may each have received a part of one trace, and neither replaces the other."""
    return not source.startswith(_RECEIVED)


def _stem(source: str) -> str:
    digits = source_id(source)
    return f"{FOLDER}{digits[:2]}/{digits}."


def pointer_keys(runs: Iterable[Summary]) -> list[str]:
    return [_stem(run.source) + run.id for run in runs if run.source and has_pointers(run.source)]


def pointers(archive: Archive, source: str | None = None) -> dict[str, str]:
    """Their keys by run id, for one source or for all."""
    listed = archive.list(FOLDER if source is None else _stem(source))
    return {match[1]: key for key, _ in listed if (match := _KEY.fullmatch(key))}
