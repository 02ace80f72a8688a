"""Work that went round in circles: repeated calls, stalls, and edits that were undone."""

import re
from collections.abc import Iterator
from itertools import groupby, permutations

from snapshotstore.analysis.actions import Action, clip
from snapshotstore.analysis.findings.finding import Finding, Severity, spell_steps
from snapshotstore.analysis.progress import progress
from snapshotstore.analysis.story import Story
from snapshotstore.analysis.token_sizes import Sizes

_TIMINGS = re.compile(r"\d+\.\d+ ?m?s\b|\d\d:\d\d:\d\d(?:\.\d+)?|0x[0-9a-f]{6,}")
_STALL_ACTIONS = 6
_STALL_NEW_SHARE = 0.15
_LONG_STANDSTILL = 25
_MANY_EDITS = 6


def loops(story: Story) -> list[tuple[Finding, list[Action]]]:
    """Calls that were made before, with the same result, and with nothing changed in between. The longest first."""
    seen: dict[bytes, tuple[Action, int]] = {}
    first_of: dict[Action, Action] = {}
    changes = 0
    for action in story.actions:
        earlier, changes_then = seen.get(signature := action.signature, (None, 0))
        if earlier and action.answered and changes_then == changes and _same_result(earlier, action):
            first_of[action] = earlier
        elif action.answered:
            changes += action.changed
            seen[signature] = action, changes
    repeats: dict[Action, list[Action]] = {}
    found: list[tuple[Finding, list[Action]]] = []
    for repeated, group in groupby(story.actions, first_of.__contains__):
        stretch = list(group)
        cycle = list(dict.fromkeys(first_of[action] for action in stretch)) if repeated else []
        if len(cycle) > 1 and len(stretch) > 2:
            calls = " → ".join(action.spelled(36) for action in cycle[:3]) + " → …" * (len(cycle) > 3)
            message = f"steps {stretch[0].step} to {stretch[-1].step} repeat earlier calls with no new result: {calls}"
            steps = tuple(action.step for action in cycle + stretch[1:])
            found.append((Finding("loop", stretch[0].step, message, _by_count(len(stretch) - 1), steps), stretch))
        elif repeated:
            for action in stretch:
                repeats.setdefault(first_of[action], []).append(action)
    for first, again in repeats.items():
        numbers = [first.step, *(action.step for action in again)]
        outcome = f"the same failure ({clip(first.failure, 80)})" if first.failure else "the same result"
        message = f"{first.spelled(60)} was called {len(numbers)} times with {outcome}, at {spell_steps(numbers)}"
        twice_done = first.changed and not first.command
        severity = _by_count(len(again) + bool(twice_done or (first.failure and not first.command)))
        found.append((Finding("loop", numbers[1], message, severity, (first.step, *numbers[2:])), again))
    return sorted(found, key=lambda pair: -len(pair[1]))


def _same_result(one: Action, other: Action) -> bool:
    return one.text == other.text or _TIMINGS.sub("", one.text) == _TIMINGS.sub("", other.text)


def _by_count(repeats: int) -> Severity:
    return "high" if repeats >= 4 else "medium" if repeats >= 2 else "low"


def stalls(story: Story) -> Iterator[Finding]:
    """Model calls that go on while nothing changes, and either little is learnt or it lasts very long."""
    if len(story.actions) < _STALL_ACTIONS or not story.turns:
        return
    pairs = list(zip(story.actions, progress(story.actions), strict=True))
    still = [(pair, not pair[0].changed) for pair in pairs]
    idle = [
        (pair, not pair[0].changed and pair[1].new_lines <= max(1, _STALL_NEW_SHARE * pair[1].lines)) for pair in pairs
    ]
    worked = any(action.changed or action.files is not None for action in story.actions)
    reported: set[int] = set()
    sizes = Sizes(story)
    for marked, fewest in ((idle, _STALL_ACTIONS), (still if worked else [], _LONG_STANDSTILL)):
        for standing, group in groupby(marked, lambda entry: entry[1]):
            stretch = [pair for pair, _ in group]
            calls = sorted({action.asked_at for action, _ in stretch if action.asked_at})
            if not standing or len(calls) < fewest or reported.intersection(calls):
                continue
            reported.update(calls)
            turns = [story.turns[number] for number in calls]
            about = "" if all(turn.step.tokens for turn in turns) else "about "
            spent = sum((turn.step.tokens or sizes.estimate(turn)).input for turn in turns)
            first, last = stretch[0][0], stretch[-1][0]
            observed = all(action.files is not None for action, _ in stretch)
            message = (
                f"steps {first.step} to {last.step} sent {about}{spent:,} tokens in {len(calls)} model calls, while "
                + ("the workspace did not change" if observed else "no call appears to have changed anything")
                + (" and the results held almost nothing new" if marked is idle else "")
            )
            yield Finding("stalled", first.step, message, "medium" if marked is idle else "low", (last.step,))


