"""Tombstones: what an erasure writes first, so that nothing brings its runs back."""

import hashlib
import re
import time
from datetime import datetime, timedelta
from typing import NamedTuple

from snapshotstore.records.jsonio import dumps, loads, utf8
from snapshotstore.records.summary import Summary
from snapshotstore.records.times import from_micros, to_micros, utc_now
from snapshotstore.storage.archive import Archive, require_done

_FOLDER = "tombstones/"
_KEY = re.compile(rf"{_FOLDER}(\d{{1,17}})-([0-9a-f-]+)")
_RECENT = timedelta(hours=1)
_WHOLE_LISTING_SECONDS = 300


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


def source_id(source: str) -> str:
    """Stands for every state of a source that can grow, each of which has a run id of its own."""
    return hashlib.sha256(utf8(f"source\0{source}")).hexdigest()[:32]


class Tombstones:
    """The archive's tombstones as of the latest listing."""

    def __init__(self, archive: Archive) -> None:
        self.archive, self._read_whole = archive, time.monotonic()
        self.all: set[Tombstone] = set()
        self._by_first_part: dict[str, list[Tombstone]] = {}
        self._read()

    def _read(self, after: str = "") -> None:
        self._spared: dict[Tombstone, list[str]] = {}
        for key, _ in self.archive.list(_FOLDER, after):
            if match := _KEY.fullmatch(key):
                tombstone = Tombstone(from_micros(int(match[1])), tuple(match[2].split("-")))
                if tombstone not in self.all:
                    self._by_first_part.setdefault(tombstone.parts[0], []).append(tombstone)
                    self.all.add(tombstone)

    def refreshed(self) -> "Tombstones":
        """For readers, who ask often. Keys are in the order of time, so usually only the recent ones are listed."""
        if time.monotonic() - self._read_whole > _WHOLE_LISTING_SECONDS:
            return Tombstones(self.archive)
        self._read(f"{_FOLDER}{to_micros(utc_now() - _RECENT)}")
        return self

    def covering(self, run: Summary) -> Tombstone | None:
        for identity in run.identities() if self.all else ():
            for tombstone in self._by_first_part.get(identity, ()):
                if tombstone.names(run) and run.id not in self.spared_by(tombstone):
                    return tombstone
        return None

    def names_id(self, run_id: str) -> bool:
        return any(run_id not in self.spared_by(tombstone) for tombstone in self._by_first_part.get(run_id, ()))

    def spared_by(self, tombstone: Tombstone) -> list[str]:
        if (spared := self._spared.get(tombstone)) is None:
            try:
                spared = loads(self.archive.read(tombstone.key) or b"[]", list[str])
            except ValueError:  # the erasure stands, and runs that are held now are spared regardless
                spared = []
            self._spared[tombstone] = spared
        return spared


def write_tombstones(archive: Archive, tombstones: list[Tombstone], spared: list[str]) -> None:
    """`spared` are the held runs that the erasure refused. Releasing one does not erase it."""
    require_done(archive.write({tombstone.key: dumps(spared) for tombstone in tombstones}))
