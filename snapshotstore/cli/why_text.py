"""An explanation and findings, laid out for one screen."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import click

from snapshotstore.cli import text

if TYPE_CHECKING:
    from snapshotstore.analysis.findings import Finding
    from snapshotstore.analysis.provenance.evidence import Evidence
    from snapshotstore.analysis.why.answer import Change, Choice, Explanation, Recollection, Subject

T = TypeVar("T")
_COLOURS = {"high": "red", "medium": "yellow", "low": None}
_QUOTES = {"request": "user said", "reasoning": "reasoning", "said": "model said", "proposal": "model said"}
_SCREEN = 38
_LABEL = 22


class _Page:
    """`room` says how many items of a list are shown; None is all of them."""

    def __init__(self, room: int | None) -> None:
        self.room, self.width = room, max(min(text.terminal_width(), 120), 60)
        self.lines: list[str] = []

    def add(self, label: str, body: Any, lines: int = 1, *, hang: str = "", **style: Any) -> None:
        width = self.width - len(label) - len(hang)
        limit = None if self.room is None else lines
        wrapped = textwrap.wrap(text.one_line(body), width, max_lines=limit, placeholder=" …", break_on_hyphens=False)
        for number, line in enumerate(wrapped or [""]):
            prefix = " " * len(label) + hang if number else text.dim(label) if label else ""
            self.lines.append(prefix + (click.style(line, **style) if style else line))

    def row(self, steps: Sequence[int], label: str, body: Any, lines: int = 1, **style: Any) -> None:
        where = "" if not steps else f"step {steps[-1]}" if steps[-1] else "start"
        self.add(f"  {where:<9}{text.one_line(label)} ".ljust(_LABEL), body, lines, **style)

    def heading(self, title: str, note: str = "") -> None:
        self.lines += ["", text.bold(title) + (text.dim(f" ({note})") if note else "")]

    def some(self, items: Sequence[T], extra: int = 0) -> Iterator[T]:
        shown = len(items) if self.room is None or len(items) <= self.room + extra + 1 else self.room + extra
        yield from items[:shown]
        if items[shown:]:
            self.lines.append(text.dim(f"  … {len(items) - shown} more; --all shows them"))


def render(answer: Explanation, *, everything: bool = False) -> str:
    for room in [None] if everything else [4, 3, 2, 1]:
        page = _Page(room)
        _lay_out(page, answer)
        if len(page.lines) <= _SCREEN:
            break
    return "\n".join(page.lines)


def render_findings(findings: Sequence[Finding], limit: int | None = 5) -> str:
    """Empty when there is nothing to say."""
    page = _Page(None)
    _findings(page, findings[:limit])
    if limit is not None and findings[limit:]:
        page.lines.append(text.dim(f"  … {len(findings) - limit} more; `snapstore why --all` shows them"))
    return "\n".join(page.lines[1:])


def _lay_out(page: _Page, answer: Explanation) -> None:
    label = f", labelled {text.one_line(answer.label, 30)}" if answer.label else ""
    note = f": {text.one_line(answer.note, 50)}" if answer.label and answer.note else ""
    run = f"{text.dim(answer.run_id[: text.SHORT_ID])} {text.one_line(answer.name, 40)}"
    page.lines.append(f"{run}: {text.status(answer.status)}{label}{note}")
    if answer.question is not None and answer.step is not None:
        also = f" (also {', '.join(map(str, answer.other_steps))})" if answer.other_steps else ""
        page.add("", f'Step {answer.step} fits "{answer.question}" best{also}.', 2)
    page.lines.append("")
    page.add("", answer.headline, 4, bold=True)
    _recorded(page, answer)
    if answer.changes:
        inferred = any(change.effect.inferred for change in answer.changes)
        page.heading("What it changed", "inferred from names and commands" if inferred else "")
        _changes(page, answer.changes)
    if answer.checked:
        page.add("  ", answer.checked, 2)
    if answer.failures:
        page.heading("What it left failing")
        _changes(page, answer.failures, -1)
    if answer.evidence:
        page.heading("Where the values came from", "inferred, by matching text")
        _evidence(page, answer.evidence)
    contrast = answer.contrast
    if contrast and (differences := [line for line in contrast.lines if line not in answer.headline]):
        alike = {"same input": "the same input", "similar": "a similar input"}.get(contrast.match, "another input")
        page.heading(f"A successful run, {contrast.run_id[: text.SHORT_ID]}", f"same task, {alike}")
        for line in differences[: page.room]:
            page.add("  ", line, 2, hang="  ")
    others = [finding for finding in answer.findings if finding.message not in answer.headline]
    minor = [each for each in others if page.room and each.severity == "low" and each.step != answer.step]
    _findings(page, [finding for finding in others if finding not in minor], -1)
    if minor:
        page.lines += [""] * (len(minor) == len(others))
        page.add("  " * (len(minor) < len(others)), f"{text.plural(len(minor), 'minor finding')}: see --all.", dim=True)
    page.lines += [""] * bool(answer.limits)
    for limit in answer.limits:
        page.add("", limit, 2, dim=True)


def _recorded(page: _Page, answer: Explanation) -> None:
    """In the order of the steps."""
    subject, long = answer.subject, 2 if page.room is None or page.room < 4 else 3
    few = None if page.room is None else max(page.room - 1, 1)
    decisions, memories = answer.decisions[::-1][:few], answer.memory[:few]
    entries: list[tuple[int, Callable[[], None]]] = []
    for quote in answer.quotes:
        if quote.kind not in ("reasoning", "said") or quote.text not in answer.headline:
            label, lines = _QUOTES[quote.kind] if quote.step else "input", long - (quote.kind == "request")
            entries.append((quote.step, partial(page.row, [quote.step], label, quote.text, lines)))
    entries += [(each.step, partial(_decision, page, each)) for each in decisions]
    entries += [(each.step, partial(_memory, page, each)) for each in memories]
    if subject and subject.kind not in ("decision", "memory_read"):
        entries.append((subject.step, partial(_subject, page, subject, long)))
    if entries:
        page.heading("Recorded")
    for _, write in sorted(entries, key=lambda entry: entry[0]):
        write()
    if hidden := len(answer.decisions) + len(answer.memory) - len(decisions) - len(memories):
        page.add("  ", f"… {hidden} more decisions or memories; --all shows them", dim=True)
    if answer.unused_tools:
        page.row([], "never used", ", ".join(answer.unused_tools), long - 1)


def _subject(page: _Page, subject: Subject, lines: int) -> None:
    label = {"action": "did", "model": "model said"}.get(subject.kind, subject.kind.replace("_", " "))
    page.row([subject.step], label, subject.text, lines)
    if subject.result is not None:
        page.row([], "failed" if subject.failed else "result", subject.result or "(empty)")
    if subject.effect and subject.effect.changes:
        page.row([], "effect", f"changes things ({subject.effect.basis}: {subject.effect.reason})")


def _memory(page: _Page, memory: Recollection) -> None:
    page.row([memory.step], "recalled", f"{memory.key} {memory.version or ''}: {memory.value}", 2)
    if memory.newer_run and memory.newer_value is not None:
        newer = f"{memory.newer_version}, in run {memory.newer_run[: text.SHORT_ID]}: {memory.newer_value}"
        page.row([], "newer", newer, 2, fg="yellow")


def _decision(page: _Page, decision: Choice) -> None:
    confidence = "" if decision.confidence is None else f", confidence {decision.confidence:g}"
    reason = f": {text.one_line(decision.reason, 600)}" if decision.reason else ""
    page.row(
        [decision.step], "decided", f"{decision.kind} = {text.one_line(decision.choice, 80)}{confidence}{reason}", 2
    )
    if decision.rejected:
        scored = (each.name + ("" if each.score is None else f" ({_score(each.score)})") for each in decision.rejected)
        page.row([], "rejected", ", ".join(scored))
    if decision.evidence:
        page.row([], "citing", "step " + ", ".join(map(str, decision.evidence)))
    if decision.context is not None:
        page.row([], "context", text.one_line(decision.context, 600))


def _score(score: Any) -> str:
    return f"{score:g}" if isinstance(score, float) else text.one_line(score, 40)


def _changes(page: _Page, changes: Sequence[Change], extra: int = 0) -> None:
    for change in page.some(changes, extra):
        earlier = f" (also at {', '.join(map(str, change.steps[:-1][-6:]))})" if change.steps[1:] else ""
        where = f"  {f'step {change.steps[-1]}' if change.steps else '':<9}"
        page.add(where, text.one_line(change.text, page.room and page.width - 12 - len(earlier)) + earlier)
        if change.failure:
            page.add(" " * len(where), change.failure, fg="red")


def _evidence(page: _Page, evidence: Sequence[Evidence]) -> None:
    """Values with one origin share a line, and a chain is spelt out once."""
    groups: dict[object, list[Evidence]] = {}
    for each in evidence:
        origin = (each.origin.step, each.source, each.run_id, each.visible) if each.origin else None
        groups.setdefault(
            origin or (each.shape == "identifier", each.too_short, each.new_name, each.claimed_at, each.nearest), []
        ).append(each)
    followed: set[object] = set()
    for group in page.some(list(groups.values()), 2):
        first, names = group[0], list(dict.fromkeys(_named(each) for each in group))
        shown = names if page.room is None else names[: 3 if len("".join(names[:3])) < 56 else 2]
        values = ", ".join(shown) + (f" and {len(names) - len(shown)} more" if names[len(shown) :] else "")
        style: dict[str, Any] = (
            {"fg": "red"} if not (first.origin or first.new_name) and first.shape in ("identifier", "path") else {}
        )
        page.add("  ", f"{values} ← {_origin(first, alone=len(names) == 1)}", 2, hang="  ", **style)
        links = [link for link in first.chain if (str(link.value), link.origin) not in followed]
        followed.update((str(each.value), each.origin) for each in (*links, *group))
        if page.room is not None and len(links) > page.room + 1:
            skipped = len(links) - page.room
            page.add("      ", f"… through {skipped} more results …", dim=True)
            links = links[skipped:]
        for link in links:
            page.add("      fetched with ", f"{_named(link)} ← {_origin(link, alone=True)}")


def _named(evidence: Evidence) -> str:
    value, key = text.one_line(evidence.value, 70), evidence.argument.rpartition(".")[2]
    if evidence.shape == "quotation":
        return f'"{value}"'
    return value if evidence.in_text else f"{key}={value}"


def _origin(evidence: Evidence, *, alone: bool) -> str:
    from snapshotstore.analysis.why.headline import spell_origin

    if evidence.new_name:
        return "a new name, for a file that this call writes"
    if evidence.too_short:
        return "too short to trace"
    if evidence.origin is None:
        claimed = f", except the model's own words at step {evidence.claimed_at}" if evidence.claimed_at else ""
        return "nowhere earlier" + claimed + (f"; the record has {evidence.nearest}" if evidence.nearest else "")
    said = spell_origin(evidence)
    if evidence.visible is False:
        said += ", not in the model's context by then"
    if not alone:
        return said
    if evidence.match == "partial":
        said += ", in part"
    if evidence.excerpt and evidence.source_kind not in ("written", "tools"):
        return f'{said}: "{evidence.excerpt}"'
    field = (
        evidence.origin.path.partition("].")[2] if evidence.origin.path.startswith("messages") else evidence.origin.path
    )
    return said + (f" ({field})" if "." in field or "[" in field else "")


def _findings(page: _Page, findings: Sequence[Finding], extra: int = 0) -> None:
    if findings:
        page.heading("Findings", "inferred, by rule")
    for finding in page.some(findings, extra):
        kind = finding.kind.replace("_", " ")
        style: dict[str, Any] = {"fg": colour} if (colour := _COLOURS[finding.severity]) else {}
        page.add(f"  {f'step {finding.step}':<9}{finding.severity:<7}", f"{kind}: {finding.message}", 2, **style)
