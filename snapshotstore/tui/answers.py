"""Asks the questions that the commands ask, and keeps their answers as rows for a pane."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from rich.text import Text

from snapshotstore.cli import overview, text
from snapshotstore.cli.rows import Row, rows_of
from snapshotstore.replay.opened import OpenedRun
from snapshotstore.tui.drawing import SEVERITY_COLOURS

if TYPE_CHECKING:
    from snapshotstore.analysis.cues import Cue


class Study(NamedTuple):
    """A run whose findings and children have been fetched."""

    opened: OpenedRun
    cues: list[Cue]


class Answer(NamedTuple):
    rows: Callable[[], Iterable[Row]]
    cited: set[int]


def study(opened: OpenedRun) -> Study:
    from snapshotstore.analysis.cues import cue_ledger

    opened.findings_by_step()
    runs = [opened.summary, *opened.children]
    return Study(opened, [] if opened.is_file else cue_ledger(opened.store, runs))


def banner(opened: OpenedRun, studied: Study | None) -> Text:
    """The one thing to know first."""
    if opened.snapshot is None:
        return Text.from_ansi(overview.expiry_notice(opened).text)
    if studied is None:
        return Text("Looking for findings…", "dim")
    if opened.summary.status == "running":
        waits = [cue.message for cue in studied.cues if cue.run_id == opened.summary.id]
        return Text(text.one_line(f"● following: {waits[0] if waits else 'running'}", 200), "cyan")
    if findings := studied.opened.findings:
        first = findings[0]
        line = Text(f"! step {first.step}: ", f"bold {SEVERITY_COLOURS[first.severity]}")
        more = f" (and {len(findings) - 1} more)" if len(findings) > 1 else ""
        return Text.assemble(line, text.one_line(first.message, 300), (more, "dim"))
    if error := opened.snapshot.error_text:
        return Text(text.one_line(error, 300), "red")
    return Text("No findings. w shows the evidence behind a step.", "dim")


def run_rows(opened: OpenedRun, studied: Study | None, *, whole: bool = False) -> Iterator[Row]:
    yield from overview.content_rows(opened, ("input", "context", "output", "error"), full=whole)
    if studied:
        yield from overview.summary_rows(studied.opened, opened.store.now())
        yield from overview.findings_rows(studied.opened)
        if studied.cues:
            yield Row()
            yield from cue_rows(opened, studied)


def cue_rows(opened: OpenedRun, studied: Study | None) -> Iterable[Row]:
    from snapshotstore.cli.sessions import render_cues

    return rows_of(render_cues(studied.cues, opened.store.now()) if studied else "")


def why(opened: OpenedRun, number: int) -> Answer:
    """For the run as a whole, its final answer is explained."""
    from snapshotstore.analysis.why import why
    from snapshotstore.cli.why import render

    explanation = why(opened.store, opened.snapshot or opened.reference, step=number or None)
    links = [link for item in explanation.evidence for link in (item, *item.chain)]
    cited = {link.origin.step for link in links if link.origin and link.run_id is None}
    cited.update(part.step for part in (*explanation.decisions, *explanation.quotes))
    return Answer(lambda: rows_of(render(explanation, everything=True)), cited - {explanation.step or -1})


def tokens(opened: OpenedRun) -> Answer:
    from snapshotstore.analysis.ledger import ledger
    from snapshotstore.cli.why import render_ledger

    spent = ledger(opened.whole())
    return Answer(lambda: rows_of(render_ledger(spent)), set())
