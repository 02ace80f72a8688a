"""Holds, labels and new deadlines: small objects beside a snapshot, which itself never changes."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct, structs

from snapshotstore.errors import DamagedSnapshot, RunNotFound
from snapshotstore.records.summary import (
    TIERS,
    Deadlines,
    Entry,
    Hold,
    Label,
    Marks,
    Restamp,
    Summary,
    Tier,
    deadlines_for,
)
from snapshotstore.storage.codec import StoredObject
from snapshotstore.storage.objects import MarkKind
from snapshotstore.storage.reading import Found, Journalled, Reader
from snapshotstore.storage.tombstones import Tombstones
from snapshotstore.storage.vault import Vault


class HoldResult(Struct):
    run_id: str
    tier: Tier
    """What the hold caught: "full" unless a sweep had come first."""
    whole: bool


class Restamped(Struct):
    run_id: str
    name: str
    held: bool
    before: Deadlines
    after: Deadlines


def refresh_entry(vault: Vault, run_id: str) -> None:
    """Makes the catalog's row say what the archive says."""
    if not vault.indexed:
        return
    objects = vault.objects
    try:
        stored = objects.peek(run_id)
        known = Entry(stored.summary(), stored.size) if stored else None
    except DamagedSnapshot:
        known = None
    if known is None and (listed := vault.catalog.runs.get(run_id)):
        known = Entry(listed, 0)
    if known:
        vault.index([Entry(known.summary.with_marks(objects.marks(run_id)), known.size)], replace=True)


def _set(vault: Vault, run_id: str, kind: MarkKind, mark: Hold | Label | Restamp | None) -> None:
    if vault.journals.exists(run_id):
        vault.journals.note_marks(run_id)
    vault.objects.set_mark(run_id, kind, mark)


def _announce(vault: Vault, run_id: str, action: str) -> None:
    refresh_entry(vault, run_id)
    if vault.indexed:
        with vault.catalog.database.writing() as connection:
            vault.catalog.history.log(connection, vault.now(), [(action, run_id)])


def hold(vault: Vault, run_id: str, reason: str | None) -> HoldResult:
    """Keeps whatever is still stored, even past its deadline, until it is released."""
    try:
        found = Reader(vault).require(run_id, overdue=True)
    except DamagedSnapshot:
        return _hold_unread(vault, run_id, reason)
    earlier = found.summary.hold
    reason = reason or (earlier.reason if earlier else None)
    mark = Hold(vault.now(), earlier.tier if earlier else found.summary.tier, reason)
    _set(vault, run_id, "hold", mark)
    caught = _caught(vault, found, mark.tier)
    if caught == "gone":
        _set(vault, run_id, "hold", None)
        raise RunNotFound(f"run {run_id[:12]} was deleted before the hold reached it; nothing is left to hold")
    if caught != mark.tier:
        _set(vault, run_id, "hold", structs.replace(mark, tier=caught))
    _announce(vault, run_id, "held")
    return HoldResult(run_id, caught, caught == "full")


def _hold_unread(vault: Vault, run_id: str, reason: str | None) -> HoldResult:
    """What is too damaged to read may still be evidence."""
    _set(vault, run_id, "hold", Hold(vault.now(), "full", reason))
    stored = [tier for tier in TIERS if vault.objects.exists(run_id, tier)] or ["full"]
    _announce(vault, run_id, "held")
    return HoldResult(run_id, stored[-1], stored[-1] == "full")


def hold_all(vault: Vault, run_ids: Iterable[str], reason: str | None) -> list[HoldResult]:
    def attempt(run_id: str) -> HoldResult:
        try:
            return hold(vault, run_id, reason)
        except RunNotFound:
            return HoldResult(run_id, "gone", False)

    return list(vault.archive.map(attempt, run_ids))


