"""Runs inside the program's own interpreter, and starts the program as Python would have."""

import atexit
import contextlib
import json
import os
import runpy
import sys
import threading
from pathlib import Path
from typing import Any

from snapshotstore.capture.instrument import instrument
from snapshotstore.capture.instrument.named_tools import NamedTools
from snapshotstore.capture.printed import Printed
from snapshotstore.capture.run import set_process_run
from snapshotstore.cli.programs import ORDER_VARIABLE
from snapshotstore.errors import SnapshotStoreError
from snapshotstore.store import Store


class Program:
    def __init__(self, kind: str, target: str, tools: NamedTools) -> None:
        self._kind, self._target, self._tools = kind, target, tools
        self._globals = vars(sys.modules["__main__"])
        self.name = {"script": Path(target).stem, "module": target, "code": "python"}[kind]
        if kind == "script":
            sys.argv[0] = target
            self._globals.update(__file__=os.path.abspath(target))
            if sys.version_info < (3, 15):
                self._globals.update(__cached__=None)

    def __call__(self) -> None:
        kind, target = self._kind, self._target
        if kind == "script" and not target.endswith((".zip", ".pyz")) and os.path.isfile(target):
            self._search(os.path.dirname(os.path.realpath(target)))
            names = ("__main__", self.name, os.path.relpath(target).removesuffix(".py").replace(os.sep, "."))
            exec(self._tools.compile(Path(target).read_bytes(), os.path.abspath(target), *names), self._globals)
        elif kind == "script":
            sys.path.insert(0, target)
            runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        elif kind == "module":
            self._search(os.getcwd())
            self._run_module()
        else:
            self._search("")
            exec(self._tools.compile(target, "<string>", "__main__"), self._globals)

    def _run_module(self) -> None:
        try:
            name, spec, code = runpy._get_module_details(self._target)  # type: ignore[attr-defined]
        except ImportError as error:
            sys.exit(f"{sys.executable}: {error}")
        if source := spec.loader.get_source(name):
            code = self._tools.compile(source, spec.origin, "__main__", name)
        sys.argv[0] = spec.origin
        self._globals.update(__file__=spec.origin, __package__=spec.parent, __spec__=spec)
        exec(code, self._globals)

    def _search(self, folder: str) -> None:
        if not sys.flags.safe_path:
            sys.path.insert(0, folder)


def main() -> None:
    order = json.loads(os.environ.pop(ORDER_VARIABLE))
    if order["action"] == "record":
        _record(order)
    else:
        _replay(order)


def _record(order: dict[str, Any]) -> None:
    tools, store = NamedTools(order["tools"]), Store(ephemeral=False)
    program = Program(order["kind"], order["target"], tools)
    instrument(store)
    tools.install()
    run = store.run(
        order["name"] or program.name,
        input={"program": order["target"], "arguments": sys.argv[1:]},
        session=order["session"],
        tags=order["tags"],
        workspace=order["workspace"],
        header={"process": True},
        extra={"tools": order["tools"]} if order["tools"] else None,
    )
    set_process_run(run)
    with run.active():  # so that `finish` leaves it open until the process ends
        pass
    errors: list[BaseException] = []
    owner, printed = os.getpid(), Printed()

    @atexit.register  # this comes after the program's threads and its own exit handlers
    def end() -> None:
        error = errors[0] if errors else None
        has_output = os.getpid() == owner and not run.finished
        run.end(error, output=printed.text() if has_output else None)
        if os.getpid() == owner and not order["quiet"]:
            unmet = [
                f"--tool {module}:{name} matched nothing that the program loaded" for module, name in tools.pending
            ]
            with contextlib.suppress(OSError):
                os.write(2, "".join(f"snapstore: {line}\n" for line in (*unmet, f"recorded {run.id[:12]}")).encode())

    try:
        program()
    except BaseException as error:
        errors.append(error)
        if not isinstance(error, Exception):
            raise
        _show(error)
        sys.exit(1)


def _show(error: BaseException) -> None:
    """As Python would have, without the frames that started the program."""
    frame = error.__traceback__
    while frame and frame.tb_frame.f_globals.get("__name__", "").startswith("snapshotstore."):
        frame = frame.tb_next
    sys.excepthook(type(error), error.with_traceback(frame), frame)


def _same_lines(recorded: Any, text: str | None, store: Store) -> bool:
    """Threads print in any order."""
    mask = store.recording.recorder.masker.text
    return isinstance(recorded, str) and sorted(recorded.split("\n")) == sorted(mask(text or "").split("\n"))


def _replay(order: dict[str, Any]) -> None:
    from snapshotstore.cli.rerun import report_of, tools_of
    from snapshotstore.execution.driving import wait_for_threads
    from snapshotstore.execution.fork import fork
    from snapshotstore.execution.rerun import rerun

    letter, is_rerun = Path(order["letter"]), order["action"] == "rerun"
    options, store = json.loads(letter.read_text()), Store(ephemeral=False)
    try:
        tools = NamedTools([*options.pop("tools"), *tools_of(store, order["run"])])
        tools.install()
        program = Program(order["kind"], order["target"], tools)

        recorded = store.open(order["run"]).plain

        def whole_program() -> str | None:
            before, printed, exit = set(threading.enumerate()), Printed(), None
            try:
                program()
            except SystemExit as error:
                exit = error
            finally:
                if is_rerun:  # exit handlers are the program's code too, and must not run unguarded
                    wait_for_threads(before, None)
                    atexit._run_exitfuncs()
            if exit is not None and exit.code:
                raise exit
            text = printed.text() if "process" in recorded.body.header else None
            return recorded.output if _same_lines(recorded.output, text, store) else text

        if not is_rerun:
            instrument(store)
        result: Any = (rerun if is_rerun else fork)(store, order["run"], whole_program, **options)
        if isinstance(result.error, Exception):
            _show(result.error)
        letter.write_text(json.dumps({"report": report_of(store, result)}))
    except SnapshotStoreError as error:
        letter.write_text(json.dumps({"refused": str(error)}))
        is_rerun = True
    if is_rerun:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        os._exit(0)
