"""Finds and opens runs, wherever they are, and serves only what is still due to be kept."""

from __future__ import annotations

import heapq
import logging
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from snapshotstore.errors import AmbiguousId, DamagedSnapshot, InvalidInput, RunNotFound, SnapshotExpired
from snapshotstore.records.body import Body
from snapshotstore.records.filters import RunFilter
from snapshotstore.records.snapshot import Snapshot
from snapshotstore.records.summarising import summarise
from snapshotstore.records.summary import DecisionRecord, Summary
from snapshotstore.records.times import spell_moment
from snapshotstore.storage.codec import StoredObject
from snapshotstore.storage.journal import JournalReader
from snapshotstore.storage.objects import STORED_TIERS, ObjectVanished
from snapshotstore.storage.tombstones import Tombstones
from snapshotstore.storage.vault import Vault

if TYPE_CHECKING:
    from snapshotstore.storage.catalog.index import Position

log = logging.getLogger("snapshotstore")
_RECENT = 200


class Journalled(NamedTuple):
    """A run that is still open, or waits to be uploaded."""

    summary: Summary
    log: list[DecisionRecord]
    body: Body
    journal: JournalReader


class Found(NamedTuple):
    summary: Summary
    """With its marks. Its tier is what is stored, which may be more than is due."""
    place: StoredObject | Journalled

    def decisions(self) -> list[DecisionRecord]:
        return self.place.log if isinstance(self.place, Journalled) else self.place.decisions()


