"""The sweep: seals what was left, finishes erasures, and carries out every deadline that has passed."""

import contextlib
import random
import time
from collections.abc import Callable, Generator
from datetime import datetime, timedelta

from msgspec import Struct, field

from snapshotstore.errors import ArchiveUnavailable
from snapshotstore.records.filters import RunFilter
from snapshotstore.records.summary import Summary
from snapshotstore.retention.downgrade import Change, downgrade
from snapshotstore.retention.erasure import carry_out_tombstones
from snapshotstore.retention.holding import pin_open_runs
from snapshotstore.retention.jobs import Notify, run_job
from snapshotstore.retention.marks import refresh_entries
from snapshotstore.retention.reindex import catch_up, last_caught_up
from snapshotstore.retention.removal import BATCH, batches
from snapshotstore.storage.ancestry import Ancestry
from snapshotstore.storage.reading import Reader
from snapshotstore.storage.sealing import Sealing
from snapshotstore.storage.vault import Vault

_CATCH_UP_EVERY = timedelta(days=1)
_LISTED = 1000
_SHORT_BATCH = 50
_WOULD = {"lost their decision log": "would lose their decision log"}


class SweepReport(Struct):
    dry_run: bool = False
    skipped: bool = False
    """Another sweep was running."""
    sealed: int = 0
    downgraded: int = 0
    decisions_deleted: int = 0
    deleted: int = 0
    erased: int = 0
    changes: list[Change] = field(default_factory=list)
    """The first thousand."""
    failures: dict[str, str] = field(default_factory=dict)
    """The cause, by run. The next sweep tries them again."""

    @property
    def ok(self) -> bool:
        return not self.failures

    def count(self, changes: list[Change]) -> None:
        for change in changes:
            self.deleted += change.after == "gone"
            self.downgraded += change.after != "gone" and change.before == "full"
            self.decisions_deleted += change.after != "gone" and change.before != "full"
        self.changes += changes[: _LISTED - len(self.changes)]

    def describe(self) -> str:
        if self.skipped:
            return "skipped, because another sweep is running"
        counts = {
            "sealed": self.sealed,
            "downgraded": self.downgraded,
            "lost their decision log": self.decisions_deleted,
            "deleted": self.deleted,
            "erased": self.erased,
            "failed": len(self.failures),
        }
        if self.dry_run:
            counts = {_WOULD.get(what, f"would be {what}"): count for what, count in counts.items()}
        text = ", ".join(f"{count} {what}" for what, count in counts.items() if count) or "nothing was due"
        return f"{text}: {next(iter(self.failures.values()))}" if self.failures else text


def sweep(vault: Vault, notify: Notify, *, now: datetime | None = None, seconds: float | None = None) -> SweepReport:
    """With `seconds`, stops after the batch that passes that time."""
    vault.archive.require_writable()
    report = run_job(vault, "sweep", lambda: _sweep(vault, now or vault.now(), seconds), notify, per_host=True)
    return report or SweepReport(skipped=True)


def preview(vault: Vault) -> SweepReport:
    now, report = vault.now(), SweepReport(dry_run=True)
    holds, ancestry = Reader(vault).holds(), Ancestry(vault)
    unsealed = [run for run in Reader(vault).unsealed() if run.status != "running"]
    report.sealed = len(unsealed)
    for batch in (unsealed, *vault.catalog.runs.due(now, BATCH)):
        runs = list(map(holds.apply, batch))
        needed = ancestry.needed_until((run for run in runs if run.tier_at(now) == "gone"), now, holds.apply)
        changes = (Change(run.id, run.tier, "summary" if run.id in needed else run.tier_at(now)) for run in runs)
        report.count([change for change in changes if change.after != change.before])
    return report


def _sweep(vault: Vault, now: datetime, seconds: float | None) -> SweepReport:
    began, report = time.monotonic(), SweepReport()

    def out_of_time() -> bool:
        return seconds is not None and time.monotonic() - began > seconds

    def carry_out_deadlines() -> None:
        ancestry = Ancestry(vault)
        with contextlib.closing(_due_batches(vault, now, BATCH if seconds is None else _SHORT_BATCH)) as due_runs:
            for batch in due_runs:
                result = downgrade(vault, batch, now, ancestry=ancestry)
                report.count(result.changes)
                report.failures |= result.failures
                if out_of_time():
                    break

    if vault.is_short_of_room():  # Sealing and catching up take room, so what frees it goes first.
        carry_out_deadlines()
        report.failures.clear()  # they are tried again below
    _seal_leftovers(vault, report, now)
    vault.archive.tidy()
    report.erased, failures = carry_out_tombstones(vault, out_of_time)
    report.failures |= failures
    _notice_releases(vault, out_of_time)
    if _should_catch_up(vault, now, brief=seconds is not None):
        caught_up = catch_up(vault, only_new=True)
        report.failures |= caught_up.damaged
        if caught_up.dropped:  # the children of an erased run may have been indexed just now
            erased, failures = carry_out_tombstones(vault, out_of_time)
            report.erased, report.failures = report.erased + erased, report.failures | failures
    carry_out_deadlines()
    try:
        pin_open_runs(vault)
    except ArchiveUnavailable as error:
        report.failures["holds"] = str(error)
    vault.catalog.history.forget_log(now - vault.config.retention.log.span)
    # Erasures and releases made elsewhere show only in the archive, so it is looked at again within the interval.
    due = vault.catalog.runs.next_due(now if report.failures else None)
    vault.reminder.set(min(filter(None, (due, now + vault.reminder.interval))))
    return report


def _seal_leftovers(vault: Vault, report: SweepReport, now: datetime) -> None:
    vault.journals.tidy()
    outcome = Sealing(vault).seal(vault.journals.ids())
    report.sealed = len(outcome.done)
    report.failures |= {run_id: str(error) for run_id, error in outcome.failed.items()}
    for run in filter(None, map(Reader(vault).journalled, outcome.foreign)):
        if now >= run.summary.deadlines.full:
            report.failures[run.summary.id] = (
                "its journal is overdue and was recorded for another archive; sweep with that configuration, "
                "or move it to this archive with `snapstore check --repair`"
            )


def _should_catch_up(vault: Vault, now: datetime, *, brief: bool) -> bool:
    """A run that no catalog lists would never expire. Listing a shared archive is too much for a brief turn."""
    last = last_caught_up(vault)
    if brief:
        return last is None and vault.address == "home"
    return last is None or not last <= now < last + _CATCH_UP_EVERY


def _notice_releases(vault: Vault, out_of_time: Callable[[], bool]) -> None:
    """A hold that another catalog released leaves this one's rows without a deadline."""
    if believed := list(vault.catalog.runs.find(RunFilter(held=True, diagnostics=True), None)):
        holds = Reader(vault).holds()
        for batch in batches(run.id for run in believed if not any(holds.naming(run))):
            refresh_entries(vault, batch)
            if out_of_time():
                break


def _due_batches(vault: Vault, now: datetime, size: int) -> Generator[list[Summary], None, None]:
    """On PostgreSQL the work is split by the first digit of the id, and each part goes to the sweeper that locks it."""
    catalog = vault.catalog
    if (first := catalog.runs.next_due()) is None or first > now:
        return
    if catalog.database.file:
        yield from catalog.runs.due(now, size)
        return
    for digit in random.sample("0123456789abcdef", 16):
        with catalog.database.lock(f"sweep-part-{digit}") as got:
            if got:
                yield from catalog.runs.due(now, size, digit)
