"""Recorded text in a terminal: shown, never obeyed."""

import json
import re
import shutil
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from datetime import datetime
from typing import Any

import click

from snapshotstore.records.summary import Summary
from snapshotstore.records.times import spell_duration, spell_moment

# Control characters, lone surrogates, and the marks that reorder or break a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_STYLE = re.compile(r"\x1b\[[0-9;]*m")
STATUS_COLOURS = {"success": "green", "running": "cyan", "failure": "red", "error": "red"}
SHORT_ID = 12


def safe(text: str) -> str:
    """Every piece of recorded text passes through here before it is styled or printed."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def as_text(value: Any, *, indent: int | None = None) -> str:
    """A value of `Snapshot.plain`: text as it is, and anything else as JSON."""
    return safe(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent, default=str))


def one_line(value: Any, width: int | None = None) -> str:
    if width and isinstance(value, str):
        value = value[: 20 * width]
    text = " ".join(as_text(value).split())
    return text if width is None or len(text) <= width else text[: width - 1] + "…"


pane_width: ContextVar[int | None] = ContextVar("pane_width", default=None)
"""Set by the debugger, while it renders for a part of the screen."""


def terminal_width() -> int:
    return pane_width.get() or (shutil.get_terminal_size().columns if sys.stdout.isatty() else 120)


def dim(text: str) -> str:
    return click.style(text, dim=True)


def bold(text: str) -> str:
    return click.style(text, bold=True)


def status(name: str) -> str:
    return click.style(safe(name), fg=STATUS_COLOURS.get(name, "yellow"))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size(count: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if count < 999.5 or unit == "GB":
            break
        count /= 1000
    return f"{count:.{0 if unit == 'B' else 1}f} {unit}"


def relative(moment: datetime, now: datetime) -> str:
    seconds = (moment - now).total_seconds()
    span = spell_duration(abs(seconds)) if abs(seconds) >= 60 else f"{abs(seconds):.0f}s"
    return f"in {span}" if seconds > 0 else f"{span} ago"


def short_fate(run: Summary, now: datetime) -> str:
    """What happens to the run next, for a table."""
    if run.held:
        return "held" if run.tier == "full" else "summary, held"
    if run.status == "running":
        return f"downgrade {spell_duration((run.deadlines.full - run.started).total_seconds())} after it ends"
    if run.tier == "full":
        return f"downgrade {relative(run.deadlines.full, now)}"
    return f"summary, deleted {relative(run.deadlines.summary, now)}"


def fate(run: Summary, now: datetime) -> list[str]:
    """When each part of the run goes, or went."""
    if run.status == "running":
        return ["open runs do not expire; its deadlines count from its end"]
    parts = [("snapshot", run.deadlines.full, run.tier == "full")]
    if run.decision_count:
        parts.append(("decision log", run.deadlines.decisions, run.tier in ("full", "decisions")))
    parts.append(("summary", run.deadlines.summary, run.tier != "gone"))
    lines = []
    if run.hold:
        reason = f": {one_line(run.hold.reason)}" if run.hold.reason else ""
        lines.append(f"held since {spell_moment(run.hold.at)}{reason}")
    for part, deadline, kept in parts:
        coming = "otherwise due" if run.hold else "to be downgraded" if part == "snapshot" else "to be deleted"
        lines.append(f"{part} {coming if kept else 'expired'} {spell_moment(deadline)} ({relative(deadline, now)})")
    return lines


def table(headings: Sequence[str], rows: Sequence[Sequence[str]], *, right: Sequence[str] = ()) -> str:
    """Cells must be safe already, and may be styled. `right` names the headings of columns of numbers."""
    from rich.cells import cell_len

    lines = [[dim(heading) for heading in headings], *rows]
    lengths = [[cell_len(_STYLE.sub("", cell)) for cell in line] for line in lines]
    widths = [max(column) for column in zip(*lengths, strict=True)]

    def padded(cell: str, gap: int, heading: str) -> str:
        return " " * gap + cell if heading in right else cell + " " * gap

    return "\n".join(
        "  ".join(
            padded(cell, width - length, heading)
            for cell, length, width, heading in zip(line, sizes, widths, headings, strict=True)
        ).rstrip()
        for line, sizes in zip(lines, lengths, strict=True)
    )
