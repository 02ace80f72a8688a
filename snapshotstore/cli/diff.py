"""`snapstore diff`."""

from __future__ import annotations

from itertools import groupby, islice
from typing import TYPE_CHECKING, Any

import click

from snapshotstore.cli import text
from snapshotstore.cli.common import filter_options, json_option, limit_option, print_json, with_store
from snapshotstore.errors import RunNotFound
from snapshotstore.records.summary import Summary
from snapshotstore.store import Store

if TYPE_CHECKING:
    from snapshotstore.analysis.diff import Call, Diff, FieldChange, Row, Split

_FIELDS_SHOWN, _ROWS_SHOWN = 6, 24
_MARKS = {"same": "=", "moved": "↕", "arguments": "≠", "result": "~", "replaced": "≠", "only_a": "<", "only_b": ">"}
_LEGEND = "= same  ≠ differs  ~ other result  ↕ moved  < only A  > only B  ! has consequences"
_MATCHES = {
    "same input": "B is a good run with the same input.",
    "similar": "B is the good run of this task that shares most identifiers with A.",
    "same name": "B is a good run of this task with another input, so arguments and results are not compared.",
}
_FROM_SUMMARIES = "Steps have expired, so only the summaries were compared: tools, decisions and memory versions."


@click.command("diff")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@filter_options
@limit_option(50)
@click.option("--all", "everything", is_flag=True, help="Show every action and every field, ignored ones too.")
@json_option
@with_store
def diff_command(
    store: Store, runs: tuple[str, ...], conditions: dict[str, Any], limit: int, everything: bool, as_json: bool
) -> None:
    """Find where runs of one task part ways, ignoring ids, times and wording.

    Two runs are aligned by their actions. One run is compared with a good run of its task. With more, or with the
    filters, it shows where the bad runs part from the good ones. A RUN may be an exported snapshot's path.

    \b
    Example:
      snapstore diff 3f2a 9c41
      snapstore diff --name refund --since 1d
    """
    from snapshotstore.analysis.diff import Diff, compare_with_success, diff, diff_many

    if bool(runs) == bool(conditions):
        raise click.UsageError("give either runs, or filters such as --name")
    found: Diff | Split | None
    if len(runs) == 2:
        found = diff(store, *runs)
    elif len(runs) == 1:
        if (found := compare_with_success(store, runs[0])) is None:
            raise RunNotFound("no other good run of this task is stored; name the run to compare with")
    else:
        found = diff_many(store, runs or store.runs(limit=limit, **conditions))
    if as_json:
        print_json(found)
    else:
        click.echo(render(found, everything=everything) if isinstance(found, Diff) else render_split(found))


def render(found: Diff, *, everything: bool = False) -> str:
    width, first, consequential = text.terminal_width(), found.first, found.consequential
    notes = [_MATCHES[found.match]] if found.match else []
    notes += [_FROM_SUMMARIES] if found.depth == "summaries" else []
    parts = [[_heading("A", found.a), _heading("B", found.b), *map(text.dim, notes)]]
    if consequential:
        title = (
            "First divergence, with consequences" if consequential is first else "First divergence with consequences"
        )
        parts.append(_divergence(title, consequential, width, everything))
    elif found.match == "same name" or found.depth == "summaries":
        parts.append(["The runs do not differ in which changing tools they used."])
    elif first:
        parts.append(["No difference was found in what the runs changed."])
    else:
        parts.append(["The runs took the same actions." if found.rows else "Neither run took an action."])
    if first and first is not consequential:
        parts.append(_divergence("First divergence", first, width, everything))
    if answer := _fields(found.answer, width, everything):
        parts.append([text.bold("The answers differ"), *answer])
    if facts := [_fact(fact) for fact in found.facts if fact.path not in ("name", "status", "label")]:
        parts.append([text.dim("A | B: " + "; ".join(facts))])
    if first or (everything and found.rows):
        parts.append(_side_by_side(found.rows, width, everything))
    return "\n\n".join("\n".join(lines) for lines in parts)