class Reader:
    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._tombstones: Tombstones | None = None
        self._journal_summaries: dict[str, tuple[tuple[int, bool], Summary]] = {}

    def tombstones(self) -> Tombstones:
        known = self._tombstones
        usable = known is not None and known.archive is self._vault.archive  # a forked child has its own connection
        self._tombstones = known.refreshed() if known and usable else Tombstones(self._vault.archive)
        return self._tombstones

    def journalled(self, run_id: str) -> Journalled | None:
        if (journal := self._vault.journals.open(run_id)) is None:
            return None
        if not (live := journal.is_live()):
            journal.measure()  # its writer may have finished since it was opened
        try:
            body = journal.body()
            return Journalled(*summarise(body, live=live), body, journal)
        except DamagedSnapshot as error:
            path = self._vault.journals.path(run_id)
            raise type(error)(
                f"run {run_id[:12]} in {path} is damaged: {error}; `snapstore sweep` salvages it"
            ) from error

    def unsealed(self) -> list[Summary]:
        """The runs in this home's journals, newest first."""
        journals, known, found = self._vault.journals, self._journal_summaries, {}
        for run_id in journals.ids():
            if (journal := journals.open(run_id)) is None:
                continue
            state = (journal.size, journal.is_live())
            try:
                if run_id in known and known[run_id][0] == state:
                    found[run_id] = known[run_id]
                elif run := self.journalled(run_id):
                    found[run_id] = (state, run.summary)
            except DamagedSnapshot as error:
                log.warning("%s", error)
        self._journal_summaries = found
        runs = [
            run.with_marks(self._vault.objects.marks(run.id)) if journals.has_marks(run.id) else run
            for _, run in found.values()
        ]
        return sorted(runs, key=lambda run: run.position, reverse=True)

    def locate(self, run_id: str, *, whole: bool = False) -> Found | None:
        """What is stored, whether or not it may be served. A journal is removed only after its upload."""
        try:
            return self._locate(run_id, whole)
        except ObjectVanished:
            return self._locate(run_id, whole)

    def _locate(self, run_id: str, whole: bool) -> Found | None:
        objects = self._vault.objects
        if run := self.journalled(run_id):
            marked = self._vault.journals.has_marks(run_id) or self._vault.now() >= run.summary.deadlines.full
            return Found(run.summary.with_marks(objects.marks(run_id)) if marked else run.summary, run)
        stored = (objects.open(run_id) or objects.peek(run_id, STORED_TIERS[1:])) if whole else objects.peek(run_id)
        if stored is None:
            return None
        with objects.naming(run_id):
            summary = stored.summary()
            if summary.id != run_id:
                raise DamagedSnapshot(f"its object holds run {summary.id[:12]}")
        return Found(summary.with_marks(objects.marks(run_id)), stored)

    def require(self, reference: str, *, whole: bool = False, overdue: bool = False) -> Found:
        """`overdue` also accepts a run that has ended and only waits for the sweep."""
        run_id = self.resolve(reference)
        found = self.locate(run_id, whole=whole)
        if found is None:
            self._vault.confirm_archive()
            raise self._not_found(run_id)
        if self._is_erased(found):
            raise RunNotFound(f"run {run_id[:12]} was erased; `snapstore ls` lists the runs that remain")
        self._vault.reminder.bring_forward(found.summary.next_deadline())
        if not overdue and found.summary.tier_at(self._vault.now()) == "gone":
            ended = spell_moment(found.summary.deadlines.summary)
            raise RunNotFound(f"run {run_id[:12]} expired at {ended}; `snapstore ls` lists the runs that remain")
        return found

    def _is_erased(self, found: Found) -> bool:
        return not found.summary.held and self.tombstones().covering(found.summary) is not None

    def _not_found(self, reference: str) -> RunNotFound:
        place = self._vault.archive.location
        return RunNotFound(f"no run {reference!r} in {place}; `snapstore ls` lists the runs that are kept")

    def summary(self, reference: str) -> Summary:
        return self.require(reference).summary.at(self._vault.now())

    def decisions(self, reference: str) -> list[DecisionRecord]:
        found = self.require(reference)
        summary = found.summary.at(self._vault.now())
        if summary.tier == "summary" and summary.decision_count:
            raise SnapshotExpired(summary)
        with self._vault.objects.naming(summary.id):
            return found.decisions()

    def load(self, reference: str) -> Snapshot:
        found = self.require(reference, whole=True)
        summary = found.summary.at(self._vault.now())
        if isinstance(found.place, Journalled) and summary.tier == "full":
            return Snapshot(found.place.body, summary)
        with self._vault.objects.naming(summary.id):
            if summary.tier != "full" or not isinstance(found.place, StoredObject):
                raise SnapshotExpired(summary, found.decisions() if summary.tier == "decisions" else None)
            return Snapshot(found.place.body(), summary)

    def find(self, wanted: RunFilter, *, before: Position | None = None, page: int = 500) -> Iterator[Summary]:
        """Newest first. Journals are read before the catalog, so a run that is being sealed is not missed."""
        vault, now = self._vault, self._vault.now()
        local = [run for run in self.unsealed() if wanted.matches(run) and (not before or run.position < before)]
        if local:
            vault.reminder.bring_forward(min(filter(None, map(Summary.next_deadline, local)), default=None))
        seen = {run.id for run in local}
        indexed = (run for run in vault.catalog.runs.find(wanted, now, before=before, page=page) if run.id not in seen)
        merged = heapq.merge(local, indexed, key=lambda run: run.position, reverse=True)
        tombstones = self.tombstones()
        unerased = (run for run in merged if run.held or not tombstones.covering(run))
        return (current for run in unerased if (current := run.at(now)).tier != "gone")

    def stored_ids(self, wanted: RunFilter) -> list[str]:
        """Unlike `find`, also the runs that have ended and only wait for the sweep."""
        runs = (*filter(wanted.matches, self.unsealed()), *self._vault.catalog.runs.find(wanted, None))
        return list(dict.fromkeys(run.id for run in runs))

    def resolve(self, reference: str) -> str:
        """The id that a whole id, a unique prefix or "last" means."""
        prefix = str(reference).strip().lower()
        if re.fullmatch("[0-9a-f]{32}", prefix):
            return prefix
        if prefix == "last":
            return self._last()
        if not re.fullmatch("[0-9a-f]{1,31}", prefix):
            raise RunNotFound(f"{reference!r} is not a run id; give an id from `snapstore ls`, its start, or `last`")
        vault = self._vault
        matches = {run_id for run_id in vault.journals.ids() if run_id.startswith(prefix)}
        stored = (run_id for run_id, parts in vault.objects.listing(prefix) if parts.keys() & STORED_TIERS)
        matches.update(islice(stored, 4))
        if len(matches) > 1:
            some = ", ".join(run_id[: max(12, len(prefix) + 4)] for run_id in sorted(matches)[:3])
            raise AmbiguousId(f"{reference!r} starts several run ids ({some}); give more of the id")
        if not matches:
            vault.confirm_archive()
            raise self._not_found(reference)
        return matches.pop()

    def _last(self) -> str:
        """The run that was recorded or imported last, and not one of its children."""
        now = self._vault.now()
        runs = [run for run in self.unsealed() if not run.diagnostics and run.tier_at(now) != "gone"]
        runs += self._vault.catalog.runs.recently_added(now, _RECENT)
        if not runs:
            raise RunNotFound(
                "there are no runs yet; record or import one, or run `snapstore reindex` on a new machine"
            )
        return max(runs, key=lambda run: (run.parent_id is None, run.created or run.started)).id


def open_snapshot_file(path: Path) -> Snapshot:
    """A standalone snapshot. It belongs to no store, so no deadline applies to it."""
    try:
        stored = StoredObject.of(path.open("rb"))
        summary = stored.summary()
        if stored.tier != "full":
            raise SnapshotExpired(summary, stored.decisions() or None)
        return Snapshot(stored.body(), summary)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}; check the path") from None
    except DamagedSnapshot as error:
        raise type(error)(f"{path} cannot be read: {error}; export it again, or use `snapstore import`") from None
