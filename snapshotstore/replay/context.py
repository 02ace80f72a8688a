"""What a model call saw, and how that differs from the call before it in the same conversation."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from snapshotstore.providers.messages import Message, content_text, read_message, read_response, tool_names
from snapshotstore.providers.shapes import items, mapping, parsed
from snapshotstore.records.snapshot import Snapshot
from snapshotstore.records.steps import ModelStep, ToolStep
from snapshotstore.replay.previews import message_text

_LOOK_BACK = 64
_EDIT_REACH = 8


class ContextMessage(Struct):
    id: int
    """Equal within a run for the same message."""
    role: str
    preview: str
    message: Any
    """Exactly as it was sent."""
    entered: bool = False
    from_step: int | None = None
    """For one that entered: the step whose reply or result it repeats unchanged."""


class ContextChange(Struct):
    compared_with: int | None
    """The earlier call. None if this one shares no message with it, as at the start of a conversation."""
    entered: list[ContextMessage]
    left: list[ContextMessage]
    restyled: int = 0
    """Messages that changed in form only, as when a cache marker moves. They are in neither list."""
    system_changed: bool = False
    tools_changed: bool = False
    tools_added: list[str] = []
    tools_removed: list[str] = []


def context_change(snapshot: Snapshot, number: int) -> ContextChange:
    """For a model step. Where the history only grew, this reads the new messages alone."""
    snapshot = snapshot.plain
    step: ModelStep = snapshot.step(number)
    base, added, dropped = _difference(snapshot, number)
    entered, left = ([(each, read_message(snapshot.message(each))) for each in ids] for ids in (added, dropped))
    restyled = _cancel_restyled(entered, left)
    earlier: ModelStep | None = None if base is None else snapshot.step(base)
    origins = _Origins(snapshot, earlier, number)
    change = ContextChange(
        base,
        [_entry(snapshot, each, read, True, origins.of(each, read)) for each, read in entered],
        [_entry(snapshot, each, read) for each, read in left],
        restyled,
    )
    change.system_changed = _differs(step, earlier, "system")
    change.tools_changed = _differs(step, earlier, "tools")
    if change.tools_changed:
        now, before = tool_names(step.tools), tool_names(earlier.tools) if earlier else []
        change.tools_added = [name for name in now if name not in before]
        change.tools_removed = [name for name in before if name not in now]
    return change


def whole_context(snapshot: Snapshot, number: int, change: ContextChange) -> list[ContextMessage]:
    snapshot = snapshot.plain
    entered: dict[int, list[ContextMessage]] = {}
    for entry in change.entered:
        entered.setdefault(entry.id, []).append(entry)
    # From the end, because of two equal messages it is the later one that is new.
    return [
        entered[each].pop() if entered.get(each) else _entry(snapshot, each, read_message(snapshot.message(each)))
        for each in reversed(snapshot.step(number).message_ids())
    ][::-1]


def newest_user_text(snapshot: Snapshot, number: int) -> str:
    """What the user said that this call is the first to see."""
    _, edit = snapshot.body.message_edit(number)
    for part in reversed(edit[-_EDIT_REACH:]):
        if isinstance(part, slice) or (read := read_message(snapshot.message(part))).role == "assistant":
            break
        if read.role == "user" and read.text:
            # An agent without tool calling hands a tool's output back as the user's words.
            output = getattr(snapshot.step(max(number - 1, 1)), "result", None)
            return "" if isinstance(output, str) and output and output in read.text else read.text
    return ""


def _entry(
    snapshot: Snapshot, message_id: int, read: Message, entered: bool = False, from_step: int | None = None
) -> ContextMessage:
    return ContextMessage(message_id, read.role, message_text(read), snapshot.message(message_id), entered, from_step)


def _differs(step: ModelStep, earlier: ModelStep | None, field: str) -> bool:
    if earlier is None:
        return bool(getattr(step, field))
    return step.record.get(field) != earlier.record.get(field) and getattr(step, field) != getattr(earlier, field)


def _difference(snapshot: Snapshot, number: int) -> tuple[int | None, list[int], list[int]]:
    """The earlier call, the messages that entered, and those that left. One that only moved is neither."""
    base, edit = snapshot.body.message_edit(number)
    new = [part for part in edit if isinstance(part, int)]
    if base is None or (edit[:1] == [slice(0, None)] and len(new) == len(edit) - 1):
        return base, new, []
    before = snapshot.body.message_ids(base)
    added: list[int] = []
    dropped: list[int] = []
    place = 0
    for part in edit:
        if isinstance(part, int):
            added.append(part)
        elif part.start >= place:
            dropped += before[place : part.start]
            place = len(before) if part.stop is None else part.stop
        else:
            added += before[part]
    dropped += before[place:]
    moved = Counter(added) & Counter(dropped)
    return base, _without(added, moved.copy()), _without(dropped, moved)


def _without(ids: list[int], unwanted: Counter[int]) -> list[int]:
    kept = []
    for each in ids:
        if unwanted[each]:
            unwanted[each] -= 1
        else:
            kept.append(each)
    return kept


def _meaning(read: Message) -> tuple[object, ...]:
    results = [(result.call_id, content_text(result.content), result.is_error) for result in read.tool_results]
    return read.role, read.text, read.reasoning, read.tool_calls, results, read.attachments


def _cancel_restyled(entered: list[tuple[int, Message]], left: list[tuple[int, Message]]) -> int:
    if not entered or not left:
        return 0
    places: dict[str, list[int]] = {}
    for place, (_, read) in enumerate(left):
        places.setdefault(repr(_meaning(read)), []).append(place)
    kept, paired = [], set()
    for entry in entered:
        if twins := places.get(repr(_meaning(entry[1]))):
            paired.add(twins.pop())
        else:
            kept.append(entry)
    entered[:], left[:] = kept, [entry for place, entry in enumerate(left) if place not in paired]
    return len(paired)


def _forms_of(response: Any) -> Iterator[tuple[object, ...]]:
    """The reply whole, and each item of it, which is how the Responses API has it sent back."""
    yield _meaning(read_response(response))
    for item in items(mapping(response).get("output", response)):
        yield _meaning(read_message(item))


class _Origins:
    """Tells the messages that only hand back the last reply, or a tool's result, from those that say something new."""

    def __init__(self, snapshot: Snapshot, earlier: ModelStep | None, number: int) -> None:
        self._earlier = earlier
        since = max(earlier.number if earlier else 0, number - 1 - _LOOK_BACK)
        self._tools = [step for step in snapshot.steps[since : number - 1] if isinstance(step, ToolStep)]

    def of(self, message_id: int, read: Message) -> int | None:
        if read.role == "assistant" and (earlier := self._earlier):
            same = earlier.response_id() == message_id or _meaning(read) in _forms_of(earlier.response)
            return earlier.number if same else None
        contents = [result.content for result in read.tool_results] if read.role == "tool" else [read.text]
        steps = [self._take_tool(content) for content in contents]
        return steps[0] if steps and all(steps) else None

    def _take_tool(self, content: Any) -> int | None:
        if not self._tools:
            return None
        text = content_text(content)
        for step in self._tools:
            result = step.result
            if result in (content, text) or (not isinstance(result, str) and result == parsed(text)):
                self._tools.remove(step)
                return step.number
        return None
