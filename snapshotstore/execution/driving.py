"""Calls the agent's code, of whatever kind it is, with a session in charge of the whole process."""

import asyncio
import contextlib
import inspect
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextvars import copy_context
from itertools import islice
from typing import Any

from snapshotstore.capture.instrument import install
from snapshotstore.capture.run import current_run, set_process_run
from snapshotstore.errors import InvalidInput
from snapshotstore.execution.guard import guarding
from snapshotstore.execution.session import Session
from snapshotstore.records.snapshot import Snapshot

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_one_at_a_time = threading.Lock()
_STRAGGLER_SECONDS = 30.0
_PLACEHOLDER = "offline-rerun"
# Each is set unless it, or another in its group, already is.
_KEYS = (
    *(("OPENAI_API_KEY",), ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN")),
    *(("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI")),
    *((f"{name}_API_KEY",) for name in ("OPENROUTER", "GROQ", "MISTRAL", "DEEPSEEK", "XAI", "TOGETHER")),
)
_QUIET = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}


@contextlib.contextmanager
def offline_environment(*, keys: bool) -> Iterator[None]:
    """Clients refuse to be built without a key, and some libraries use the network for ends of their own."""
    wanted = {group[0]: _PLACEHOLDER for group in _KEYS if keys and not any(map(os.environ.get, group))} | _QUIET
    earlier = {name: os.environ.get(name) for name in wanted}
    os.environ.update(wanted)
    try:
        yield
    finally:
        for name, value in earlier.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def arguments_for(function: Callable[..., Any], snapshot: Snapshot) -> Arguments:
    if not callable(function):
        raise InvalidInput(f"give the function to call, not a {type(function).__name__}")
    recorded = snapshot.fresh().call_arguments()
    try:
        signature = inspect.signature(function)
    except ValueError:
        return recorded
    problem = None
    choices: list[Arguments] = [recorded, ((), {})] if not signature.parameters else [recorded]
    if snapshot.input is None and "call" not in snapshot.body.header:  # the run was given no input at all
        choices = [((), {}), recorded]
    if "process" in snapshot.body.header:
        choices = [((), {})]
    elif len(recorded[1]) == 1 and not recorded[0]:  # the one argument may have another name here
        choices.append((tuple(recorded[1].values()), {}))
    for args, kwargs in choices:
        try:
            signature.bind(*args, **kwargs)
            return args, kwargs
        except TypeError as error:
            problem = problem or error
    if "process" in snapshot.body.header:
        raise InvalidInput("this run is a whole program; give `-- python PROGRAM`, or the id of a run that it opened")
    raise InvalidInput(f"the function cannot take the recorded input ({problem}); give one that takes what the run did")


def perform(
    session: Session,
    runner: asyncio.Runner,
    function: Callable[..., Any],
    arguments: Arguments,
    start: Callable[[], Any],
    conclude: Callable[[BaseException | None], None] = lambda _: None,
) -> Any:
    """`start` opens the session's first run, and `conclude` is called before that ends. Returns what was raised."""
    if threading.get_ident() == getattr(current_run().director, "thread", None):
        raise InvalidInput("a rerun or a fork cannot start inside another")
    install()
    with _one_at_a_time, offline_environment(keys=not session.records), _own_temporary_folder(session), guarding():
        start()
        before = set(threading.enumerate())
        session.guard.bystanders = before - {threading.current_thread()}
        earlier = set_process_run(session.root)
        try:
            with session.root.active():
                output, error = _away_from_loop(lambda: _call(session, runner, function, arguments))
                wait_for_threads(before, _STRAGGLER_SECONDS)
        finally:
            set_process_run(earlier)
    conclude(error)
    session.root.end(error, output=output)
    if isinstance(error, KeyboardInterrupt):
        raise error
    return error


@contextlib.contextmanager
def event_loop() -> Iterator[asyncio.Runner]:
    """Repeated forks share one, because an async client's connections belong to the loop that made them."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    try:
        yield runner
    finally:
        _away_from_loop(runner.close)


def wait_for_threads(before: set[threading.Thread], seconds: float | None) -> None:
    """A thread that the code left running would otherwise call the real tools. A pool's tasks carry their run."""
    pooled = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", ())
    for thread in set(threading.enumerate()) - before:
        if not (thread.daemon or thread in pooled):
            thread.join(seconds)


@contextlib.contextmanager
def _own_temporary_folder(session: Session) -> Iterator[None]:
    """The system's is shared with other programs, so writing there is a side effect too."""
    folder = tempfile.mkdtemp(prefix="snapstore-rerun-")
    earlier, tempfile.tempdir = tempfile.tempdir, folder
    session.guard.allow("write", folder)
    try:
        yield
    finally:
        tempfile.tempdir = earlier
        try:
            os.rmdir(folder)
        except OSError:
            if session.offline:  # what a live fork wrote is real, and stays
                shutil.rmtree(folder, ignore_errors=True)


def _away_from_loop(work: Callable[[], Any]) -> Any:
    """In a notebook or an async test a loop is running, and the code may need one of its own."""
    if asyncio._get_running_loop() is None:
        return work()
    results: list[Any] = []
    thread = threading.Thread(target=copy_context().run, args=(lambda: results.append(work()),))
    thread.start()
    thread.join()
    return results[0]


def _call(
    session: Session, runner: asyncio.Runner, function: Callable[..., Any], arguments: Arguments
) -> tuple[Any, BaseException | None]:
    session.thread, snapshot = threading.get_ident(), session.script.snapshot
    abandoned = not session.records and str(snapshot.error_text).startswith("GeneratorExit")
    limit = len(snapshot.plain.output or ()) if abandoned else None
    try:
        result = function(*arguments[0], **arguments[1])
        if inspect.isgenerator(result):
            with contextlib.closing(result):
                return list(islice(result, limit)), None
        if inspect.isawaitable(result) or inspect.isasyncgen(result):
            return runner.run(_await(session, result, limit), context=copy_context()), None
        return result, None
    except BaseException as error:
        return None, error


async def _await(session: Session, work: Awaitable[Any] | AsyncGenerator[Any, Any], limit: int | None) -> Any:
    session.task = asyncio.current_task()
    if isinstance(work, Awaitable):
        return await work
    items = []
    async with contextlib.aclosing(work):
        async for item in work:
            items.append(item)
            if len(items) == limit:
                break
    return items
