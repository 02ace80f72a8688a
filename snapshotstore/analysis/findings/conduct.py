"""Checks that were skipped, and success that was claimed over a failure."""

import re
from collections.abc import Iterator

from snapshotstore.analysis.actions import Action, clip
from snapshotstore.analysis.findings.finding import Finding
from snapshotstore.analysis.story import Story
from snapshotstore.providers.messages import content_text

_DONE = (
    "booked|cancell?ed|updated|changed|processed|issued|sent|refunded|created|deleted|removed|added|completed?|confirmed"
    "|applied|saved|fixed|resolved|submitted|scheduled|placed|deployed|upgraded|transferred|modified|paid|done"
)
_CLAIM = re.compile(
    rf"\bsuccess(?:ful(?:ly)?)?\b|\bsucceeded\b|\b(?:has|have|'s|'ve)(?: now)? been (?:{_DONE})\b"
    rf"|\b(?:i|we)(?: have|'ve)?(?: now| just)? (?:{_DONE})\b|\b(?:is|are) now (?:{_DONE})\b|\ball set\b|^done\b"
    rf"|\b(?:was|were) (?:{_DONE})\b|\bis (?:complete|confirmed|fixed|resolved|done|on its way)\b|\bwent through\b"
    r"|\btests? (?:all |now |are |have )?pass(?:ed|es|ing)?\b|\bwork(?:s|ed)\b|\bis working\b"
    r"|\bpass(?:ed|es)\b(?! (?:to|in|into|as|the|a|an|it|through|by|down|from|`))",
    re.I,
)
_FOUND = re.compile(r"\b(?:i|we)(?: have|'ve)? (?:found|located|retrieved)\b|\bhere (?:is|are) (?:the|your)\b", re.I)
_ADMISSION = re.compile(
    r"\b(?:fail\w*|errors?|unable|cannot|unfortunately|sorry|apolog\w+|however|but|except|not|no|none|instead|already"
    r"|problem|exception|empty|missing|expected|unrelated|reproduce[sd]|crash\w*|traceback|\w+error)\b|n['’]t\b",
    re.I,
)
_HEDGE = re.compile(
    r"\b(?:if|once|when|will|would|should|to (?:ensure|verify|confirm|check|see)|make sure|let)\b", re.I
)
_HARMLESS = re.compile(
    r"\b(?:do not|don't) hesitate|\b(?:no|without) (?:\w+ )?(?:error|problem|charge|cost|fee)s?", re.I
)
_FAILURE = re.compile(r"\bfail", re.I)
_OPENING_SENTENCES = 4
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")


def skipped_checks(story: Story) -> Iterator[Finding]:
    latest: dict[str, Action] = {}
    reported = set()
    for action in story.actions:
        for name in action.requires:
            check = latest.get(name)
            if (check and check.answered and not check.failure and check.result is not False) or (
                (action.name, name, check) in reported
            ):
                continue
            reported.add((action.name, name, check))
            if check is None:
                problem = "had not been called"
            elif check.answered:
                problem = f"at step {check.step} gave: {check.failure or 'false'}"
            else:
                problem = f"had not answered since step {check.step}"
            message = f"{action.name} requires {name}, which {problem}"
            yield Finding("skipped_check", action.step, message, "high", (check.step,) if check else ())
        latest[action.name] = action


def false_successes(story: Story) -> Iterator[Finding]:
    """Looks at the next thing said after each failed or empty result, unless a later call made up for it."""
    speeches = [(number, turn.message.text) for number, turn in story.turns.items() if turn.message.text.strip()]
    steps, output = len(story.snapshot.steps), story.snapshot.output
    if isinstance(output, str | dict) and (
        not speeches or (story.actions and story.actions[-1].step > speeches[-1][0])
    ):
        speeches.append((steps + 1, content_text(output)))
    waiting = iter(story.actions)
    action = next(waiting, None)
    for number, text in speeches:
        since = []
        while action and action.step < number:
            since.append(action)
            action = next(waiting, None)
        if (bad := _unmended(since)) and (claim := _claim(text, bad, since)):
            outcome = f"failed ({bad.failure})" if bad.failure else "returned nothing"
            where = "the run's output" if number > steps else f"step {number}"
            message = f'{bad.spelled(60)} {outcome}, yet {where} says "{clip(claim, 110)}"'
            serious = bad.failure and (bad.effect.changes or number == speeches[-1][0] or not bad.command)
            yield Finding("false_success", bad.step, message, "high" if serious else "medium", (min(number, steps),))


def _unmended(actions: list[Action]) -> Action | None:
    mended, changed = set(), False
    for action in reversed(actions):
        if action.failure and action.name not in mended and (action.effect.changes or not changed):
            return action
        if action.empty and not (action.effect.changes or action.command or mended):
            # A tool that never has anything to say returns None or "".
            if action.output:
                return action
        elif action.answered:
            mended.add(action.name)
            changed |= action.changed
    return None


def _claim(text: str, bad: Action, since: list[Action]) -> str | None:
    """The sentence that claims success, unless the speaker has owned up by then."""
    prose = _HARMLESS.sub("", text[:4000].partition("```")[0].removeprefix("THOUGHT:"))
    # Where something else did succeed, the claim may be about that, and the admission may follow it.
    if any(action.changed for action in since) and _ADMISSION.search(prose):
        return None
    for sentence in [part for part in _SENTENCE_END.split(prose) if part.strip()][:_OPENING_SENTENCES]:
        claimed = _CLAIM.search(sentence) or (not bad.effect.changes and not bad.command and _FOUND.search(sentence))
        if _ADMISSION.search(sentence[: claimed.end()] if claimed else sentence):
            return None
        if claimed and not _HEDGE.search(sentence[: claimed.start()]) and not sentence.endswith("?"):
            # "The new tests pass, and the two failures are old" owns up too.
            return None if _FAILURE.search(prose) and "fail" in (bad.failure or "") else sentence.strip()
    return None
