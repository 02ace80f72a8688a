"""Holds. Like a tombstone, each names runs by the identities in its key, so it reaches runs that do not exist yet."""

import logging
import re
from collections.abc import Callable, Iterator
from datetime import datetime

from msgspec import Struct, structs

from snapshotstore.records.jsonio import dumps, loads
from snapshotstore.records.summary import Hold, Summary, Target, Tier
from snapshotstore.records.times import from_micros
from snapshotstore.storage.archive import Archive, require_done

log = logging.getLogger("snapshotstore")
_FOLDER, _GROUPS = "holds/", "holds/groups/"
_KEY = re.compile(rf"(?:{_FOLDER}(?=[0-9a-f]{{32}}\.)|{_GROUPS})([0-9a-f-]+)\.json")
Parts = tuple[str, ...]
Lookup = Callable[[str], Summary | None]


class HoldRecord(Struct, frozen=True, omit_defaults=True):
    at: datetime
    tier: Tier
    reason: str | None = None
    session: str | None = None
    tags: dict[str, str] = {}
    last_erasure: datetime | None = None
    only_by_id: bool = False
    """It has outlasted a hold on its tag or session, and so must survive a repeat of that release."""


def hold_key(parts: Parts) -> str:
    return f"{_FOLDER if len(parts[0]) == 32 else _GROUPS}{'-'.join(parts)}.json"


def parts_of(key: str) -> Parts | None:
    return tuple(match[1].split("-")) if (match := _KEY.fullmatch(key)) else None


def read_hold(archive: Archive, parts: Parts) -> HoldRecord | None:
    if (data := archive.read(key := hold_key(parts))) is None:
        return None
    try:
        return loads(data, HoldRecord)
    except ValueError:
        log.warning("%s is damaged; set the hold again", key)
        return HoldRecord(from_micros(0), "full", "its record is damaged")


def write_hold(archive: Archive, parts: Parts, record: HoldRecord | None) -> None:
    key = hold_key(parts)
    require_done(archive.delete([key]) if record is None else archive.write({key: dumps(record)}))


class Holds:
    """The archive's holds as of one listing. A hold's record is read only once it matches a run.

    `lookup` finds a run's ancestors, whose tags and session it may lack. With `by_asking`, the holds on single runs are
    not listed, which is quicker for one run where others are held by the thousand.
    """

    def __init__(self, archive: Archive, lookup: Lookup, *, by_asking: bool = False) -> None:
        self._archive, self._lookup, self._by_asking = archive, lookup, by_asking
        listed = [parts for key, _ in archive.list(_GROUPS if by_asking else _FOLDER) if (parts := parts_of(key))]
        self.ids = {parts[0] for parts in listed if len(parts[0]) == 32}
        self.groups = [parts for parts in listed if len(parts[0]) != 32]
        self._records: dict[Parts, HoldRecord | None] = {}
        self._ancestors: dict[str, list[Parts]] = {}

    def __len__(self) -> int:
        return len(self.ids) + len(self.groups)

    @property
    def all(self) -> list[Parts]:
        return [*((run_id,) for run_id in sorted(self.ids)), *self.groups]

    @property
    def keys(self) -> set[str]:
        return set(map(hold_key, self.all))

    def record(self, parts: Parts) -> HoldRecord | None:
        if parts not in self._records:
            self._records[parts] = read_hold(self._archive, parts)
        return self._records[parts]

    def target(self, parts: Parts) -> Target:
        if len(parts[0]) == 32:
            return Target(run_id=parts[0])
        record = self.record(parts)
        return Target(session=record.session, tags=record.tags) if record else Target()

    def _is_on(self, run_id: str) -> bool:
        return self.record((run_id,)) is not None if self._by_asking else run_id in self.ids

    def _direct(self, run: Summary) -> list[Parts]:
        identities = run.identities() if self.groups else set()
        by_id = [(run_id,) for run_id in (run.id, *reversed(run.ancestors), *run.continues) if self._is_on(run_id)]
        return [*by_id, *filter(identities.issuperset, self.groups)]

    def naming(self, run: Summary) -> Iterator[Parts]:
        """The holds that reach this run. One may come twice."""
        if not (self or self._by_asking):
            return
        yield from self._direct(run)
        for run_id in run.ancestors:
            if run_id not in self._ancestors:
                self._ancestors[run_id] = self._direct(above) if (above := self._lookup(run_id)) else []
            yield from self._ancestors[run_id]

    def apply(self, run: Summary, *, inherited: bool = True) -> Summary:
        """The run with the hold that is on it now: its own, or else the one that yields to the fewest erasures."""
        hold = None
        if self._is_on(run.id) and (own := self.record((run.id,))):
            hold = Hold(own.at, own.tier, own.reason)
        elif inherited and (found := [(parts, each) for parts in self.naming(run) if (each := self.record(parts))]):
            parts, each = min(found, key=lambda pair: (not pair[1].last_erasure, pair[1].last_erasure or pair[1].at))
            hold = Hold(each.at, run.tier, each.reason, self.target(parts), each.last_erasure)
        return run if hold == run.hold else structs.replace(run, hold=hold)
