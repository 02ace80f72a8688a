"""A session's view as text, for `snapstore show --session` and the terminal debugger."""

from collections.abc import Sequence
from datetime import datetime

from snapshotstore.analysis.sessions import Cue, SessionView, depths
from snapshotstore.cli import text
from snapshotstore.records.times import spell_duration

_DEEPEST_INDENT = 8


def render(view: SessionView, now: datetime) -> str:
    totals = view.totals
    counts = [text.plural(totals.runs, "run")]
    counts += [f"{count} {what}" for what, count in (("active", totals.active), ("failed", totals.failed)) if count]
    counts += [text.plural(totals.model_calls, "model call"), text.plural(totals.tool_calls, "tool call")]
    if totals.input_tokens or totals.output_tokens:
        counts.append(f"{totals.input_tokens:,} tokens in, {totals.output_tokens:,} out")
    rows = [
        [
            run.id[: text.SHORT_ID],
            ("  " * min(depth - 1, _DEEPEST_INDENT) + "↳ " if depth else "") + text.one_line(run.name, 28),
            text.status(run.status) + (f" ({text.one_line(run.label, 16)})" if run.label else ""),
            text.relative(run.started, now),
            "-" if run.duration is None else spell_duration(run.duration),
            f"{run.steps:,}",
        ]
        for run, depth in zip(view.runs, depths(view.runs), strict=True)
    ]
    runs = text.table(["ID", "NAME", "STATUS", "STARTED", "TOOK", "STEPS"], rows, right=["TOOK", "STEPS"])
    heading = f"{text.bold('Session ' + text.one_line(view.session))}\n{', '.join(counts)}"
    return "\n\n".join([heading, runs, render_cues(view.cues, now)])


def render_cues(cues: Sequence[Cue], now: datetime) -> str:
    if not cues:
        return "No run is open or failed."
    lines = [text.bold("Cues")]
    for cue in cues:
        age = f" ({text.relative(cue.since, now)})" if cue.since else ""
        lines.append(f"{cue.run_id[: text.SHORT_ID]}  {text.one_line(cue.name, 28)}: {text.one_line(cue.message)}{age}")
        if cue.proof:
            inferred = " (inferred)" if cue.inferred else ""
            lines.append(text.dim(f"  next: {cue.actor}{inferred}; shown when: {cue.proof}"))
        else:
            lines += [f"  $ {command}" for command in cue.commands]
    return "\n".join(lines)
