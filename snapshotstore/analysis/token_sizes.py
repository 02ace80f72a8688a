"""How much each model call was sent, estimated from the length of the text."""

from bisect import bisect_right
from collections import Counter
from functools import cached_property
from itertools import accumulate

from snapshotstore.analysis.story import Source, Story, Turn
from snapshotstore.providers.messages import content_text
from snapshotstore.records.steps import Tokens

_CHARACTERS_PER_TOKEN = 4


class Sizes:
    def __init__(self, story: Story) -> None:
        self._story = story
        self._sizes: dict[Source, float] = {}

    def of(self, source: Source) -> float:
        if source not in self._sizes:
            self._sizes[source] = len(content_text(source.value)) / _CHARACTERS_PER_TOKEN
        return self._sizes[source]

    def estimate(self, turn: Turn) -> Tokens:
        said = turn.message.text + turn.message.reasoning
        length = len(said) + sum(len(content_text(call.arguments)) for call in turn.message.tool_calls)
        return Tokens(round(self.sent[turn.step.number]), round(length / _CHARACTERS_PER_TOKEN))

    @cached_property
    def _stretches(self) -> list[list[Turn]]:
        """While a history only grows, its last call's messages hold those of all the others."""
        stretches: list[list[Turn]] = []
        for turn in self._story.turns.values():
            if not (turn.grew and stretches):
                stretches.append([])
            stretches[-1].append(turn)
        return stretches

    @cached_property
    def sent(self) -> dict[int, float]:
        """By model step."""
        by_message = {number: sum(map(self.of, sources)) for number, sources in self._story.carried.items()}
        sent: dict[int, float] = {}
        for turns in self._stretches:
            totals = [0, *accumulate(map(by_message.__getitem__, turns[-1].step.message_ids()))]
            sent |= {turn.step.number: totals[turn.length] + sum(map(self.of, turn.standing)) for turn in turns}
        return sent

    @cached_property
    def times_sent(self) -> Counter[Source]:
        by_message: Counter[int] = Counter()
        for turns in self._stretches:
            ids, lengths = turns[-1].step.message_ids(), [turn.length for turn in turns]
            if len(turns) == 1:
                by_message.update(ids)
                continue
            for position, number in enumerate(ids):
                by_message[number] += len(turns) - bisect_right(lengths, position)
        times = Counter(source for turn in self._story.turns.values() for source in turn.standing)
        for number, count in by_message.items():
            for source in self._story.carried[number]:
                times[source] += count
        return times
