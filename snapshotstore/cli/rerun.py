"""`snapstore rerun`, and what `snapstore fork` shares with it."""

import contextlib
import functools
import importlib
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

import click
import msgspec

from snapshotstore.capture.instrument import install
from snapshotstore.capture.instrument.named_tools import NamedTools, split_reference
from snapshotstore.cli.common import F, json_option, print_json, with_store
from snapshotstore.cli.programs import ask, tool_option
from snapshotstore.cli.text import SHORT_ID, bold, dim, plural, safe
from snapshotstore.errors import InvalidInput, SnapshotStoreError
from snapshotstore.execution.compare import Comparer
from snapshotstore.execution.driving import offline_environment
from snapshotstore.execution.rerun import RerunResult, rerun
from snapshotstore.records.jsonio import to_data
from snapshotstore.store import Store

_OPTIONS = (
    click.argument("run"),
    click.argument("command", nargs=-1),
    click.option("--call", metavar="MODULE:FUNCTION", help="The function to call with the recorded input."),
    tool_option,
    click.option("--ignore", multiple=True, metavar="WHAT", help="dates, uuids, a field, or re:PATTERN."),
    click.option("--allow", multiple=True, metavar="WHAT", help="network[:HOST], subprocess[:PROGRAM], write[:PATH]."),
    click.option("--allow-unwrapped", is_flag=True, help="Go on although tools that were not wrapped really run."),
    json_option,
)


def code_options(function: F) -> F:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def require_code(call: str | None, command: tuple[str, ...]) -> None:
    if bool(call) == bool(command):
        raise click.UsageError("name the code with either --call app.bot:answer or -- python agent.py")


def pinned(store: Store, run: str) -> str:
    """`last` must mean the same run in another process, and after a fork."""
    return os.path.abspath(run) if store.names_file(run) else store.reader.resolve(run)


def tools_of(store: Store, run: str) -> list[str]:
    """What `record --tool` wrapped. Nothing is imported for it: a function is wrapped only if the code loads it."""
    snapshot = store.open(run).plain
    if "process" not in snapshot.body.header and snapshot.summary.ancestors:
        with contextlib.suppress(SnapshotStoreError):
            snapshot = store.load(snapshot.summary.ancestors[0]).plain
    return list(snapshot.extra.get("tools", ())) if "process" in snapshot.body.header else []


def load_function(reference: str, tools: list[str], *, keys: bool) -> Callable[..., Any]:
    module, name = split_reference(reference)
    install()
    NamedTools(tools).install()
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        with offline_environment(keys=keys):
            function: Any = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise InvalidInput(f"cannot load {reference}: {error}; run this from the folder that holds it") from None
    return function  # type: ignore[no-any-return]


def report_of(store: Store, result: Any) -> Any:
    """A rerun's or a fork's result as masked JSON data."""
    plain = Comparer(store.recording.recorder.masker, ()).plain
    return to_data(msgspec.structs.replace(result, output=plain(result.output), error=plain(result.error)))


def output_aside(as_json: bool) -> contextlib.AbstractContextManager[Any]:
    return contextlib.redirect_stdout(sys.stderr) if as_json else contextlib.nullcontext()


def render(result: RerunResult) -> str:
    lines = []
    if (divergence := result.divergence) is None:
        lines.append(
            f"{click.style('identical', fg='green', bold=True)}: {plural(result.steps_matched, 'step')} matched"
        )
        lines[0] += ", and it failed in the same way" if result.error else ""
    else:
        child = "" if divergence.run_id == result.run_id else f" of child run {divergence.run_id[:SHORT_ID]}"
        lines.append(f"{click.style('diverged', fg='red', bold=True)} at {bold(f'step {divergence.step}')}{child}: ")
        lines[0] += safe(divergence.message)
        for line in safe(divergence.diff or "").splitlines():
            lines.append("  " + click.style(line, fg="red" if line.startswith("-") else "green"))
        lines += [safe(divergence.hint)] if divergence.hint else []
    return "\n".join([*lines, *(dim(f"note: {safe(note)}") for note in result.notes)])


@click.command()
@code_options
@with_store
def rerun_command(
    store: Store, run: str, command: tuple[str, ...], call: str | None, as_json: bool, **options: Any
) -> int:
    """Run the agent's code against a record. Model calls, tools and recorded values are served from it.

    No key is needed, and other network calls, subprocesses and writes are refused. RUN is an id or an exported
    snapshot. The exit code is 0 for identical and 1 for a divergence.

    \b
    Example:
      snapstore rerun last --call app.bot:answer
      snapstore rerun last --ignore dates -- python agent.py
    """
    require_code(call, command)
    run = pinned(store, run)
    if call:
        with output_aside(as_json):
            function = load_function(call, [*options.pop("tools"), *tools_of(store, run)], keys=True)
            result = rerun(store, run, function, **options)
        if isinstance(result.error, Exception):
            click.echo(safe("".join(traceback.format_exception(result.error))), err=True, nl=False)
        report = report_of(store, result)
    else:
        report = ask(command, "rerun", run, options, quiet=as_json)
    if as_json:
        print_json(report)
    else:
        click.echo(render(msgspec.convert(report, RerunResult)))
    return 0 if report["identical"] else 1
