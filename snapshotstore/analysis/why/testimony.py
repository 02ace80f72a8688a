"""What the record itself says about a step: the request, the model's words, decisions and memories."""

import re
from itertools import pairwise
from typing import TYPE_CHECKING

from snapshotstore.analysis.actions import clip
from snapshotstore.analysis.story import Story, Turn
from snapshotstore.analysis.why.answer import Explanation, Quote, Recollection
from snapshotstore.analysis.why.consequences import main_change
from snapshotstore.analysis.why.remains import choice_of
from snapshotstore.errors import DamagedSnapshot, RunNotFound, SnapshotExpired
from snapshotstore.records.words import capped

if TYPE_CHECKING:
    from snapshotstore.store import Store

_QUOTE, _REASON = 600, 320
_SHORT_REPLY = 80
_MEMORIES = 20
_FENCED = re.compile(r"```.*?(?:```|\Z)", re.S)


def prose(text: str) -> str:
    return _FENCED.sub("[code]", text).strip().removesuffix("[code]").removeprefix("THOUGHT:").strip()


def add_testimony(store: "Store", story: Story, answer: Explanation, turn: Turn | None, whole_run: bool) -> None:
    step, acts = answer.step or 0, answer.subject is not None and answer.subject.kind == "action"
    # A closing remark says little, so for the whole run the words are those around its main change.
    main = main_change(answer.changes) if whole_run else None
    action = next((each for each in story.actions if main and each.step == main.steps[-1]), None)
    if action and action.asked_at and action.asked_at != step:
        turn, acts = story.turns[action.asked_at], True
    answer.quotes = _requests(story, turn.step.number if turn else step, acts, whole_run)
    if turn and turn.message.reasoning:
        answer.quotes.append(Quote(turn.step.number, "reasoning", _conclusion(turn.message.reasoning)))
    if turn and acts and (said := prose(turn.message.text)):
        answer.quotes.append(Quote(turn.step.number, "said", _conclusion(said)))
    # A decision is often logged just after the model call that made it.
    until = step + (step in story.turns)
    decisions = story.decisions if whole_run else [each for each in story.decisions if each.number <= until][-1:]
    answer.decisions = [choice_of(each.number, each.name, each) for each in decisions]
    answer.memory = _memories(store, story, answer, whole_run)


def _conclusion(text: str) -> str:
    """Reasoning ends with the reason for what comes next, so a long one is cut at its start."""
    text = " ".join(text[-20 * _REASON :].split())
    if len(text) <= _REASON:
        return text
    tail = text[-_REASON:]
    return "… " + (tail.partition(". ")[2] if ". " in tail[: _REASON // 2] else tail.partition(" ")[2])


def _requests(story: Story, step: int, acts: bool, whole_run: bool) -> list[Quote]:
    earlier = [turn for number, turn in story.turns.items() if number <= step]
    before = {turn.step.number: previous for previous, turn in pairwise(earlier)}
    # What answers a fenced block is the harness, not a person.
    asked = [
        source
        for source in story.sources
        if source.kind == "user"
        and source.step <= step
        and not (source.step in before and "```" in before[source.step].message.text and not earlier[-1].offered)
    ]
    if not asked:
        return [] if story.snapshot.input is None else [Quote(0, "request", clip(story.snapshot.input, _QUOTE))]
    # A harness may put its own notes, in the user's name, ahead of the request.
    asked = asked[next((place for place, each in enumerate(asked) if each.value == story.snapshot.input), 0) :]
    last = asked[-1]
    # "Yes, go ahead" says little without the request and the proposal before it.
    telling = next((source for source in reversed(asked) if len(source.value) > _SHORT_REPLY), asked[0])
    chosen = dict.fromkeys((asked[0], last) if whole_run else (telling, last))
    quotes = [Quote(source.step, "request", clip(source.value, _QUOTE)) for source in chosen]
    proposal = before.get(last.step)
    if acts and len(last.value) <= _SHORT_REPLY and proposal and proposal.message.text and not proposal.actions:
        quotes.insert(-1, Quote(proposal.step.number, "proposal", clip(proposal.message.text, _QUOTE)))
    return quotes


def _memories(store: "Store", story: Story, answer: Explanation, whole_run: bool) -> list[Recollection]:
    """The stale reads, then the latest others."""
    stale = {finding.step: finding for finding in answer.findings if finding.kind == "stale_memory"}
    reads = [
        step for step in story.memory if step.kind == "memory_read" and (whole_run or step.number <= (answer.step or 0))
    ]
    found = []
    for read in sorted(reads, key=lambda read: (read.number not in stale, -read.number))[:_MEMORIES]:
        version = None if read.version is None else capped(read.version)
        memory = Recollection(step=read.number, key=capped(read.key), version=version, value=clip(read.value, _QUOTE))
        if (finding := stale.get(read.number)) and (newer := finding.superseded_by):
            memory.newer_run, step, memory.newer_version = newer
            try:
                writer = story.snapshot if memory.newer_run == answer.run_id else store.load(memory.newer_run).plain
                memory.newer_value = clip(writer.step(step).value, _QUOTE)
            except (SnapshotExpired, RunNotFound, DamagedSnapshot):
                pass
        found.append(memory)
    return found
