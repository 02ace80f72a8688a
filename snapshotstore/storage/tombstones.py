"""Tombstones: what an erasure writes first, so that nothing brings its runs back."""

import re
from datetime import datetime
from typing import NamedTuple

from snapshotstore.records.jsonio import dumps, loads
from snapshotstore.records.summary import Summary
from snapshotstore.records.times import from_micros, to_micros
from snapshotstore.storage.archive import Archive, require_done

_FOLDER = "tombstones/"
_KEY = re.compile(rf"{_FOLDER}(\d+)-([0-9a-f-]+)")


class Tombstone(NamedTuple):
    """All that a match needs is in the key, so one listing reads them all."""

    at: datetime
    parts: tuple[str, ...]
    """A run's id, which takes its descendants too, or facets that a run must all have."""

    @property
    def key(self) -> str:
        return f"{_FOLDER}{to_micros(self.at)}-{'-'.join(self.parts)}"

    @property
    def run_id(self) -> str | None:
        return self.parts[0] if len(self.parts[0]) == 32 else None

    def names(self, run: Summary) -> bool:
        """A session or a tag can be used again, so it names only the runs that were opened before the erasure."""
        return run.identities().issuperset(self.parts) and (
            bool(self.run_id) or (run.created or run.started) <= self.at
        )


class Tombstones:
    """The archive's tombstones as of one listing."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        matches = (_KEY.fullmatch(key) for key, _ in archive.list(_FOLDER))
        self.all = [Tombstone(from_micros(int(match[1])), tuple(match[2].split("-"))) for match in matches if match]
        self._by_first_part: dict[str, list[Tombstone]] = {}
        self._spared: dict[Tombstone, list[str]] = {}
        for tombstone in self.all:
            self._by_first_part.setdefault(tombstone.parts[0], []).append(tombstone)

    def covering(self, run: Summary) -> Tombstone | None:
        for identity in run.identities() if self.all else ():
            for tombstone in self._by_first_part.get(identity, ()):
                if tombstone.names(run) and run.id not in self.spared_by(tombstone):
                    return tombstone
        return None

    def names_id(self, run_id: str) -> bool:
        return any(run_id not in self.spared_by(tombstone) for tombstone in self._by_first_part.get(run_id, ()))

    def spared_by(self, tombstone: Tombstone) -> list[str]:
        if tombstone not in self._spared:
            self._spared[tombstone] = loads(self._archive.read(tombstone.key) or b"[]", list[str])
        return self._spared[tombstone]


def write_tombstones(archive: Archive, tombstones: list[Tombstone], spared: list[str]) -> None:
    """`spared` are the held runs that the erasure refused. Releasing one does not erase it."""
    require_done(archive.write({tombstone.key: dumps(spared) for tombstone in tombstones}))
