"""Labelled rows of text, which a pipe gets whole, and a terminal or the debugger folded to its width."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from snapshotstore.cli.text import safe, terminal_width

if TYPE_CHECKING:
    from rich.text import Text

LABEL_WIDTH = 12
_SHORT_VALUE = 70
_FOLD_AT_ONCE = 4000
_BATCH_CHARACTERS = 2**14


class Row(NamedTuple):
    """One line. Both parts have passed through `safe` already, and may be styled."""

    text: str = ""
    lead: str = ""
    """Stands before the text, which folds under itself."""


def label(name: str, colour: str | None = None, indent: int = 2) -> str:
    padded = name.ljust(LABEL_WIDTH - 1) + " "
    return " " * indent + (click.style(padded, fg=colour) if colour else click.style(padded, dim=True))


def heading(title: str, note: str = "") -> Iterator[Row]:
    yield Row()
    yield Row(click.style(title, bold=True, fg="cyan") + (click.style(f"  {note}", dim=True) if note else ""))


def lines_of(text: str) -> Iterator[str]:
    """Recorded text, made safe a line at a time, so that a reader who stops early pays for no more."""
    start = 0
    while (end := text.find("\n", start)) >= 0:
        yield safe(text[start:end].removesuffix("\r"))
        start = end + 1
    if start < len(text) or not text:
        yield safe(text[start:])


def value_lines(value: Any) -> Iterator[str]:
    """A value in full. A dict has a line for each key, so that a command or a patch in it reads as it was written."""
    if isinstance(value, str):
        yield from lines_of(value or '""')
    elif isinstance(value, dict) and value:
        for key, item in value.items():
            name = safe(key).replace("\n", "\\n")
            prose = isinstance(item, str) and item.strip() and (" " in item or "\n" in item)
            lines = lines_of(item) if prose else _json_lines(item)
            first, second = next(lines), next(lines, None)
            if second is None:
                yield f"{name}: {first}"
            else:
                yield from (f"{name}:", f"  {first}", f"  {second}")
                yield from (f"  {line}" for line in lines)
    else:
        yield from _json_lines(value)


def _json_lines(value: Any) -> Iterator[str]:
    text = json.dumps(value, ensure_ascii=False, default=str)
    if len(text) > _SHORT_VALUE and isinstance(value, dict | list):
        text = json.dumps(value, ensure_ascii=False, default=str, indent=2)
    return lines_of(text)


def under(lead: str, lines: Iterable[str]) -> Iterator[Row]:
    """The first line beside `lead`, and the others below it."""
    gap = " " * len(click.unstyle(lead))
    for line in lines:
        yield Row(line, lead)
        lead = gap


def rows_of(rendered: str) -> Iterator[Row]:
    """What another command has rendered, with its indentation kept when it folds."""
    for line in rendered.split("\n"):
        unstyled = click.unstyle(line)
        indent = " " * (len(unstyled) - len(unstyled.lstrip(" ")))
        yield Row(line.replace(indent, "", 1), indent)


def folded(rows: Iterable[Row], width: int) -> Iterator[Text]:
    from rich.console import Console
    from rich.text import Text

    console = Console(width=width)
    for row in rows:
        lead = Text.from_ansi(row.lead)
        if lead.cell_len > width // 2:
            lead.rstrip()
            if lead:
                yield lead
            lead = Text("  ")
        room, gap = max(width - lead.cell_len, 1), Text(" " * lead.cell_len)
        if "\x1b" in row.text:
            pieces: Iterable[Text] = [Text.from_ansi(row.text)]
        else:
            starts = range(0, len(row.text) or 1, _FOLD_AT_ONCE)
            pieces = (Text(row.text[start : start + _FOLD_AT_ONCE]) for start in starts)
        for piece in pieces:
            piece.expand_tabs(4)
            for line in [piece] if piece.cell_len <= room else piece.wrap(console, room):
                yield Text.assemble(lead, line)
                lead = gap


def print_rows(rows: Iterable[Row]) -> None:
    """Prints them as they come."""
    if sys.stdout.isatty():
        from rich.console import Console

        console = Console()
        for line in folded(rows, terminal_width()):
            line.rstrip()
            console.print(line, soft_wrap=True)
        return
    batch, size = [], 0
    for row in rows:
        batch.append(row.lead + row.text if row.text else row.lead.rstrip())
        if (size := size + len(batch[-1])) > _BATCH_CHARACTERS:
            click.echo("\n".join(batch))
            batch, size = [], 0
    if batch:
        click.echo("\n".join(batch))
