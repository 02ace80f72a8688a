"""Directs one rerun: answers each call from the record, and keeps the first divergence."""

from __future__ import annotations

import sys
import threading
from functools import partial
from typing import Any, NamedTuple, NoReturn

from snapshotstore.capture.directing import Answer
from snapshotstore.capture.recorder import Recorder
from snapshotstore.capture.run import Run, current_run, enclosing_step
from snapshotstore.capture.writer import Fields
from snapshotstore.errors import LoopDetected
from snapshotstore.execution.answers import recorded_answer
from snapshotstore.execution.compare import Comparer
from snapshotstore.execution.guard import Allow, Guard, carries_run
from snapshotstore.execution.results import Divergence, RefusedDuringRerun, RerunStopped
from snapshotstore.execution.script import COMPARED, Key, Script, is_protocol


class Ending(NamedTuple):
    output: Any = None
    error: Any = None
    status: str | None = None
    """Only if the code named one."""


class Performance(Run):
    """A run that follows a script. With no recorder it keeps nothing."""

    def __init__(self, session: Session, outer: Run | None, script: Script | None = None) -> None:
        super().__init__(session.recorder)
        self.director = self._session = session
        self.outer, self.script = outer, script
        self.ending = Ending()
        self.over = False

    def open(self, name: str, **options: Any) -> Any:
        return self._session.opening(self, name, options)

    def start(self, name: str, **options: Any) -> Performance:
        super().open(name, **options)
        if self.script:
            self.script.opened = True
            if self.recorder is None:  # code that reads these sees what it saw
                run = self.script.snapshot.summary
                self.id, self.name, self.session, self.tags = run.id, run.name, run.session, dict(run.tags)
                self.correlation_id = run.correlation_id or run.id
        return self

    def record(self, kind: str, fields: Fields, latency: float | None = None, *, open: bool = False) -> int:
        number = 0
        if kind in COMPARED and not (fields.get("wrapped") or fields.get("derived") or enclosing_step(self)):
            number = self._session.observe(self, kind, fields)
        return super().record(kind, fields, latency, open=open) or number

    def finish(self, output: Any = None, status: str = "success", *, error: Any = None) -> None:
        self.ending = Ending(output, error, status)
        super().finish(output, status, error=error)

    def end(self, error: BaseException | None = None, *, output: Any = None) -> None:
        if not self.over:
            self.over, earlier = True, self.ending
            failed = error is not None and not (isinstance(error, SystemExit) and not error.code)
            kept = output if earlier.output is None else earlier.output
            self.ending = Ending(kept, error) if failed else earlier._replace(output=kept)
        super().end(error, output=output)

    def close(self, *, at_last_step: bool = False) -> None:
        super().close(at_last_step=at_last_step)
        self.ended &= self is not self._session.root  # work that comes late is still the rerun's, and is refused

    @property
    def status(self) -> str:
        return self._status

    def discard(self) -> None:
        if (writer := self._writer) and self.recorder and self.recording:
            self._writer = None
            self.recorder.open_runs.discard(self)
            writer.journal.discard()


