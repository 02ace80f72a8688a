"""Replays a run up to a step, changes something there, and goes on live as a new run."""

from asyncio import Runner
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, NoReturn, overload

from msgspec import Struct

from snapshotstore.capture.directing import UNSPENT, Answer
from snapshotstore.capture.recorder import Lineage, Recorder
from snapshotstore.capture.run import Run, enclosing_step
from snapshotstore.capture.watchers import innermost
from snapshotstore.capture.writer import Fields
from snapshotstore.errors import InvalidInput
from snapshotstore.execution.answers import replaced_answer
from snapshotstore.execution.compare import Comparer, Ignore
from snapshotstore.execution.driving import arguments_for, event_loop, perform
from snapshotstore.execution.family import Reference, load_script, unwrapped_tools
from snapshotstore.execution.forkable import forkability, outermost
from snapshotstore.execution.guard import Allow
from snapshotstore.execution.rerun import with_cause
from snapshotstore.execution.results import Divergence, ForkDiverged, UnwrappedTools
from snapshotstore.execution.script import Script, is_protocol
from snapshotstore.execution.session import Performance, Session
from snapshotstore.records.snapshot import Snapshot
from snapshotstore.store import Store

KEEP: Any = object()
_NOT_COPIED = ("number", "kind", "started", "offset", "duration", "finished", "masked", "lossy", "within")


class ForkResult(Struct, kw_only=True):
    run_id: str
    forked_from: str
    forked_at: int
    status: str
    output: Any
    error: Any
    steps_replayed: int
    notes: list[str]

    @property
    def id(self) -> str:
        return self.run_id


class Plan(NamedTuple):
    at: int
    """The step that was asked for."""
    first: int
    """The first step that is not served as it was recorded."""
    result: Any
    model: str | None
    checkpoint: int


class ForkSession(Session):
    trusted = ("mcp.client.",)  # its servers are needed once the fork is live

    def __init__(self, script: Script, comparer: Comparer, allow: Allow, recorder: Recorder, plan: Plan) -> None:
        self.recorder, self.plan = recorder, plan
        super().__init__(script, comparer, allow)
        self.model_used = False
        for number in [number for number in script.unused if number < plan.checkpoint]:
            script.use(number)
        script.children = [child for child in script.children if plan.checkpoint <= child.after < plan.first]
        self._last = plan.first if plan.result is not KEEP else plan.first - 1
        self._pending = {
            (each, number): bool(each.steps[number].wrapped)
            for each in script.family()
            for number in each.unused
            if each is not script or number <= self._last
        }
        self.offline = bool(self._pending)

    def _stop(self, divergence: Divergence | None) -> NoReturn:
        for run in self.runs if self.offline else ():
            run.discard()
        message = "the record ends before the step of the fork"
        super()._stop(divergence or self.divergence or self.script.divergence("unused", self.plan.first, message))

    def other_model(self) -> str | None:
        self.model_used = True
        return self.plan.model

    def observe(self, run: Performance, kind: str, fields: Fields) -> int:
        self._take(run, kind, fields, served=False)
        return 0

    def answer(self, run: Run, kind: str, fields: Fields) -> Answer | None:
        if not isinstance(run, Performance) or (kind == "value" and (fields.get("extra") or {}).get("via") == "mcp"):
            return None
        script, outer = run.script or self.script, innermost(run)
        if enclosing_step(run) and not (script.entered and outer and outer.kind == "model"):
            return None
        if not (step := self._take(run, kind, fields, served=True)):
            return None
        if script is self.script and step.number == self.plan.first:
            answer = replaced_answer(step, self.plan.result, partial(self._cut_short, script, step.number))
            answer.on_serve = partial(self._copy_inner, run, script, step.number, replaced=True)
        elif step.number in script.entered:
            return None
        else:
            answer = self._serve(script, step)
            answer.on_serve = partial(self._copy_inner, run, script, step.number, replaced=False)
        return answer

    def _take(self, run: Performance, kind: str, fields: Fields, *, served: bool) -> Any:
        """The step before the fork that a call is. None if the call is to be live."""
        with self._lock:
            self._go_on()
            if (script := run.script) is None or not self._pending:
                return None
            key = script.key(kind, fields)
            step = script.find(key, fields, served=served)
            if step and (script, step.number) in self._pending:
                script.use(step.number)
                del self._pending[script, step.number]
                self.matched += 1
                self.offline &= bool(self._pending)
                return step
            if self.offline and any(self._pending.values()):
                # Only a later call that was made in parallel may overtake those that are still to be served.
                if step is None:
                    self.stop(self._explain(script, key, fields, served=served))
                if self.in_sequence():
                    self.stop(self.unreached())
            self.offline = self.offline and not served and any(self._pending.values())
            return None

    def unreached(self) -> Divergence | None:
        return next((script.first_unused() for (script, _), wrapped in self._pending.items() if wrapped), None)

    def _copy_inner(self, run: Run, script: Script, number: int, *, replaced: bool) -> None:
        """What happened inside a served call is copied, so that the fork is whole without its parent."""
        script.served(number)
        for inner in script.inner.get(number, ()):
            step = script.snapshot.step(inner)
            if replaced and inner == self.plan.at:
                run.memory_read(step.key, self.plan.result)
            elif not replaced and step.fields and enclosing_step(run):
                fields = {name: part for name, part in step.as_dict(without=_NOT_COPIED).items() if name in step.record}
                run.record(step.kind, fields | {"tokens": UNSPENT} if step.kind == "model" else fields)


