"""`snapstore fork`."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import click

from snapshotstore.capture.instrument import instrument
from snapshotstore.cli.common import confirm, print_json, with_store, yes_option
from snapshotstore.cli.programs import ask
from snapshotstore.cli.rerun import code_options, load_function, output_aside, pinned, report_of, require_code, tools_of
from snapshotstore.cli.text import SHORT_ID, dim, one_line, plural, status, table, terminal_width
from snapshotstore.errors import InvalidInput
from snapshotstore.execution.fork import fork
from snapshotstore.execution.forkable import forkability
from snapshotstore.records.jsonio import to_data
from snapshotstore.records.snapshot import Snapshot
from snapshotstore.store import Store


def _replacement(text: str | None, data: str | None, file: Path | None) -> dict[str, Any]:
    if sum(each is not None for each in (text, data, file)) > 1:
        raise click.UsageError("give only one of --result, --result-json and --result-file")
    try:
        if file:
            content = file.read_text(encoding="utf-8-sig")
            text, data = (None, content) if file.suffix == ".json" else (content, None)
        return {"result": json.loads(data)} if data is not None else {} if text is None else {"result": text}
    except UnicodeDecodeError:
        raise InvalidInput(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise InvalidInput(f"the result is not JSON ({error}); give plain text with --result") from None


def _list_steps(snapshot: Snapshot, as_json: bool) -> None:
    steps = [
        {"step": step.number, "kind": step.kind, "name": _name(step)} | to_data(forkability(snapshot, step.number))
        for step in snapshot.plain.steps
    ]
    if as_json:
        return print_json(steps)
    rows = [
        [
            *(str(each["step"]), one_line(each["kind"]), one_line(each["name"], 30)),
            *("yes" if each["forkable"] else "no", "yes" if each["replaces"] else "no", each["reason"] or ""),
        ]
        for each in steps
    ]
    click.echo(table(["STEP", "KIND", "NAME", "FORK", "REPLACE", "WHY NOT"], rows, right=["STEP"]))


def _name(step: Any) -> str:
    return str(next(filter(None, (getattr(step, name, None) for name in ("name", "key", "model", "channel"))), ""))


def _outcome(report: dict[str, Any]) -> str:
    error = report["error"]
    if isinstance(error, dict) and "type" in error:
        return one_line(f"{error['type']}: {error.get('message')}")
    return "" if report["output"] is None else one_line(report["output"])


def _render(reports: list[dict[str, Any]], original: Snapshot) -> str:
    width = terminal_width() - 34
    before = {"error": original.plain.error, "output": original.plain.output}
    rows = [[dim("recorded"), status(original.status), one_line(_outcome(before), width)]]
    rows += [[each["run_id"][:SHORT_ID], status(each["status"]), one_line(_outcome(each), width)] for each in reports]
    lines = [table(["RUN", "STATUS", "OUTPUT"], rows)]
    if len(reports) > 1 and any(map(_outcome, reports)):
        outcomes = Counter(map(_outcome, reports))
        same = outcomes[_outcome(before)]
        lines.append(f"{plural(len(outcomes), 'distinct outcome')}; {same} of {len(reports)} ended as the record did")
    lines += [dim(f"note: {note}") for note in dict.fromkeys(note for each in reports for note in each["notes"])]
    lines.append(dim(f"snapstore diff {original.id[:SHORT_ID]} {reports[0]['run_id'][:SHORT_ID]}"))
    return "\n".join(lines)


@click.command()
@code_options
@click.option("--at", type=int, metavar="STEP", help="The step to fork at. Without it, the steps are listed.")
@click.option("--result", "text", metavar="TEXT", help="The step's new result, memory value or reply.")
@click.option("--result-json", "data", metavar="JSON", help="The same, as data.")
@click.option(
    "--result-file",
    "file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The same, from a file: data if it ends in .json, otherwise text.",
)
@click.option("--model", help="The model for every live call.")
@click.option("--from-checkpoint", is_flag=True, help="Call the function with the nearest checkpoint's state.")
@click.option("--times", type=click.IntRange(min=1), default=1, help="Fork this often: one run is only a sample.")
@yes_option
@with_store
def fork_command(
    store: Store, run: str, command: tuple[str, ...], call: str | None, as_json: bool, yes: bool, **options: Any
) -> int:
    """Replay a run up to a step, change something there, and go on live as a new run.

    From that step on, real models and real tools run.

    \b
    Example:
      snapstore fork last
      snapstore fork last --at 4 --result-file policy.txt --times 5 --call app.bot:answer
    """
    run, at = pinned(store, run), options["at"]
    snapshot = store.open(run)
    if at is None and not (call or command):
        _list_steps(snapshot, as_json)
        return 0
    require_code(call, command)
    if at is None:
        raise click.UsageError(f"choose a step with --at; `snapstore fork {snapshot.id[:SHORT_ID]}` lists them")
    if options["from_checkpoint"] and command:
        raise click.UsageError("--from-checkpoint needs --call, a function that takes the checkpoint's state")
    options |= _replacement(options.pop("text"), options.pop("data"), options.pop("file"))
    if not (verdict := forkability(snapshot, at)).forkable:
        raise InvalidInput(f"step {at} cannot be forked: {verdict.reason}")
    times = options.pop("times")
    often = f", {times} times" if times > 1 else ""
    click.echo(
        f"{'After' if 'result' in options else 'From'} step {at}, real models and real tools will run{often}.", err=True
    )
    if not yes and sys.stdin.isatty():
        confirm("Go on?")
    if call:
        instrument(store)
        with output_aside(as_json):
            function = load_function(call, [*options.pop("tools"), *tools_of(store, run)], keys=False)
            reports = [report_of(store, each) for each in fork(store, run, function, times=times, **options)]
    else:
        reports = [ask(command, "fork", run, options, quiet=as_json) for _ in range(times)]
    if as_json:
        print_json(reports)
    else:
        click.echo(_render(reports, snapshot))
    return 0 if all(each["status"] == "success" for each in reports) else 1