def _caught(vault: Vault, found: Found, tier: Tier) -> Tier:
    """A lower object means that a sweep may have read the holds already, and will delete what is above it."""
    run, objects = found.summary, vault.objects
    if not run.held and Tombstones(vault.archive).covering(run):
        return "gone"
    # Looking at the lower tiers before our own: the last of them is removed only after everything else.
    lower = next((each for each in reversed(TIERS[TIERS.index(tier) + 1 :]) if objects.exists(run.id, each)), None)
    if lower and not run.held:
        return lower
    if isinstance(found.place, Journalled) and vault.journals.exists(run.id):
        return tier
    stored = objects.peek(run.id)
    return max(stored.tier, tier, key=TIERS.index) if stored else "gone"


def release(vault: Vault, run_id: str) -> Summary:
    """The run's own deadlines apply again, so what is past them goes at the next sweep."""
    try:
        held = Reader(vault).require(run_id, overdue=True).summary.held
    except DamagedSnapshot:
        held = True
    if held:
        _set(vault, run_id, "hold", None)
        _announce(vault, run_id, "released")
    try:
        return Reader(vault).require(run_id, overdue=True).summary.at(vault.now())
    except DamagedSnapshot:
        if listed := vault.catalog.runs.get(run_id):
            return listed.at(vault.now())
        raise


def label(vault: Vault, run_id: str, verdict: str | None, note: str | None) -> Summary:
    """None removes the label. A keep rule that the label brings into force can only lengthen the run's life."""
    reader = Reader(vault)
    run, now = structs.replace(reader.require(run_id).summary, label=verdict), vault.now()
    rules = vault.config.retention.rules() if run.tier_at(now) == "full" else ()
    earlier = vault.objects.mark(run_id, "label")
    keep = max([earlier.keep if earlier else 0, *(rule.full for rule in rules if rule.label and rule.matches(run))])
    _set(vault, run_id, "label", Label(now, verdict, note, keep) if verdict is not None or keep else None)
    if not run.held and Tombstones(vault.archive).covering(run):  # erased meanwhile
        _set(vault, run_id, "label", None)
    else:
        refresh_entry(vault, run_id)
    return reader.summary(run_id)


def _reachable(run: Summary, wanted: Deadlines, now: datetime) -> Deadlines:
    """A deadline that has passed stays passed: what it ended is not brought back."""
    ended = 0 if run.held else TIERS.index(run.deadlines.tier_at(now))
    moments = [*structs.astuple(run.deadlines)[:ended], *structs.astuple(wanted)[ended:]]
    return Deadlines(*(max(moments[: index + 1]) for index in range(3)))


def restamp(vault: Vault, run_id: str, wanted: Deadlines) -> None:
    found = Reader(vault).require(run_id)
    run = found.summary
    if (deadlines := _reachable(run, wanted, vault.now())) == run.deadlines:
        return
    original = found.place.deadlines if isinstance(found.place, StoredObject) else found.place.summary.deadlines
    earlier: Marks = vault.objects.marks(run.id, ["restamp"])
    ends = [
        original.summary,
        run.deadlines.summary,
        deadlines.summary,
        *([earlier.restamp.needed_until] if earlier.restamp else []),
    ]
    _set(vault, run.id, "restamp", Restamp(vault.now(), deadlines, max(ends)))
    _announce(vault, run.id, "restamped")


def restamp_all(vault: Vault, runs: Iterable[Summary], *, dry_run: bool) -> list[Restamped]:
    """Gives these runs the deadlines that the present configuration would."""
    retention, now = vault.config.retention, vault.now()
    lifetimes, rules = retention.lifetimes(), retention.rules()
    planned = [
        Restamped(run.id, run.name, run.held, run.deadlines, _reachable(run, deadlines_for(run, lifetimes, rules), now))
        for run in runs
        if run.status != "running"
    ]
    changes = [change for change in planned if change.after != change.before]
    if not dry_run:
        list(vault.archive.map(lambda change: restamp(vault, change.run_id, change.after), changes))
    return changes
