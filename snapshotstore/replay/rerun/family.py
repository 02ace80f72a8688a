"""Loads a run with the children that its code will open again."""

import math
import os
from pathlib import Path

from snapshotstore.config import find_home, load_config
from snapshotstore.errors import InvalidInput, SnapshotStoreError
from snapshotstore.records.snapshot import Snapshot
from snapshotstore.replay.rerun.compare import Comparer, Ignore
from snapshotstore.replay.rerun.script import Script
from snapshotstore.storage.codec import StoredObject
from snapshotstore.storage.reading import open_snapshot_file
from snapshotstore.store import Store

Reference = str | os.PathLike[str] | Snapshot
# Frameworks take a structured answer as a call to a tool of this name, which no code stands behind.
_ANSWER_TOOL = "final_result"


def load_script(store: Store | None, reference: Reference, ignore: Ignore) -> tuple[Script, Comparer]:
    """An exported snapshot needs no store, and its children are the snapshots in its folder."""
    config = store.config if store else load_config(find_home())
    comparer = Comparer(config.masking.masker(), ignore)
    relatives: list[Snapshot] = []
    if not isinstance(reference, Snapshot) and Store.names_file(reference):
        snapshot = open_snapshot_file(Path(reference))
        relatives = _beside(Path(reference), snapshot.id)
    elif isinstance(reference, Snapshot):
        snapshot = reference
    elif store is None:
        raise InvalidInput(f"{reference!r} is not the path of an exported snapshot; a run's id needs its store")
    else:
        snapshot = store.load(str(reference))
    if store and store.vault.indexed and not relatives:
        relatives = _stored(store, snapshot.id)
    if any(step.kind == "model" and step.derived for step in snapshot.steps):
        raise InvalidInput(
            f"run {snapshot.id[:12]} was made from a conversation, and holds no calls to serve; "
            "record the agent with `snapstore record`, `instrument()` or the wrappers"
        )

    def script(run: Snapshot) -> Script:
        # A child that was opened inside a wrapped call is not opened again, since that call is served.
        children = [each for each in relatives if each.summary.parent_id == run.id and "within" not in each.body.header]
        return Script(run, [script(child) for child in sorted(children, key=lambda c: c.summary.started)], comparer)

    return script(snapshot), comparer


def _stored(store: Store, run_id: str) -> list[Snapshot]:
    found = list(store.find(store.filter(descendant_of=run_id)))
    return [store.load(run.id) for run in found if run.parent_id and run.tier == "full" and run.id != run_id]


def _beside(path: Path, run_id: str) -> list[Snapshot]:
    found = {}
    for other in sorted(path.parent.glob("*.jsonl.zst")):
        try:
            with other.open("rb") as file:
                if run_id not in StoredObject.of(file).summary().ancestors:
                    continue
            snapshot = open_snapshot_file(other)
            found[snapshot.id] = snapshot
        except (SnapshotStoreError, OSError):
            continue  # some other file
    return list(found.values())


def unwrapped_tools(script: Script, after: int = 0, before: float = math.inf) -> list[str]:
    """The tools that would really run. A call that failed before it reached its wrapper does not count."""
    steps = [step for step in script.snapshot.plain.steps if step.kind == "tool" and not step.within]
    wrapped = {step.name for step in steps if step.wrapped}
    return [
        str(step.name)
        for step in steps
        if not step.wrapped
        and after < step.number < before
        and not (step.derived and (step.name in wrapped or step.name == _ANSWER_TOOL))
    ]
