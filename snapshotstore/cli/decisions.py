"""`snapstore decisions`."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import click

from snapshotstore.analysis.decisions import Decision, NearThreshold, decisions, near_threshold
from snapshotstore.cli import text
from snapshotstore.cli.common import filter_options, json_option, limit_option, print_json, with_store
from snapshotstore.records.times import spell_duration
from snapshotstore.store import Store

_BAR, _OPTIONS_SHOWN = 20, 8


@click.command("decisions")
@filter_options
@click.option("--kind", help="Decisions of this kind.")
@click.option("--min-confidence", type=float, help="At least this confident.")
@click.option("--max-confidence", type=float, help="At most this confident.")
@click.option("--near", type=float, metavar="THRESHOLD", help="Decisions just either side of this confidence.")
@click.option("--margin", type=float, help="How near, with --near.  [default: 0.05]")
@click.option("--threshold", "alternative", type=float, help="With --near: what this threshold would have changed.")
@limit_option(20)
@json_option
@with_store
def decisions_command(
    store: Store,
    conditions: dict[str, Any],
    kind: str | None,
    min_confidence: float | None,
    max_confidence: float | None,
    near: float | None,
    margin: float | None,
    alternative: float | None,
    limit: int,
    as_json: bool,
) -> None:
    """List recorded decisions across runs, newest first, with the options that were weighed.

    \b
    Example:
      snapstore decisions --kind routing --near 0.7
    """
    if near is None and (margin, alternative) != (None, None):
        raise click.UsageError("--margin and --threshold need --near")
    if near is not None and (min_confidence, max_confidence) != (None, None):
        raise click.UsageError("--near chooses the confidences itself; widen them with --margin")
    wanted, now = store.filter(**conditions), store.now()
    if near is not None:
        margin = 0.05 if margin is None else margin
        report = near_threshold(store, near, wanted, kind, margin=margin, alternative=alternative, limit=limit)
        print_json(report) if as_json else click.echo(render_near(report, now))
        return
    bounds: dict[str, Any] = {"min_confidence": min_confidence, "max_confidence": max_confidence}
    found = decisions(store, wanted, kind, limit=limit + 1, **bounds)
    if as_json:
        print_json(found[:limit])
    elif found:
        click.echo(render(found[:limit], now))
        if len(found) > limit:
            click.echo(text.dim(f"These are the newest {limit}; --limit shows more."), err=True)
    else:
        click.echo("No decision matches. An agent records one with run.decision(...).", err=True)


def render(found: Sequence[Decision], now: datetime) -> str:
    return "\n\n".join("\n".join(_lines(decision, now)) for decision in found)


def _lines(decision: Decision, now: datetime) -> list[str]:
    width = text.terminal_width()
    confidence = "" if decision.confidence is None else f" ({decision.confidence:g})"
    label = f" ({text.one_line(decision.label, 16)})" if decision.label else ""
    lines = [
        text.bold(f"{text.one_line(decision.kind, 32)}: {text.one_line(decision.choice, 60)}") + confidence,
        f"  {decision.run_id[: text.SHORT_ID]} step {decision.step}  {text.one_line(decision.name, 28)}  "
        f"{text.status(decision.status)}{label}  {text.relative(decision.at, now)}",
    ]
    lines += [f"  because {text.one_line(decision.reason, width - 10)}"] if decision.reason is not None else []
    options = decision.options[:_OPTIONS_SHOWN]
    names = [text.one_line(option.name, 32) for option in options]
    for option, name in zip(options, names, strict=True):
        line = f"  {'→' if option.chosen else ' '} {name.ljust(max(map(len, names)))}"
        if (probability := option.probability) is not None:
            line += f"  {probability:<5.3g} {'█' * round(_BAR * probability) if probability <= 1 else ''}"
        lines.append(line.rstrip())
    lines += [f"    and {len(decision.options) - len(options)} more"] if len(decision.options) > len(options) else []
    if decision.from_summary:
        return [*lines, text.dim("  from the summary; its options have expired")]
    cost = [text.plural(decision.model_calls or 0, "model call"), text.plural(decision.tool_calls or 0, "tool call")]
    if decision.input_tokens or decision.output_tokens:
        cost.append(f"{decision.input_tokens:,} tokens in, {decision.output_tokens:,} out")
    cost += [] if decision.seconds is None else [spell_duration(decision.seconds)]
    return [*lines, text.dim("  after " + ", ".join(cost))]


def render_near(report: NearThreshold, now: datetime) -> str:
    heading = f"Near {report.threshold:g}: {report.below} below, {report.above} at or above."
    if not report.decisions:
        return heading
    rows = [
        [
            f"{shift.threshold:g}",
            f"{shift.changed} would {'pass' if shift.threshold < report.threshold else 'fall short'}",
            str(shift.good),
            str(shift.bad),
        ]
        for shift in report.shifts
    ]
    counts = ["IN GOOD RUNS", "IN BAD RUNS"]
    shifts = text.table(["THRESHOLD", "DECISIONS CHANGED", *counts], rows, right=counts)
    return "\n\n".join([heading, shifts, render(report.decisions, now)])
