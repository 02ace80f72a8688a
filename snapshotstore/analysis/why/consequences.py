"""What a run changed, what it left failing, and what a good run did instead."""

import re
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from snapshotstore.analysis.actions import Action, clip
from snapshotstore.analysis.diff import Call, Row, compare_with_success
from snapshotstore.analysis.diff.moves import spelled
from snapshotstore.analysis.provenance.values import arguments_of
from snapshotstore.analysis.story import Story
from snapshotstore.analysis.verdicts import verdict
from snapshotstore.analysis.why.answer import Change, Contrast
from snapshotstore.errors import DamagedSnapshot
from snapshotstore.records.snapshot import Snapshot
from snapshotstore.records.summary import Summary

if TYPE_CHECKING:
    from snapshotstore.store import Store

_LOOKS_ONLY = re.compile(r"ls|cat|e?grep|rg|find|head|tail|sed|nl|cd|which|git|rm|echo|wc|mv|cp|mkdir|pwd|tree")


def changes(story: Story) -> list[Change]:
    """Edits of one file count as one change, and a file that the run made and removed again as none.

    Files that the run had looked at come first, since they were there before it. Commands come last.
    """
    found: dict[str | Action, Change] = {}
    looked_at: set[str] = set()
    for action in story.actions:
        script = action.script
        if not action.changed:
            values = () if action.failure else arguments_of(action, incidental=False)
            looked_at.update(str(value.value).removeprefix("./") for value in values)
            continue
        for path in dict.fromkeys(action.paths):
            verb = "edited" if path in looked_at or not action.makes(path) else "wrote"
            found.setdefault(path, Change([], f"{verb} {clip(path, 100)}", action.effect)).steps.append(action.step)
        gone = [path.removeprefix("./").rstrip("/") for path in (*script.removes, *script.restores)] if script else []
        others = [path for path in gone if not _forget(found, path)]
        if others or not (gone or action.paths):
            found[action] = Change([action.step], action.spelled(200), action.effect)

    def place(key: str | Action) -> int:
        return (3 if key.command else 0) if isinstance(key, Action) else 1 + found[key].text.startswith("wrote")

    return [found[key] for key in sorted(found, key=place)]


def _forget(found: dict[str | Action, Change], path: str) -> bool:
    named = [path] if path in found else []
    if "*" in path or "." not in path.rpartition("/")[2]:
        files = (key for key in found if isinstance(key, str))
        named = [key for key in files if key.startswith(path + "/") or fnmatchcase(key, path)]
    for key in named:
        del found[key]
    return bool(named)


def main_change(made: list[Change]) -> Change | None:
    """The last call of a tool, or else the file that was worked on most."""
    files = [change for change in made if change.text.startswith(("edited ", "wrote "))]
    if files and files[0] is made[0]:
        return max(files, key=lambda change: (change.text.startswith("edited "), len(change.steps)))
    return max(made[: made.index(files[0])] if files else made, key=lambda change: change.steps, default=None)


def checked(story: Story, made: list[Change]) -> str | None:
    edits = [change.steps[-1] for change in made if change.text.startswith("edited ")]
    if not edits or not any(action.command for action in story.actions):
        return None
    for action in reversed(story.actions):
        if action.step >= max(edits) and action.answered and _programs(action) and not action.paths:
            outcome = f"it failed ({action.failure})" if action.failure else "it reported no failure"
            return f"Last run after the edits: `{action.spelled(60)}` at step {action.step}; {outcome}."
    return f"No program was run after the last edit, at step {max(edits)}."


def _programs(action: Action) -> list[list[str]]:
    return [words for words in action.script.commands if not _LOOKS_ONLY.fullmatch(words[0])] if action.script else []


def failures(story: Story) -> list[Change]:
    """The latest first."""
    standing: dict[object, list[Action]] = {}
    for action in story.actions:
        programs = _programs(action)
        if action.answered and (programs or not action.script):
            # The same test counts as the same, whatever was written just before it.
            key = tuple(word for word in programs[-1] if not word.startswith("-")) if programs else action.name
            earlier = standing.pop(key, [])
            if action.failure:
                standing[key] = [*earlier, action]
    last_third = story.actions[2 * len(story.actions) // 3].step if story.actions else 0
    found = []
    for tries in reversed(standing.values()):
        last = tries[-1]
        text = clip(" ".join(_programs(last)[-1]), 200) if last.script else last.spelled(200)
        late = last.step >= last_third or (last.effect.changes and not last.script)
        found.append(Change([each.step for each in tries], text, last.effect, last.failure, late))
    return found


def contrast(store: "Store", run: Snapshot | Summary, step: int | None) -> Contrast | None:
    """Differences at `step` come first, then those with consequences, then those in memory and decisions."""
    try:
        diff = compare_with_success(store, run)
    except DamagedSnapshot:  # Another run's damage must not cost this one its answer.
        return None
    if diff is None or diff.match is None:
        return None
    rows = [row for row in diff.rows if row.relation not in ("same", "moved")]
    went_wrong = verdict(diff.a) == "bad"
    if diff.match == "same name":
        # Another input is expected to lead to other calls and choices, but not to another version of a memory.
        recalled = [row for row in rows if row.a and row.b and row.a.kind == "memory_read"]
        if went_wrong and not recalled:
            return Contrast(diff.b.id, diff.match, None, [_other_tools(diff.a, diff.b)], False)
        rows = recalled

    def rank(row: Row) -> int:
        call = row.a or row.b
        if row.a and row.a.step == step:
            return 0
        return 1 if row.consequential else 2 if call and call.kind != "tool" else 3

    rows.sort(key=rank)
    rows = [row for row in rows if rank(row) < 3] or rows[:1]
    lines = [_sentence(row) for row in rows[:3]]
    if not lines and diff.match != "same name":
        lines = ["made the same calls" + (", and gave another answer" if diff.answer else "")]
    telling = bool(rows) and rank(rows[0]) < 3
    if not lines or not (telling or went_wrong):
        return None
    first = rows[0].a.step if rows and rows[0].a else None
    return Contrast(diff.b.id, diff.match, first, lines, telling)


def _other_tools(own: Summary, good: Summary) -> str:
    extra, lacking = (
        clip(", ".join(sorted(a.tools.keys() - b.tools.keys())), 100) for a, b in ((good, own), (own, good))
    )
    parts = [f"also called {extra}"] * bool(extra) + [f"did not call {lacking}"] * bool(lacking)
    return ", and ".join(parts) or "called the same tools"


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
    more = f" and {len(counted) - 2} more" if counted[2:] else ""
    if good.kind == "memory_read":
        own_version, version = (_value(each) for each in (counted[0].a, counted[0].b))
        what = "version" if counted[0].path.endswith("version") else "the value"
        return (
            f"read {clip(good.name, 50)} with {what} {version} {theirs}, where step {own.step} here had {own_version}"
        )
    verb = {"tool": "called", "decision": "decided", "memory_write": "wrote"}[good.kind]
    link = "and got" if row.relation == "result" else "with"
    return f"{verb} {clip(good.name, 50)} {link} {fields}{more}: its step {good.step}, step {own.step} here"


def _call(call: Call | None) -> str:
    return spelled(call, 70) if call else ""


def _value(value: object) -> str:
    return "absent" if value is None else clip(value, 32)
