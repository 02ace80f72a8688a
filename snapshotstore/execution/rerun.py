"""Runs the agent's own code against a record, with no network and no side effect."""

from collections.abc import Callable
from typing import Any

from snapshotstore.capture.code_version import detect_code_version
from snapshotstore.errors import RecordedError
from snapshotstore.execution.compare import Comparer, Ignore
from snapshotstore.execution.driving import arguments_for, event_loop, perform
from snapshotstore.execution.family import Reference, load_script, unwrapped_tools
from snapshotstore.execution.guard import Allow
from snapshotstore.execution.results import Divergence, RerunResult, RerunStopped, UnwrappedTools
from snapshotstore.execution.script import Script
from snapshotstore.execution.session import Ending, Session
from snapshotstore.store import Store

__all__ = ["Divergence", "RerunResult", "UnwrappedTools", "rerun"]


def rerun(
    store: Store | None,
    run_id: Reference,
    fn: Callable[..., Any],
    *,
    ignore: Ignore = (),
    allow: Allow = (),
    allow_unwrapped: bool = False,
) -> RerunResult:
    """Calls `fn` with the recorded input, and serves its model calls, tools and recorded values from the record.

    `run_id` may be the path of an exported snapshot, and then `store` may be None. `ignore` takes "dates", "uuids",
    fields and patterns. `allow` takes "network[:HOST]", "subprocess[:PROGRAM]" and "write[:PATH]".
    Raises `UnwrappedTools` if the run used tools that would really run, unless `allow_unwrapped` is set.
    """
    script, comparer = load_script(store, run_id, ignore)
    snapshot = script.snapshot
    unwrapped = list(dict.fromkeys(name for each in script.family() for name in unwrapped_tools(each)))
    if unwrapped and not allow_unwrapped:
        raise UnwrappedTools(unwrapped)
    session = Session(script, comparer, allow)
    with event_loop() as runner:
        error = perform(session, runner, fn, arguments_for(fn, snapshot), lambda: session.root.start(snapshot.name))
    divergence = session.divergence or _leftovers(session)
    ending = session.root.ending
    error = ending.error if error is None else error
    version = store.recording.recorder.code_version if store else detect_code_version()
    stopped = bool(session.divergence or session.record_ran_out)
    return RerunResult(
        run_id=snapshot.id,
        identical=divergence is None,
        divergence=divergence,
        steps_matched=session.matched,
        output=ending.output,
        error=None if stopped or (isinstance(error, SystemExit) and not error.code) else error,
        recorded_code_version=snapshot.summary.code_version,
        code_version=version,
        notes=_notes(session, version, unwrapped),
    )


def _leftovers(session: Session) -> Divergence | None:
    """What shows only once the code has ended. A child's ending comes before its parent's."""
    if session.record_ran_out:
        return None
    for run in (*session.runs[1:], session.root):
        if (script := run.script) is None:
            continue
        if unused := script.first_unused():
            return with_cause(unused, run.ending.error, session.comparer)
        for child in script.children:
            if not child.opened:
                return child.divergence("unused", 1, f"the code did not open the child run {child.snapshot.name!r}")
        if found := _other_ending(script, run.ending, session.comparer):
            return found
    return None


def with_cause(unused: Divergence, error: Any, comparer: Comparer) -> Divergence:
    """A step is most often left out because the code failed before it."""
    if text := _error_text(error, comparer):
        unused.message += f": it ended with {text}"
    return unused


def _error_text(error: Any, comparer: Comparer) -> str | None:
    if error is None or isinstance(error, RerunStopped):
        return None
    plain = comparer.plain(error)
    if not isinstance(error, BaseException):
        return str(plain)
    if isinstance(error, RecordedError):
        return str(plain["message"]).removesuffix(": ")
    return f"{plain['type']}: {plain['message']}" if plain["message"] else str(plain["type"])


def _other_ending(script: Script, ending: Ending, comparer: Comparer) -> Divergence | None:
    """What the record does not hold, or code outside `fn` chose, is not compared."""
    snapshot, text = script.snapshot.plain, _error_text(ending.error, comparer)
    found = None
    if snapshot.status in ("interrupted", "running", "cancelled"):
        return None
    if text is not None or snapshot.status == "error":
        found = comparer.value("error", snapshot.error_text, text)
    if not found and ending.status and snapshot.status != "error":
        found = comparer.value("status", snapshot.status, ending.status)
    is_program = "process" in snapshot.body.header
    has_output = snapshot.output is not None or ending.status or "call" in snapshot.body.header
    if not found and has_output and not (is_program and snapshot.status == "error"):  # then the failure is its ending
        found = comparer.value("output", snapshot.output, ending.output)
    if found is None:
        return None
    divergence = script.changed("output", len(snapshot.steps) + 1, "the run's ending", found)
    if is_program and found.path == "output" and not divergence.hint:
        divergence.hint = "A program's output is what it prints. Pass over it with --ignore output, or a part with re:."
    return divergence


def _notes(session: Session, version: str | None, unwrapped: list[str]) -> list[str]:
    run, notes = session.script.snapshot.summary, []
    if run.code_version and run.code_version != version:
        notes.append(f"the run was recorded with code version {run.code_version}, and this is {version or 'unknown'}")
    if session.record_ran_out or run.status in ("interrupted", "running", "cancelled"):
        notes.append("the recorded run did not finish, so the code was compared only as far as the record goes")
    if run.incomplete:
        notes.append("the record is incomplete: something could not be recorded at the time")
    if "lossy" in session.script.snapshot.body.header:
        notes.append("a part of the run's input or context could only be described, and is a `Lossy` now")
    if session.lossy_steps:
        steps = ", ".join(map(str, session.lossy_steps[:10]))
        notes.append(f"step {steps} held a value that could only be described, which is served as a `Lossy`")
    if unwrapped:
        notes.append(f"these tools are not wrapped, and really run: {', '.join(unwrapped)}")
    return notes + session.thread_notes()
