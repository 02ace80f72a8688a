"""What a run changed, what it left failing, and what a good run did instead."""

import re
from typing import TYPE_CHECKING

from snapshotstore.analysis.actions import Action, clip
from snapshotstore.analysis.diff import Call, Row, compare_with_success
from snapshotstore.analysis.diff.moves import spelled
from snapshotstore.analysis.story import Story
from snapshotstore.analysis.why.answer import Change, Contrast
from snapshotstore.records.snapshot import Snapshot
from snapshotstore.records.summary import Summary

if TYPE_CHECKING:
    from snapshotstore.store import Store

_LOOKS_ONLY = re.compile(r"ls|cat|e?grep|rg|find|head|tail|sed|nl|cd|which|git|rm|echo|wc")


def changes(story: Story) -> list[Change]:
    """Edits of one file count as one change. A file that the run made and removed again counts as none."""
    found: dict[object, Change] = {}
    for action in story.actions:
        if not action.changed:
            continue
        script = action.script
        gone = [path.removeprefix("./") for path in (*script.removes, *script.restores)] if script else []
        for path in dict.fromkeys(action.paths):
            found.setdefault(path, Change([], f"wrote {clip(path, 100)}", action.effect)).steps.append(action.step)
        kept = [path for path in gone if found.pop(path, None) is None]
        if kept or not (gone or action.paths):
            found[action] = Change([action.step], action.spelled(200), action.effect)
    return list(found.values())


def failures(story: Story) -> list[Change]:
    """The latest first."""
    standing: dict[object, list[Action]] = {}
    for action in story.actions:
        programs = (
            [words for words in action.script.commands if not _LOOKS_ONLY.fullmatch(words[0])]
            if action.script
            else None
        )
        if not action.answered or programs == []:
            continue
        # The same test counts as the same, whatever was written just before it.
        key = action.name if programs is None else tuple(word for word in programs[-1] if not word.startswith("-"))
        earlier = standing.pop(key, [])
        if action.failure:
            standing[key] = [*earlier, action]
    return [
        Change([each.step for each in tries], _last_command(tries[-1]), tries[-1].effect, tries[-1].failure)
        for tries in reversed(standing.values())
    ]


def _last_command(action: Action) -> str:
    script = action.script
    return clip(" ".join(script.commands[-1]), 200) if script and script.bodies else action.spelled(200)


def contrast(store: "Store", run: Snapshot | Summary, step: int | None) -> Contrast | None:
    """Differences at `step` come first, then those with consequences, then those in memory and decisions."""
    diff = compare_with_success(store, run)
    if diff is None or diff.match is None:
        return None
    rows = [row for row in diff.rows if row.relation not in ("same", "moved")]
    if diff.match == "same name":
        # Another input is expected to lead to other calls and choices, but not to another version of a memory.
        rows = [row for row in rows if row.a and row.b and row.a.kind == "memory_read"]

    def rank(row: Row) -> int:
        call = row.a or row.b
        if row.a and row.a.step == step:
            return 0
        return 1 if row.consequential else 2 if call and call.kind != "tool" else 3

    rows.sort(key=rank)
    rows = [row for row in rows if rank(row) < 3] or rows[:1]
    lines = [_sentence(row) for row in rows[:3]]
    if not lines and diff.match != "same name" and not diff.same:
        lines = ["made the same calls" + (", and gave another answer" if diff.answer else "")]
    if not lines:
        return None
    first = rows[0].a.step if rows and rows[0].a else None
    return Contrast(diff.b.id, diff.match, first, lines, bool(rows) and rank(rows[0]) < 3)


def _sentence(row: Row) -> str:
    """With the good run as its subject."""
    own, good = row.a, row.b
    if good is None:
        return f"did not do {_call(own)} (step {own.step if own else 0} here)"
    theirs = f"at its step {good.step}"
    if own is None:
        return f"also did {_call(good)} {theirs}"
    counted = [change for change in row.fields if not change.ignored]
    if own.failed != good.failed and row.relation == "result":
        return f"{'failed' if good.failed else 'succeeded'} with {good.name} {theirs}, unlike step {own.step} here"
    if row.relation == "replaced" or not counted or counted[0].path == "arguments.command":
        return f"did {_call(good)} {theirs}, where step {own.step} here did {_call(own)}"
    fields = ", ".join(
        f"{clip(change.path.partition('.')[2] or change.path, 40)} {_value(change.b)} (here {_value(change.a)})"
        for change in counted[:2]
    )
    verb = {"tool": "called", "decision": "decided", "memory_read": "read", "memory_write": "wrote"}[good.kind]
    more = f" and {len(counted) - 2} more" if counted[2:] else ""
    link = "and got" if row.relation == "result" else "with"
    return f"{verb} {clip(good.name, 50)} {link} {fields}{more}: its step {good.step}, step {own.step} here"


def _call(call: Call | None) -> str:
    return spelled(call, 70) if call else ""


def _value(value: object) -> str:
    return "absent" if value is None else clip(value, 32)
