"""A run as one conversation, with each thing said once although every model call resends it."""

from collections import Counter
from typing import Any

from msgspec import Struct

from snapshotstore.formats.exporters.common import reply_of
from snapshotstore.providers.messages import Message, ToolCall, content_text, read_message
from snapshotstore.providers.pairing import Pairing
from snapshotstore.records.snapshot import Snapshot
from snapshotstore.records.steps import EventStep, ModelStep, Step, ToolStep


class Call(Struct, eq=False):
    id: str
    name: str
    arguments: Any
    step: ToolStep | None = None
    answered: bool = False
    result: Any = None
    failed: bool = False


class Turn(Struct):
    """An assistant's turn with no `step` is history from before the run, or else tools that the agent's code called."""

    message: Message
    calls: list[Call] = []
    step: ModelStep | None = None
    by_code: bool = False


def transcript(snapshot: Snapshot) -> list[Turn | Step]:
    """Steps that are neither model nor tool calls stand between the turns as they are."""
    builder = _Builder(snapshot)
    for step in snapshot.steps:
        if isinstance(step, ModelStep):
            builder.model(step)
        elif isinstance(step, ToolStep):
            builder.tool(step)
        elif isinstance(step, EventStep) and step.derived and step.channel == "message" and type(step.data) is dict:
            builder.hear(list(map(read_message, step.data.get("messages", ()))))  # what no model call received
        else:
            builder.entries.append(step)
    return builder.entries


class _Builder:
    def __init__(self, snapshot: Snapshot) -> None:
        self.entries: list[Turn | Step] = []
        self._snapshot = snapshot
        self._numbers: dict[int, int] = {}
        self._by_content: dict[str, int] = {}
        self._previous: list[int] = []
        self._most = Counter[int]()
        self._counts = Counter[int]()
        self._systems: set[str] = set()
        self._said: set[str] = set()
        self._asked: set[str] = set()
        self._unanswered = Pairing[Call]()
        self._not_run: dict[tuple[str, str], list[Call]] = {}
        self._latest: Turn | None = None
        self._calls = 0

    def model(self, step: ModelStep) -> None:
        if step.system and (system := read_message(step.system).text or content_text(step.system)) not in self._systems:
            self._systems.add(system)
            self.entries.append(Turn(Message("system", system)))
        self.hear([read_message(self._snapshot.message(number)) for number in self._new_messages(step)])
        self._not_run = {
            key: calls for key, calls in self._not_run.items() if key[0] == "id" and calls[-1].step is None
        }
        self._latest = self._speak(reply_of(step), step)
        self._said.add(self._latest.message.text.strip())
        for call, asked in zip(self._latest.calls, self._latest.message.tool_calls, strict=True):
            self._asked.add(asked.id or asked.name)
            for key in (("id", call.id), ("call", repr((call.name, call.arguments))), ("name", call.name)):
                self._not_run.setdefault(key, []).append(call)

    def _new_messages(self, step: ModelStep) -> list[int]:
        """Compared by what they say, so that a moved cache marker makes no message new."""
        added = step.appended_to(self._latest.step.number) if self._latest and self._latest.step else None
        ids = step.message_ids() if added is None else added
        for number in set(ids).difference(self._numbers):
            message = read_message(self._snapshot.message(number))
            content = repr((message.role, message.text, message.tool_calls, message.tool_results, message.attachments))
            self._numbers[number] = self._by_content.setdefault(content, number)
        ids, known = list(map(self._numbers.__getitem__, ids)), len(self._previous)
        if added is not None or ids[:known] == self._previous:
            new = ids[known:] if added is None else ids
            self._previous += new
            self._counts.update(new)
        else:  # The history was edited or trimmed. A last message may be new although its words are not.
            self._previous, self._counts = ids, Counter(ids)
            extra, new = self._counts - self._most, []
            for number in reversed(ids):
                if extra[number] > 0 or not new:
                    extra[number] -= 1
                    new.append(number)
            new.reverse()
        for number in new:
            self._most[number] = max(self._most[number], self._counts[number])
        return new

    def hear(self, messages: list[Message]) -> None:
        for message in messages:
            if message.role == "assistant":
                if not self._is_echo(message):
                    self._speak(message, None)
                continue
            unclaimed = []
            for result in message.tool_results:
                if (call := self._unanswered.answer(result)) is None:
                    unclaimed.append(result)
                elif not call.answered:
                    call.answered, call.result, call.failed = True, result.content, result.is_error
            message.tool_results = [each for each in unclaimed if (each.call_id or each.name) not in self._asked]
            if message.tool_results or message.attachments or (message.text and not self._is_output(message.text)):
                self.entries.append(Turn(message))

    def _is_echo(self, message: Message) -> bool:
        text = message.text.strip()
        asked = all((call.id or call.name) in self._asked or call.name in self._asked for call in message.tool_calls)
        return self._latest is not None and asked and (not text or text in self._said)

    def _is_output(self, text: str) -> bool:
        """An agent without tool calling gets a command's output as the user's next message."""
        calls = self._latest.calls if self._latest and not self._latest.message.tool_calls else []
        return any(call.result == text for call in calls)

    def _speak(self, message: Message, step: ModelStep | None) -> Turn:
        turn = Turn(message, list(map(self._call, message.tool_calls)), step)
        self._unanswered.ask(zip(message.tool_calls, turn.calls, strict=True))
        self.entries.append(turn)
        return turn

    def _call(self, asked: ToolCall) -> Call:
        self._calls += 1
        return Call(asked.id or f"call_{self._calls}", asked.name, asked.arguments)

    def tool(self, step: ToolStep) -> None:
        name = str(step.name)
        keys = (("id", str(step.call_id)), ("call", repr((name, step.arguments))), ("name", name))
        waiting = (call for key in keys for call in self._not_run.get(key, ()) if call.step is None)
        if (call := next(waiting, None)) is None:
            call = self._call(ToolCall(step.call_id and str(step.call_id), name, step.arguments))
            self._asked.add(call.id)
            self._turn_for(step).calls.append(call)
        call.step, call.answered, call.failed = step, step.finished, step.error is not None
        call.result = step.error_text if call.failed else step.result

    def _turn_for(self, step: ToolStep) -> Turn:
        if self._latest and (step.extra or {}).get("text_action"):
            return self._latest
        if not (self.entries and isinstance(last := self.entries[-1], Turn) and last.by_code):
            self.entries.append(last := Turn(Message("assistant"), by_code=True))
        return last