class Session:
    recorder: Recorder | None = None
    trusted: tuple[str, ...] = ()
    """Modules whose side effects are let through."""

    def __init__(self, script: Script, comparer: Comparer, allow: Allow) -> None:
        self.script, self.comparer = script, comparer
        self.guard = Guard(allow, self._refuse, self.trusted)
        self.offline, self.records = True, self.recorder is not None
        self.instrumented = any(each.instrumented for each in script.family())
        self.divergence: Divergence | None = None
        self.record_ran_out = False
        self.matched = 0
        self.lossy_steps: list[int] = []
        self.refused_threads: dict[str, str] = {}
        """The first thing that each bystander was refused, by its name."""
        self.thread: int | None = None
        self.task: Any = None
        """The thread and the task in which the code was called. Its calls from there are in sequence."""
        self.root = Performance(self, None, script)
        self.runs = [self.root]
        self._adopted = False
        self._lock = threading.RLock()

    def stop(self, divergence: Divergence | None) -> NoReturn:
        """Without a divergence, the record has simply come to its end."""
        if self.guard.in_bystander():  # it may be working for the code, so nothing is let through, or may be unrelated
            what = divergence.message.replace("the code", "it", 1) if divergence else "the rerun had stopped"
            self.refused_threads.setdefault(threading.current_thread().name, what)
            raise RefusedDuringRerun(f"a rerun is in progress in this process: {what}")
        self._stop(divergence)

    def _stop(self, divergence: Divergence | None) -> NoReturn:
        with self._lock:
            if not (self.divergence or self.record_ran_out):
                self.divergence, self.record_ran_out = divergence, divergence is None
        raise RerunStopped(str(self.divergence or "the record ends here"))

    def thread_notes(self) -> list[str]:
        refused = list(self.refused_threads.items())[:10]
        return [f"the thread {name}, which the code did not start, got an OSError: {what}" for name, what in refused]

    def _go_on(self) -> None:
        if self.divergence or self.record_ran_out:
            self.stop(None)

    def in_sequence(self) -> bool:
        if threading.get_ident() != self.thread:
            return False
        asyncio = sys.modules.get("asyncio")
        return not (asyncio and asyncio._get_running_loop()) or asyncio.current_task() is self.task

    def _refuse(self, action: str, allowance: str) -> NoReturn:
        script = getattr(current_run(), "script", None) or self.script
        mask = self.comparer.masker.text
        hint = (
            "Wrap the code that does it with @snapshotstore.tool or snapshotstore.recorded and record again, "
            f"or let it happen with --allow {allowance} (allow=[{allowance!r}])."
        )
        message = f"the code tried to {action}, which was refused"
        self.stop(script.divergence("side_effect", script.next_step, mask(message), hint=mask(hint)))

    def reaching(self, host: str, port: int | None, action: str) -> None:
        if self.offline:
            self.guard.network(host, port, f"send {action}")

    def other_model(self) -> str | None:
        return None

    def new_run(self, outer: Run) -> Run:
        return Performance(self, outer)

    def opening(self, run: Performance, name: str, options: Fields) -> Performance:
        """The code opens a run: the one being rerun, or a child."""
        with self._lock:
            self._go_on()
            script = getattr(run.outer, "script", None)
            words = self.comparer.masker.text(str(name))
            if run.outer is self.root and self._is_root(words):
                self._adopted = True
                return self.root
            if script and run.outer and not enclosing_step(run.outer):
                run.script = self._child(script, words, options.get("input"))
            self.runs.append(run)
            return run.start(name, **options | {"parent": run.outer.lineage if run.outer else None})

    def _is_root(self, name: str) -> bool:
        untouched = not (self._adopted or self.matched or len(self.runs) > 1)
        if not untouched or "process" in self.script.snapshot.body.header:
            return False
        return name == self.script.snapshot.name or all(child.snapshot.name != name for child in self.script.children)

    def _child(self, script: Script, name: str, given: Any) -> Script | None:
        named = [child for child in script.children if not child.opened and child.snapshot.name == name]
        differences = [self.comparer.value("input", child.snapshot.plain.input, given) for child in named]
        if None in differences:
            return named[differences.index(None)]
        if not self.offline:
            return None
        if differences and (found := differences[0]):
            self.stop(named[0].changed("changed", 1, f"the child run {name}", found))
        message = f"the code opened a run {name!r} that the record does not have"
        self.stop(script.divergence("extra", script.next_step, message))

    def observe(self, run: Performance, kind: str, fields: Fields) -> int:
        """The code records a step itself."""
        with self._lock:
            self._go_on()
            return int(self._match(run.script or self.script, kind, fields, served=False).number)

    def answer(self, run: Run, kind: str, fields: Fields) -> Answer | None:
        script = getattr(run, "script", None) or self.script
        with self._lock:
            self._go_on()
            step = self._match(script, kind, fields, served=True)
        return None if step.number in script.entered else self._serve(script, step)

    def _match(self, script: Script, kind: str, fields: Fields, *, served: bool) -> Any:
        key = script.key(kind, fields)
        if (step := script.find(key, fields, served=served)) is None:
            if not script.unused:
                self._past_the_end(script)
            self.stop(self._explain(script, key, fields, served=served))
        script.use(step.number)
        self.matched += 1
        if not is_protocol(step) and self.in_sequence() and (swapped := script.out_of_order(step.number)):
            self.stop(swapped)
        return step

    def _explain(self, script: Script, key: Key, fields: Fields, *, served: bool) -> Divergence:
        found = script.explain(key, fields, served=served, in_sequence=self.in_sequence())
        if not (found.hint or carries_run() or "process" in self.script.snapshot.body.header):
            found.hint = (
                "The call came from a thread that does not carry the run, so it was not recorded. "
                "Start it as Thread(target=snapshotstore.carry(work)), or use a thread pool, and record again."
            )
        return found

    def _past_the_end(self, script: Script) -> None:
        """A run that was stopped from outside has no more to compare with."""
        snapshot = script.snapshot
        if snapshot.status in ("interrupted", "running", "cancelled"):
            self.stop(None)
        if isinstance(error := snapshot.error, LoopDetected):
            raise error

    def _serve(self, script: Script, step: Any) -> Answer:
        answer = recorded_answer(script.snapshot, step, partial(self._cut_short, script, step.number))
        answer.is_due, answer.on_serve = script.turn(step.number), partial(script.served, step.number)
        if not step.finished and script.snapshot.status in ("interrupted", "running"):
            answer.patience = 0.05
        if step.lossy:
            self.lossy_steps.append(step.number)
        return answer

    def _cut_short(self, script: Script, number: int) -> NoReturn:
        self._past_the_end(script)
        self.stop(
            script.divergence("extra", number, "the code waited for more of a call that was then left unfinished")
        )