def _heading(side: str, run: Summary) -> str:
    label = f" (labelled {text.one_line(run.label, 24)})" if run.label else ""
    return (
        f"{text.bold(side)}  {run.id[: text.SHORT_ID]}  {text.one_line(run.name, 40)}  {text.status(run.status)}{label}"
    )


def _fact(fact: FieldChange) -> str:
    if fact.path.endswith("_hash"):
        return f"another {fact.path.removesuffix('_hash')} text"
    a, b = (text.one_line(", ".join(v) if isinstance(v, list) else v, 40) for v in (fact.a, fact.b))
    return f"{fact.path.replace('_', ' ')} {a} | {b}"


def _divergence(title: str, row: Row, width: int, everything: bool) -> list[str]:
    lines = [text.bold(title), f"  {text.one_line(row.message)}", *_fields(row.fields, width, everything)]
    changing = [call for call in (row.a, row.b) if call and call.changes]
    if row.consequential and changing:
        name, known_by = text.one_line(changing[0].name, 40), changing[0].known_by
        advice = "; [tools.effects] can settle it" if known_by == "inferred" else ""
        lines.append(text.dim(f"  That {name} changes things is {known_by}{advice}."))
    return lines


def _fields(changes: list[FieldChange], width: int, everything: bool) -> list[str]:
    changes = [change for change in changes if everything or not change.ignored]
    lines = []
    for change in changes[: None if everything else _FIELDS_SHOWN]:
        lines.append(
            f"    {text.one_line(change.path, width - 4)}" + (f" (ignored: {change.ignored})" * bool(change.ignored))
        )
        for side, value, colour in (("A", change.a, "red"), ("B", change.b, "green")):
            shown = "(absent)" if value is None else text.one_line(value, None if everything else width - 10)
            lines.append(click.style(f"      {side}  {shown}", fg=colour))
    if not everything and len(changes) > _FIELDS_SHOWN:
        lines.append(text.dim("    --all shows more fields."))
    return lines


def _side_by_side(rows: list[Row], width: int, everything: bool) -> list[str]:
    from snapshotstore.analysis.diff.moves import spelled

    half = max((width - 8) // 2, 24)

    def cell(call: Call | None) -> str:
        return text.one_line(f"{call.step or ''} {'✗ ' * call.failed}{spelled(call, half)}", half) if call else ""

    cells = []
    for same, group in groupby(rows, lambda row: row.relation == "same"):
        stretch = list(group)
        if same and len(stretch) > 2 and not everything:
            cells.append([text.dim(f"({len(stretch)} actions)"), "=", ""])
            continue
        for row in stretch:
            line = [cell(row.a), _MARKS[row.relation] + "!" * row.consequential, cell(row.b)]
            cells.append([text.bold(each) if row.consequential else text.dim(each) if same else each for each in line])
    shown = list(islice(cells, None if everything else _ROWS_SHOWN))
    more = [text.dim(f"--all shows the other {len(cells) - len(shown)} lines.")] if len(cells) > len(shown) else []
    return [text.table(["A", "", "B"], shown), *more, text.dim(_LEGEND)]


def render_split(found: Split) -> str:
    left_out = f", leaving out {len(found.left_out)} with no verdict" if found.left_out else ""
    lines = [f"{text.plural(len(found.good), 'good run')} against {len(found.bad)} bad{left_out}."]
    lines += [text.dim(_FROM_SUMMARIES)] if found.depth == "summaries" else []
    if not found.partings:
        lines.append("No action sets the bad runs apart.")
    for parting in found.partings:
        run_id, step = next(iter((parting.good if parting.typical_of == "good" else parting.bad).items()))
        title = "Bad runs do" if parting.typical_of == "bad" else "Bad runs lack"
        effect = f"; changes things ({parting.call.known_by})" if parting.call.changes else ""
        example = f"  for example {run_id[: text.SHORT_ID]}{f' step {step}' if step else ''}{effect}"
        lines += ["", f"{text.bold(title)} {text.one_line(parting.message)}", text.dim(example)]
    return "\n".join(lines)
