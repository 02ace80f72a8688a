"""Placing, listing and releasing holds. A hold is written first, and then looks at what it caught."""

import contextlib
from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct, structs

from snapshotstore.errors import DamagedSnapshot, RunHeld, RunNotFound
from snapshotstore.records.summary import TIERS, Summary, Target, Tier
from snapshotstore.records.times import utc_now
from snapshotstore.retention.marks import refresh_entries
from snapshotstore.retention.reindex import catch_up
from snapshotstore.storage.holds import HoldRecord, Holds, Parts, read_hold, write_hold
from snapshotstore.storage.objects import STORED_TIERS, ObjectVanished
from snapshotstore.storage.reading import Reader
from snapshotstore.storage.tombstones import MARGIN, Tombstones
from snapshotstore.storage.vault import Vault


class HoldResult(Struct):
    run_id: str
    tier: Tier
    """What the hold caught of this run: "full" unless a sweep had come first."""
    whole: bool
    """Of this run and all its `descendants`."""
    descendants: list["HoldResult"] = []
    """For a hold by id: those that this host knows of. The others are held too."""


class StandingHold(Struct):
    run_id: str | None
    session: str | None
    tags: dict[str, str]
    at: datetime
    reason: str | None
    runs: int
    """How many of the runs that this host knows of it keeps."""

    @property
    def target(self) -> Target:
        return Target(self.run_id, self.session, self.tags)


def held_through(run: Summary) -> str:
    """Which hold keeps the run, in words."""
    through = run.hold and run.hold.through
    return f"run {run.id[:12]} is held" + (f" through the hold on {through.describe()}" if through else "")


def _kept(reader: Reader, holds: Holds, which: Iterable[Parts]) -> list[Summary]:
    tombstones = reader.tombstones()
    unsealed = [reader.dated(run, tombstones) for run in reader.unsealed()]
    runs = map(holds.apply, reader.under(holds, which, unsealed))
    return sorted((run for run in runs if not tombstones.erases(run)), key=lambda run: run.position, reverse=True)


def held_runs(vault: Vault) -> list[Summary]:
    reader = Reader(vault)
    holds = reader.holds(archived=False)
    return _kept(reader, holds, holds.all) if holds else []


def standing_holds(vault: Vault) -> list[StandingHold]:
    reader = Reader(vault)
    holds = reader.holds(archived=False)
    records = dict(zip(holds.all, vault.archive.map(holds.record, holds.all), strict=True))
    tasks = (run for run in _kept(reader, holds, records) if not run.diagnostics)
    counts = Counter(parts for run in tasks for parts in set(holds.naming(run)))
    standing = [
        StandingHold(holds.target(parts).run_id, each.session, each.tags, each.at, each.reason, counts[parts])
        for parts, each in records.items()
        if each
    ]
    return sorted(standing, key=lambda each: each.at, reverse=True)


def _last_erasure(tombstones: Tombstones) -> datetime:
    now = utc_now()
    return max([now - MARGIN, *(each.at for each in tombstones.since(now))])


def _place(reader: Reader, vault: Vault, target: Target, tier: Tier, reason: str | None) -> HoldRecord:
    """An erasure that the hold can see once it is written may have missed it, and so counts as the earlier."""
    if earlier := read_hold(vault.archive, target.parts):
        tier, reason = earlier.tier, reason or earlier.reason
    seen = _last_erasure(reader.tombstones())
    record = HoldRecord(vault.now(), tier, reason, target.session, target.tags, seen)
    if earlier and earlier.last_erasure:
        record = structs.replace(earlier, reason=reason)
    write_hold(vault.archive, target.parts, record)
    arrived = [each.at for each in reader.tombstones().since(seen) if each.at > seen]
    if arrived and not earlier:
        record = structs.replace(record, last_erasure=max(arrived))
        write_hold(vault.archive, target.parts, record)
    return record


def _caught(vault: Vault, run_id: str, tier: Tier, *, held_before: bool) -> Tier:
    """A lower object means that a sweep may have listed the holds already, and will delete what is above it."""
    objects = vault.objects
    # Looking at the lower tiers before our own: the last of them is removed only after everything else.
    lowers = () if held_before else reversed(TIERS[TIERS.index(tier) + 1 :])
    if lower := next((each for each in lowers if objects.exists(run_id, each)), None):
        return lower
    if vault.journals.exists(run_id):
        return tier
    stored: Tier = next((each for each in STORED_TIERS if objects.exists(run_id, each)), "gone")
    return max(stored, tier, key=TIERS.index)