def _plan(snapshot: Snapshot, at: int, result: Any, model: str | None, from_checkpoint: bool) -> Plan:
    verdict = forkability(snapshot, at)
    if not verdict.forkable:
        raise InvalidInput(f"step {at} cannot be forked: {verdict.reason}")
    first = outermost(snapshot, at)
    if result is not KEEP:
        if verdict.replaces is None:
            raise InvalidInput(f"the result of step {at} cannot be replaced: {verdict.reason}")
        first = verdict.replaces
        if is_protocol(snapshot.plain.step(first)):
            raise InvalidInput(f"the result of step {at} cannot be replaced: a fork connects to the real MCP server")
        replaced_answer(snapshot.plain.step(first), result, NotImplemented)  # refuses a reply of the wrong shape now
    checkpoint = 0
    if from_checkpoint:
        checkpoint = next((n for n in range(first, 0, -1) if snapshot.step(n).kind == "checkpoint"), 0)
        if not checkpoint:
            raise InvalidInput(f"there is no checkpoint up to step {at}; record one with `run.checkpoint(name, state)`")
    return Plan(at, first, result, model, checkpoint)


@overload
def fork(
    store: Store,
    run_id: Reference,
    fn: Callable[..., Any],
    at: int,
    *,
    result: Any = ...,
    model: str | None = ...,
    from_checkpoint: bool = ...,
    ignore: Ignore = ...,
    allow: Allow = ...,
    allow_unwrapped: bool = ...,
) -> ForkResult: ...
@overload
def fork(
    store: Store, run_id: Reference, fn: Callable[..., Any], at: int, *, times: int, **options: Any
) -> list[ForkResult]: ...
def fork(  # type: ignore[misc]
    store: Store,
    run_id: Reference,
    fn: Callable[..., Any],
    at: int,
    *,
    result: Any = KEEP,
    model: str | None = None,
    from_checkpoint: bool = False,
    times: int | None = None,
    ignore: Ignore = (),
    allow: Allow = (),
    allow_unwrapped: bool = False,
) -> ForkResult | list[ForkResult]:
    """Serves the steps before `at` from the record. From there on, real models and real tools run.

    `result` replaces what step `at` gave: a tool's result, a memory value, a model's reply, or an exception to raise.
    `model` replaces the model of every live call. With `from_checkpoint`, `fn` is called with the state of the nearest
    checkpoint in place of the input. With `times`, the result is a list. The other options are those of `rerun`.
    """
    if times is not None and times < 1:
        raise InvalidInput("times must be at least 1")
    if store.config.read_only:
        store.vault.archive.require_writable()
    if not isinstance(run_id, Snapshot) and not store.names_file(run_id):
        run_id = store.load(str(run_id))  # once, since "last" would next mean the first fork

    def prepare() -> ForkSession:
        script, comparer = load_script(store, run_id, ignore)
        plan = _plan(script.snapshot, at, result, model, from_checkpoint)
        session = ForkSession(script, comparer, allow, store.recording.recorder, plan)
        unwrapped = unwrapped_tools(script, plan.checkpoint, plan.first)
        unwrapped += [name for child in script.family()[1:] for name in unwrapped_tools(child)]
        if unwrapped and not allow_unwrapped:
            raise UnwrappedTools(list(dict.fromkeys(unwrapped)))
        return session

    with event_loop() as runner:
        results = [_fork_once(prepare(), runner, fn) for _ in range(times or 1)]
    return results[0] if times is None else results


def _fork_once(session: ForkSession, runner: Runner, function: Callable[..., Any]) -> ForkResult:
    snapshot, root = session.script.snapshot.fresh(), session.root
    run, plan = snapshot.summary, session.plan
    header = {"forked_from": run.id, "forked_at": plan.at, "parent_id": None}
    changes = {"replaced": None if plan.result is KEEP else plan.first, "model": plan.model}
    changes["checkpoint"] = plan.checkpoint or None
    if plan.checkpoint:
        given = snapshot.step(plan.checkpoint).state
        arguments: Any = ((given,), {})
    else:
        given, arguments = snapshot.input, arguments_for(function, snapshot)
        header |= {name: snapshot.body.header.get(name) for name in ("call", "process")}
    start = partial(
        root.start,
        run.name,
        input=given,
        context=snapshot.context,
        parent=Lineage(run.id, run.ancestors, run.session, run.tags, run.correlation_id),
        header=header,
        extra=snapshot.extra | {"fork": {name: value for name, value in changes.items() if value is not None}},
    )

    def conclude(error: BaseException | None) -> None:
        if session.offline and session.divergence is None and (unreached := session.unreached()):
            session.divergence = with_cause(unreached, error, session.comparer)
            root.discard()

    error = perform(session, runner, function, arguments, start, conclude)
    if session.divergence:
        raise ForkDiverged(session.divergence) from (error if isinstance(error, Exception) else None)
    notes = session.thread_notes()
    if unreached := session.unreached():
        notes.append(f"step {unreached.step} was never asked for, and so was not served")
    if plan.model and not session.model_used:
        notes.append("no live call could take the other model")
    return ForkResult(
        run_id=root.id,
        forked_from=run.id,
        forked_at=plan.at,
        status=root.status,
        output=root.ending.output,
        error=root.ending.error,
        steps_replayed=session.matched,
        notes=notes,
    )
