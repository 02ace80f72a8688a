"""Erasing runs before their time. The tombstone comes first, so a crash or a late upload cannot undo it."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct, field

from snapshotstore.errors import RunHeld, RunNotFound
from snapshotstore.records.hashing import facet
from snapshotstore.records.summary import Summary
from snapshotstore.records.times import utc_now
from snapshotstore.retention.reindex import catch_up
from snapshotstore.retention.removal import remove_runs
from snapshotstore.storage.objects import STORED_TIERS
from snapshotstore.storage.reading import Reader
from snapshotstore.storage.sealing import Sealing
from snapshotstore.storage.tombstones import Tombstone, Tombstones, source_id, write_tombstones
from snapshotstore.storage.vault import Vault

_DONE = "tombstone"


class Receipt(Struct):
    at: datetime
    dry_run: bool = False
    erased: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)
    """Refused. Release them and erase again."""
    unreached: dict[str, str] = field(default_factory=dict)
    """Why, by run. No interface serves them, and their bytes go as soon as they can."""
    tombstones: list[str] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return not self.held and not self.unreached


def selector(run_id: str | None, session: str | None, tags: dict[str, str]) -> Tombstone:
    facets = ([facet("session", session)] if session is not None else []) + [facet("tag", *tag) for tag in tags.items()]
    # The system's time, like each run's `created`, whatever clock the store was given.
    return Tombstone(utc_now(), (run_id,) if run_id else tuple(facets))


def _named(vault: Vault, tombstone: Tombstone, unsealed: list[Summary]) -> dict[str, Summary]:
    runs = vault.catalog.runs
    if tombstone.run_id:
        indexed: Iterable[Summary | None] = [
            runs.get(tombstone.run_id),
            *runs.with_facets([facet("family", tombstone.run_id)]),
        ]
    else:
        indexed = runs.with_facets(tombstone.parts)
    return {run.id: run for run in (*indexed, *unsealed) if run and tombstone.names(run)}


def _family(vault: Vault, tombstone: Tombstone) -> tuple[dict[str, Summary], list[Tombstone]]:
    """The runs to erase, and tombstones for those whose children and forks the selector alone would miss."""
    unsealed = Reader(vault).unsealed()
    named = _named(vault, tombstone, unsealed)
    found, further = dict(named), []
    for run_id in () if tombstone.run_id else named:
        by_id = Tombstone(tombstone.at, (run_id,))
        if strays := {key: run for key, run in _named(vault, by_id, unsealed).items() if key not in named}:
            found |= strays
            further.append(by_id)
    for run in list(found.values()):
        if run.imported_from and not run.held:  # Its file is still there, and must not bring it back.
            names = [run.id, source_id(run.source)] if run.source else [run.id]
            further += [Tombstone(tombstone.at, (name,)) for name in names]
            if run.source:
                found |= _named(vault, further[-1], unsealed)
    return found, [each for each in dict.fromkeys(further) if each != tombstone]


def erase(vault: Vault, tombstone: Tombstone, *, dry_run: bool = False) -> Receipt:
    objects, receipt = vault.objects, Receipt(vault.now(), dry_run)
    if not dry_run:
        vault.archive.require_writable()
    held = objects.held_ids()
    if run_id := tombstone.run_id:
        if run_id in held:
            raise RunHeld(f"run {run_id[:12]} is held; `snapstore release {run_id[:12]}` first")
        if not (vault.journals.exists(run_id) or _is_stored(vault, run_id) or vault.catalog.runs.get(run_id)):
            raise RunNotFound(f"no run {run_id!r} in {vault.archive.location}; `snapstore ls` lists the runs")
    known = Tombstones(vault.archive)
    if not dry_run:
        write_tombstones(vault.archive, [tombstone], sorted(held))
    # Runs that other catalogs indexed, or that none did, must be found too, and named in the receipt.
    unreadable = catch_up(vault, known, only_new=True).damaged
    found, further = _family(vault, tombstone)
    if not dry_run:
        write_tombstones(vault.archive, further, sorted(held))
        # A hold that was written before our tombstones has reported success, and must be honoured.
        if late := objects.held_ids() - held:
            held |= late
            write_tombstones(vault.archive, [tombstone, *further], sorted(held))
    targets = [*found, *([run_id] if run_id and run_id not in found else [])]
    receipt.held = [target for target in targets if target in held]
    targets = [target for target in targets if target not in held]
    if not dry_run:
        receipt.tombstones = [each.key for each in (tombstone, *further)]
        receipt.unreached = _remove(vault, targets)
    if not run_id:
        receipt.unreached |= dict.fromkeys(unreadable, "too damaged to tell whether it matches; erase it by its id")
    receipt.erased = [target for target in targets if target not in receipt.unreached]
    return receipt


def _remove(vault: Vault, run_ids: list[str]) -> dict[str, str]:
    vault.journals.tidy()
    vault.archive.tidy()
    outcome = Sealing(vault).seal([run_id for run_id in run_ids if vault.journals.exists(run_id)], adopt=True)
    unreached = dict.fromkeys(outcome.busy, "still open on this machine; its journal is deleted when it ends")
    unreached |= {run_id: str(error) for run_id, error in outcome.failed.items()}
    return unreached | remove_runs(vault, run_ids, "erased")


def carry_out_tombstones(vault: Vault) -> tuple[int, dict[str, str]]:
    """Finishes erasures that were cut short or made through another catalog. Returns a count and the failures."""
    tombstones, history = Tombstones(vault.archive), vault.catalog.history
    done = history.state(_DONE) if tombstones.all else {}
    count = 0
    failures: dict[str, str] = {}
    for tombstone in sorted(each for each in tombstones.all if each.key not in done):
        spared = vault.objects.held_ids().union(tombstones.spared_by(tombstone))
        found, further = _family(vault, tombstone)
        write_tombstones(vault.archive, further, sorted(spared))
        targets = [run_id for run_id in found if run_id not in spared and vault.catalog.runs.get(run_id)]
        if (run_id := tombstone.run_id) and run_id not in {*spared, *targets} and _is_stored(vault, run_id):
            targets.append(run_id)
        failed = remove_runs(vault, targets, "erased")
        count, failures = count + len(targets) - len(failed), failures | failed
        if not failed:
            history.set_state(_DONE, {tombstone.key: ""})
    return count, failures


def _is_stored(vault: Vault, run_id: str) -> bool:
    return any(vault.objects.exists(run_id, tier) for tier in STORED_TIERS)
