"""`snapstore replay`."""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal

import click

from snapshotstore.cli import overview, text
from snapshotstore.cli.common import json_option, json_text, print_json, with_store
from snapshotstore.cli.rows import Row, print_rows
from snapshotstore.cli.step_detail import detail_rows
from snapshotstore.cli.steps import brief_row, step_rows
from snapshotstore.errors import RunNotFound
from snapshotstore.records.times import spell_moment
from snapshotstore.replay.opened import OpenedRun
from snapshotstore.replay.timeline import step_detail, step_details, step_lines
from snapshotstore.store import Store

if TYPE_CHECKING:
    from snapshotstore.analysis.findings import Finding

Kinds = tuple[str, ...] | None
Length = Literal["brief", "usual", "full"]
# Findings need the whole run read first, so in a longer one they come only at the end.
_LONGEST_ANNOTATED = 1000
_ENDINGS = {"running": "It is still running.", "interrupted": "Its process died here."}


@click.command("replay")
@click.argument("reference", metavar="[RUN]", required=False)
@click.option("--step", type=int, metavar="N", help="Print this step whole: exactly what the model saw and answered.")
@click.option("--tools", is_flag=True, help="Print the tool calls alone.")
@click.option("--session", help="Go through this session's runs in order.")
@click.option("--plain", is_flag=True, help="Print, and do not open the debugger.")
@click.option("--brief", is_flag=True, help="Print one line for each step.")
@click.option("--full", is_flag=True, help="Print, and shorten nothing.")
@json_option
@with_store
def replay_command(
    store: Store,
    reference: str | None,
    step: int | None,
    tools: bool,
    session: str | None,
    plain: bool,
    brief: bool,
    full: bool,
    as_json: bool,
) -> int | None:
    """Step through a run. In a terminal this opens the debugger, and without RUN its list of runs.

    RUN is an id, its start, `last`, or the path of an exported snapshot.

    \b
    Example:
      snapstore replay last --step 7
    """
    if session is not None and (reference or step is not None):
        raise click.UsageError("--session takes the place of RUN, and does not go with --step")
    if tools and step is not None:
        raise click.UsageError("give either --step or --tools")
    if brief and (full or step is not None):
        raise click.UsageError("--brief does not go with --full or --step")
    kinds = ("tool",) if tools else None
    length: Length = "brief" if brief else "full" if full else "usual"
    if _is_interactive() and not (plain or brief or full or as_json or tools or step is not None):
        from snapshotstore.tui.app import Debugger

        config = click.get_current_context().meta.get("config")
        debugger = Debugger(store, OpenedRun(store, reference) if reference else None, session, config)
        debugger.run()
        return debugger.return_code
    if session is not None:
        _replay_session(store, session, kinds, length, as_json)
    elif reference is None:
        raise click.UsageError("name a run, as in `snapstore replay last`, or give --session")
    elif step is not None:
        _replay_step(OpenedRun(store, reference), step, as_json)
    elif as_json:
        _stream(_run_json(OpenedRun(store, reference), kinds))
    else:
        print_rows(replay_rows(OpenedRun(store, reference), kinds, length))
    return None


def _is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def _replay_step(opened: OpenedRun, number: int, as_json: bool) -> None:
    detail = step_detail(opened.whole(), number)
    if as_json:
        print_json(detail)
    else:
        print_rows(detail_rows(detail, _annotations(opened).get(number, ())))


def _annotations(opened: OpenedRun) -> dict[int, list["Finding"]]:
    return {} if opened.is_large or opened.summary.steps > _LONGEST_ANNOTATED else opened.findings_by_step()


def brief_rows(opened: OpenedRun, kinds: Kinds = None) -> Iterator[Row]:
    findings, width = _annotations(opened), text.terminal_width()
    return (brief_row(line, findings.get(line.number, ()), width) for line in step_lines(opened.whole(), 1, kinds))


def replay_rows(opened: OpenedRun, kinds: Kinds = None, length: Length = "usual") -> Iterator[Row]:
    run, now, full = opened.summary, opened.store.now(), length == "full"
    if opened.snapshot is None:
        yield from overview.overview_rows(opened, now)
        return
    yield Row(overview.title(run))
    yield Row(text.dim(f"{spell_moment(run.started)} · {overview.totals(run)}"))
    yield from overview.content_rows(opened, ("input", "context"), full=full)
    yield Row()
    if length == "brief":
        yield from brief_rows(opened, kinds)
    else:
        findings = _annotations(opened)
        for detail in step_details(opened.snapshot, kinds):
            yield from step_rows(detail, findings.get(detail.line.number, ()), full=full)
    if kinds and not run.tool_calls:
        yield Row("It has no tool steps.")
    yield Row()
    yield from overview.content_rows(opened, ("output", "error"), full=full)
    yield from overview.field("status", f"{text.status(run.status)}. {_ENDINGS.get(run.status, '')}".rstrip(" ."))
    if run.incomplete:
        yield from overview.field("caution", overview.CAUTIONS["incomplete"])
    if opened.is_large:
        yield from overview.field("findings", "not sought in a run this large; `snapstore show` looks for them")
    else:
        yield from overview.findings_rows(opened)


def _replay_session(store: Store, session: str, kinds: Kinds, length: Length, as_json: bool) -> None:
    from snapshotstore.analysis.sessions import family

    if not (runs := family(store, session)):
        raise RunNotFound(f"session {session!r} has no runs; `snapstore ls --json` shows each run's session")
    opened = (OpenedRun(store, run.id) for run in runs)
    if as_json:
        _stream(_array(_run_json(each, kinds) for each in opened))
        return
    for place, each in enumerate(opened, 1):
        rule = text.dim(f"── run {place} of {len(runs)} ──")
        print_rows([Row(), Row(rule)] if place > 1 else [Row(rule)])
        print_rows(replay_rows(each, kinds, length))


def _run_json(opened: OpenedRun, kinds: Kinds) -> Iterator[str]:
    """One object, written a step at a time."""
    start: dict[str, Any] = {"summary": opened.summary, **opened.content(), "decision_log": opened.decisions}
    yield json_text(start).removesuffix("}") + ',"steps":'
    yield from (
        _array([json_text(each)] for each in step_details(opened.snapshot, kinds)) if opened.snapshot else ["null"]
    )
    yield f',"findings":{json_text(None if opened.is_large else opened.findings)}}}'


def _array(items: Iterable[Iterable[str]]) -> Iterator[str]:
    yield "["
    for place, item in enumerate(items):
        yield ",\n" if place else "\n"
        yield from item
    yield "]"


def _stream(pieces: Iterable[str]) -> None:
    sys.stdout.writelines(pieces)
    click.echo()
