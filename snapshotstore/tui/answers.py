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
    changing: set[int]
    """The steps that changed something outside the agent."""
    failed: set[int]
    """The calls that failed, if only by what their result says."""


class Answer(NamedTuple):
    rows: Callable[[], Iterable[Row]]
    cited: set[int]
    focus: int | None = None
    """The step to move to."""


def study(opened: OpenedRun) -> Study:
    from snapshotstore.analysis.cues import cue_ledger
    from snapshotstore.analysis.story import actions

    opened.findings_by_step()
    runs = [opened.summary, *opened.children]
    done = actions(opened.snapshot, opened.store.config.tools) if opened.snapshot else []
    return Study(
        opened,
        [] if opened.is_file else cue_ledger(opened.store, runs),
        {action.step for action in done if action.changed},
        {action.step for action in done if action.failure},
    )


def banner(opened: OpenedRun, studied: Study | None, *, sought: bool) -> Text:
    """The one thing to know first."""
    if opened.snapshot is None:
        return Text.from_ansi(overview.expiry_notice(opened).text)
    if studied is None and not sought:
        return Text("This run is large, so its findings are sought only when you press n.", "dim")
    if studied is None:
        return Text("Looking for findings…", "dim")
    cue = next((cue for cue in studied.cues if cue.run_id == opened.summary.id), None)
    if opened.summary.status == "running":
        return Text(text.one_line(f"● following: {cue.message if cue else 'running'}", 200), "cyan")
    if cue and opened.summary.status == "interrupted":
        return Text(text.one_line(f"Its process died. It {cue.message}", 300), "yellow")
    if findings := studied.opened.findings:
        first = findings[0]
        line = Text(f"! step {first.step}: ", f"bold {SEVERITY_COLOURS[first.severity]}")
        more = f" (and {len(findings) - 1} more)" if len(findings) > 1 else ""
        return Text.assemble(line, text.one_line(first.message, 300), (more, "dim"))
    if error := opened.snapshot.error_text:
        return Text(text.one_line(error, 300), "red")
    if (run := opened.summary).forked_from:
        return Text(
            text.one_line(f"Forked from {run.forked_from[:12]} at step {run.forked_at}; d compares them."), "cyan"
        )
    changes = f"{text.plural(len(studied.changing), 'step')} changed something (✎, e); " if studied.changing else ""
    return Text(f"No findings. {changes}d compares with a good run.", "dim")


def run_rows(opened: OpenedRun, studied: Study | None, *, whole: bool = False) -> Iterator[Row]:
    yield from overview.content_rows(opened, ("input", "context", "output", "error"), full=whole)
    if studied is None:
        yield from overview.kept_rows(opened, opened.store.now())
    else:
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
    cited.update(choice.step for choice in explanation.decisions)
    cited.update(read.step for read in explanation.memory)
    cited.update(quote.step for quote in explanation.quotes)

    def rows() -> Iterator[Row]:
        _title, _, rest = render(explanation, everything=True).partition("\n\n")
        return rows_of(rest)

    return Answer(rows, cited - {explanation.step or -1})


def diff(opened: OpenedRun) -> Answer:
    from snapshotstore.analysis.diff import compare_with_success
    from snapshotstore.analysis.diff import diff as compare
    from snapshotstore.cli.diff import render

    store, run, original = opened.store, opened.snapshot or opened.summary, opened.summary.forked_from
    if (found := compare(store, run, original) if original else compare_with_success(store, run)) is None:
        return Answer(lambda: [Row("No successful run of this task is stored to compare it with.")], set())
    parted = [row.a.step for row in (found.consequential, found.first) if row and row.a]
    return Answer(lambda: rows_of(render(found)), set(parted), parted[0] if parted else None)


def tokens(opened: OpenedRun) -> Answer:
    from snapshotstore.analysis.ledger import ledger
    from snapshotstore.cli.why import render_ledger

    spent = ledger(opened.whole(), opened.store.config.tools)
    return Answer(lambda: rows_of(render_ledger(spent)), set())
