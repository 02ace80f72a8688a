"""What happens around adding a finished run: no run is added twice, and a grown source supersedes its last run."""

from typing import Literal

from msgspec import Struct

from snapshotstore.records.drafts import RunDraft
from snapshotstore.records.filters import RunFilter
from snapshotstore.records.summary import Deadlines, Summary
from snapshotstore.retention.downgrade import downgrade
from snapshotstore.retention.marks import label, restamp
from snapshotstore.retention.removal import forget_runs
from snapshotstore.storage.objects import CONTENT_PARTS, key_of
from snapshotstore.storage.reading import Reader
from snapshotstore.storage.tombstones import Tombstones
from snapshotstore.storage.vault import Vault

Outcome = Literal["added", "present", "erased", "superseded"]


class Added(Struct):
    run_id: str
    outcome: Outcome
    """Superseded means that a later state of the same source is stored."""
    supersedes: list[str] = []


def obstacle(vault: Vault, draft: RunDraft, source: str | None, tombstones: Tombstones) -> Outcome | None:
    """Why a run with a derived id should not be added, if there is a reason."""
    if draft.id is None:
        return None
    if any(map(tombstones.names_id, (draft.id, *draft.ancestors))):
        return "erased"
    found = Reader(vault).locate(draft.id)
    if found and found.summary.tier_at(vault.now()) != "gone":
        return "present"
    if found or vault.objects.exists(draft.id, "restamp"):
        if source and not found and next(Reader(vault).find(RunFilter(source=source)), None):
            return "superseded"
        # It has ended, and this is a new import with a new life.
        vault.archive.delete([key_of(draft.id, "restamp"), *(key_of(draft.id, part) for part in CONTENT_PARTS)])
        vault.journals.remove(draft.id)
        if vault.indexed:
            forget_runs(vault, [draft.id])
    return None


def supersede(vault: Vault, run_id: str, source: str) -> list[str]:
    """Ends the earlier runs of the same source, except held ones. A label passes to the new run."""
    now, reader = vault.now(), Reader(vault)
    states = reader.find(RunFilter(source=source, diagnostics=True))
    earlier: list[Summary] = [run for run in states if run.id != run_id and not run.held]
    for run in earlier:
        if run.label is not None:
            label(vault, run_id, run.label, run.note)
        restamp(vault, run.id, Deadlines(now, now, now))
    if earlier:
        downgrade(vault, earlier, now)
    return [run.id for run in earlier]
