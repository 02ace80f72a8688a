"""One step, or one run, as a row of a list."""

from datetime import datetime

from rich.text import Text

from snapshotstore.cli import text
from snapshotstore.cli.steps import KIND_COLOURS, OPEN_STATES, kind_name
from snapshotstore.records.summary import Summary
from snapshotstore.records.times import spell_duration
from snapshotstore.replay.timeline import StepLine

SEVERITY_COLOURS = {"high": "red", "medium": "yellow", "low": "dim"}
_WATERFALL = 12
_WATERFALL_FROM = 84
_DEEPEST_INDENT = 6


def fit(cell: Text | str, width: int, style: str = "") -> Text:
    fitted = Text(cell, style) if isinstance(cell, str) else cell
    fitted.truncate(max(width, 1), overflow="ellipsis", pad=True)
    return fitted


def short_count(count: int) -> str:
    if count < 1000:
        return str(count)
    scaled, unit = (count / 1e3, "k") if count < 999_500 else (count / 1e6, "M")
    return f"{scaled:.{1 if scaled < 9.95 else 0}f}{unit}"


def step_row(line: StepLine, run: Summary, mark: Text, width: int, *, changed: bool, failed: bool) -> Text:
    failed = failed or line.state == "error"
    colour = "red" if failed else KIND_COLOURS.get(line.kind, "")
    kind = kind_name(line.kind) + (" ✗" if failed else " ✎" if changed else "")
    number = str(line.number).rjust(len(str(run.steps)))
    left = Text.assemble(mark, (number, "dim"), " ", (kind.ljust(8) + " ", f"bold {colour}" if changed else colour))
    right = Text()
    if run.input_tokens:
        right.append(f"{short_count(line.tokens.input) if line.tokens else '':>6}", "dim")
    if run.latencies_ms or run.tool_seconds:
        right.append(f"{'' if line.duration is None else spell_duration(line.duration):>6}", "dim")
        if width >= _WATERFALL_FROM and run.duration:
            right += Text(" ") + Text(_waterfall(line, run.duration), colour)
    room = width - left.cell_len - right.cell_len
    return Text.assemble(left, fit(_words(line, room), room), right)


def _words(line: StepLine, room: int) -> Text:
    words = Text()
    if line.within:
        words.append("└ ", "dim")
    if line.kind != "model":
        words.append(text.safe(line.title) + " ")
        words.append("⇒ " if line.outcome else "", "dim")
    elif line.prompt:
        words.append(f"“{text.one_line(line.prompt, max(room * 2 // 5, 8))}” ", "green")
    if line.state in OPEN_STATES:
        words.append(OPEN_STATES[line.state], "yellow")
    else:
        words.append(text.safe(line.outcome), "red" if line.state == "error" else "" if line.kind == "model" else "dim")
    return words


def _waterfall(line: StepLine, whole: float) -> str:
    if line.offset is None:
        return " " * _WATERFALL
    start = min(int(line.offset / whole * _WATERFALL), _WATERFALL - 1)
    length = round((line.duration or 0) / whole * _WATERFALL)
    return (" " * start + ("━" * length or "╸"))[:_WATERFALL].ljust(_WATERFALL)


def _run_cells(cells: list[Text | str], width: int) -> Text:
    """The id, name, status, start, steps, tokens and fate. The last two need a wide window."""
    widths = [12, 0, 16, 9, 6] + [7, 26] * (width >= 100)
    widths[1] = min(width - sum(widths) - len(widths), 48)
    return Text(" ") + Text(" ").join(fit(cell, size) for cell, size in zip(cells, widths, strict=False))


def run_headings(width: int) -> Text:
    row = _run_cells(["ID", "NAME", "STATUS", "STARTED", "STEPS", "TOKENS", "KEPT"], width)
    row.stylize("dim")
    return row


def run_row(run: Summary, depth: int, now: datetime, width: int) -> Text:
    indent = "  " * min(depth - 1, _DEEPEST_INDENT) + "↳ " if depth else ""
    name = Text(indent + text.one_line(run.name, 48))
    name.append("".join(f" {text.one_line(f'{key}={value}', 24)}" for key, value in run.tags.items()), "dim")
    status = Text.from_ansi(text.status(run.status))
    if run.label or run.tier != "full":
        status.append(f" {text.one_line(run.label or 'expired', 16)}", "yellow")
    tokens = run.input_tokens + run.output_tokens
    cells: list[Text | str] = [Text(text.safe(run.id[: text.SHORT_ID]), "dim"), name, status]
    cells += [text.relative(run.started, now), f"{run.steps:>5,}", f"{short_count(tokens) if tokens else '-':>6}"]
    return _run_cells([*cells, Text(text.short_fate(run, now), "dim")], width)