def _catch(reader: Reader, vault: Vault, parts: Parts, before: Holds, *, but: str = "") -> list[HoldResult]:
    """What the hold reaches of the runs known here, other than `but`."""
    runs = [run for run in _kept(reader, reader.holds(), [parts]) if run.id != but]

    def result(run: Summary) -> HoldResult:
        tier = _caught(vault, run.id, run.tier, held_before=any(before.naming(run)))
        return HoldResult(run.id, tier, tier == "full")

    results = list(vault.archive.map(result, runs))
    refresh_entries(vault, [each.run_id for each in results if each.tier != "gone"], "held")
    return results


def hold_run(vault: Vault, run_id: str, reason: str | None) -> HoldResult:
    """Keeps whatever is still stored of the run and its descendants, even past its deadline."""
    reader, target = Reader(vault), Target(run_id)
    before = reader.holds()
    try:
        run: Summary | None = reader.require(run_id, overdue=True).summary
    except DamagedSnapshot:  # What is too damaged to read may still be evidence.
        run = None
    if vault.journals.exists(run_id):
        vault.journals.note_marks(run_id)
    record = _place(reader, vault, target, run.tier if run else "full", reason)
    erased = run and reader.tombstones().erases(run)
    caught = "gone" if erased else _caught(vault, run_id, record.tier, held_before=bool(run and run.held))
    if caught == "gone":
        write_hold(vault.archive, target.parts, None)
        raise RunNotFound(f"a sweep or an erasure reached run {run_id[:12]} before the hold; nothing is left to hold")
    if caught != record.tier:
        write_hold(vault.archive, target.parts, structs.replace(record, tier=caught))
    refresh_entries(vault, [run_id], "held")
    below = [each for each in _catch(reader, vault, target.parts, before, but=run_id) if each.tier != "gone"]
    return HoldResult(run_id, caught, caught == "full" and all(each.whole for each in below), below)


def hold_group(vault: Vault, target: Target, reason: str | None) -> list[HoldResult]:
    """Stands even if no run matches yet."""
    reader = Reader(vault)
    before = reader.holds()
    _place(reader, vault, target, "full", reason)
    if vault.indexed:
        catch_up(vault, only_new=True)
    return _catch(reader, vault, target.parts, before)


def _release(vault: Vault, which: list[Parts], kept: list[Summary]) -> list[Summary]:
    """The runs' own deadlines apply again, unless another hold keeps them."""
    list(vault.archive.map(lambda parts: write_hold(vault.archive, parts, None), which))
    runs = list(map(Reader(vault).holds().apply, kept))
    refresh_entries(vault, [run.id for run in runs if not run.held], "released")
    refresh_entries(vault, [run.id for run in runs if run.held])
    return [run.at(vault.now()) for run in runs]


def release_run(vault: Vault, run_id: str) -> Summary:
    reader = Reader(vault)
    holds = reader.holds()
    if run_id in holds.ids:
        kept = {run.id: run for run in _kept(reader, holds, [(run_id,)])}
        with contextlib.suppress(DamagedSnapshot, ObjectVanished):  # then its row stands for it
            kept |= {run_id: found.summary} if (found := reader.locate_among(holds, run_id)) else {}
        for run in _release(vault, [(run_id,)], list(kept.values())):
            if run.id == run_id:
                return run
    run = reader.require(run_id, overdue=True).summary
    if run.held:
        raise RunHeld(f"{held_through(run)}, and has no hold of its own; release that one")
    return run.at(vault.now())


def release_group(vault: Vault, target: Target) -> list[Summary]:
    """Ends the hold on exactly this session and these tags. Without one, ends the holds by id on their runs."""
    vault.archive.require_writable()
    catch_up(vault, only_new=True)
    reader = Reader(vault)
    holds = reader.holds()
    known = (*reader.unsealed(), *vault.catalog.runs.with_facets(target.parts))
    matching = {run.id: run for run in known if run.identities().issuperset(target.parts)}
    own = {
        (run_id,): record
        for run_id in matching.keys() & holds.ids
        if (record := holds.record((run_id,))) and not record.only_by_id
    }
    if target.parts in holds.groups:
        for parts, record in own.items():
            write_hold(vault.archive, parts, structs.replace(record, only_by_id=True))
        return _release(vault, [target.parts], _kept(reader, holds, [target.parts]))
    if own:
        return _release(vault, list(own), _kept(reader, holds, own))
    if held := next((run for run in map(holds.apply, matching.values()) if run.held), None):
        raise RunHeld(f"there is no hold on {target.describe()}; {held_through(held)}, so release that")
    return []
