"""Loads a run with the children that its code will open again."""

import contextlib
import math
import os
from pathlib import Path

from snapshotstore.config_loading import find_home, load_config
from snapshotstore.errors import InvalidInput, RunNotFound, SnapshotStoreError
from snapshotstore.execution.compare import Comparer, Ignore
from snapshotstore.execution.script import Script
from snapshotstore.records.snapshot import Snapshot
from snapshotstore.storage.codec import StoredObject
from snapshotstore.storage.reading import open_snapshot_file
from snapshotstore.store import Store

Reference = str | os.PathLike[str] | Snapshot
# Frameworks take a structured answer as a call to a tool of this name, which no code stands behind.
_ANSWER_TOOL = "final_result"


def load_script(store: Store | None, reference: Reference, ignore: Ignore) -> tuple[Script, Comparer]:
    """An exported snapshot needs no store, and its children are the snapshots in its folder."""
    masker = store.recording.recorder.masker if store else load_config(find_home()).masking.masker()
    comparer = Comparer(masker, ignore)
    folder = None
    if isinstance(reference, Snapshot):
        snapshot = reference
    elif Store.names_file(reference):
        snapshot, folder = open_snapshot_file(Path(reference)), Path(reference).parent
    elif store is None:
        raise InvalidInput(f"{reference!r} is not the path of an exported snapshot; a run's id needs its store")
    else:
        snapshot = store.load(str(reference))
    exported = _exported(folder) if folder and snapshot.body.notes("child") else {}

    def child(run_id: str) -> Snapshot:
        if run_id in exported:
            return open_snapshot_file(exported[run_id])
        try:
            if store:
                return store.load(run_id)
        except RunNotFound:
            if not folder:
                raise
        raise RunNotFound(
            f"its child run {run_id[:12]} is not beside it; export both: "
            f"snapstore export {snapshot.id[:12]} --children -o FOLDER/"
        )

    def script(run: Snapshot, after: int) -> Script:
        children = [script(child(note["id"]), note["after"]) for note in run.body.notes("child")]
        return Script(run, children, comparer, after)

    return script(snapshot, 0), comparer


def _exported(folder: Path) -> dict[str, Path]:
    found = {}
    for path in folder.glob("*.jsonl.zst"):
        with contextlib.suppress(SnapshotStoreError, OSError), path.open("rb") as file:  # it may be any other file
            found[StoredObject.of(file).summary().id] = path
    return found


def unwrapped_tools(script: Script, after: int = 0, before: float = math.inf) -> list[str]:
    """The tools that would really run. A call that failed before it reached its wrapper does not count."""
    steps = script.tools
    wrapped = {step.name for step in steps if step.wrapped}
    return [
        str(step.name)
        for step in steps
        if not step.wrapped
        and after < step.number < before
        and not (step.derived and (step.name in wrapped or step.name == _ANSWER_TOOL))
    ]