def churn(story: Story) -> Iterator[Finding]:
    edits: dict[str, list[Action]] = {}
    undoes: dict[object, Action] = {}
    latest: dict[object, list[Action]] = {}
    for action in story.actions:
        if not action.changed:
            continue
        for path in action.script.restores if action.script else ():
            for name in list(edits) if path == "." else [path.removeprefix("./")]:
                if undone := [edit.step for edit in edits.pop(name, ()) if name != "a file"]:
                    message = f"`{action.spelled(50)}` threw away the edits to {name} from {spell_steps(undone)}"
                    yield Finding("churn", action.step, message, "medium" if undone[1:] else "low", tuple(undone))
        earlier = next((undoes.pop(mark) for mark, _ in _marks(action) if mark in undoes), None)
        undoes.update((inverse, action) for _, inverse in _marks(action))
        if earlier:
            message = f"{action.spelled(60)} undid the change made at step {earlier.step}"
            yield Finding("churn", action.step, message, "medium", (earlier.step,))
        for target in _targets(action):
            history = latest.setdefault(target, [])
            history.append(action)
            if not earlier and history[2:] and history[-3].signature == action.signature != history[-2].signature:
                steps = history[-3].step, history[-2].step
                message = f"{action.spelled(60)} put back what step {steps[0]} had set, undoing step {steps[1]}"
                if action.script and not action.script.bodies:  # A repeated `sed` need not restore anything.
                    message = f"`{action.spelled(60)}` repeats step {steps[0]}, after step {steps[1]} changed that file"
                yield Finding("churn", action.step, message, "low" if action.script else "medium", steps)
                break
        for path in dict.fromkeys(action.paths if not (action.script and action.script.restores) else ()):
            edits.setdefault(path, []).append(action)
    for path, made in sorted(edits.items(), key=lambda entry: -len(entry[1])):
        if len(made) >= _MANY_EDITS and path != "a file":
            numbers = [action.step for action in made]
            message = f"{path} was edited {len(made)} times, at {spell_steps(numbers)}"
            yield Finding("churn", numbers[0], message, "low", tuple(numbers[1:]))


def _targets(action: Action) -> list[object]:
    """What a call sets: its files, or the thing that its first argument names."""
    if action.paths or action.command:
        return [path for path in dict.fromkeys(action.paths) if path != "a file"]
    given = action.arguments if isinstance(action.arguments, dict) else {}
    named = [(key, clip(value, 200)) for key, value in given.items() if key.lower().endswith(("id", "key", "name"))]
    return [(action.name, min(named))] if named else []


def _marks(action: Action) -> Iterator[tuple[object, object]]:
    """For each replacement in the call, what identifies it and what would identify its reverse."""
    for file in action.files or ():
        lines = [line for line in str(file.get("patch") or "").splitlines() if not line.startswith(("+++", "---"))]
        added, removed = (tuple(line[1:] for line in lines if line[:1] == sign) for sign in "+-")
        if added != removed and added and removed:
            yield (file.get("path"), removed, added), (file.get("path"), added, removed)
    if action.script:
        for words in action.script.commands:
            for word in words[1:] if words[0] == "sed" else ():
                if swap := re.fullmatch(r"[\d,]*s(\W)(.+?)\1(.+?)\1g?", word[:1000]):
                    yield (words[-1], swap[2], swap[3]), (words[-1], swap[3], swap[2])
    elif isinstance(action.arguments, dict):
        texts = {key: value for key, value in action.arguments.items() if isinstance(value, str)}
        for old, new in permutations(list(texts)[:6], 2):
            if re.match("old|search|find|before", old) and re.match("new|replace|after", new):
                where = (action.name, *action.paths)
                yield (where, texts[old], texts[new]), (where, texts[new], texts[old])
