"""Which tool result answers which call."""

from collections.abc import Iterable
from typing import Generic, TypeVar

from snapshotstore.providers.messages import ToolCall, ToolResult

T = TypeVar("T")
_Key = tuple[str, str | None]


class Pairing(Generic[T]):
    """Gives each result to the nearest earlier unanswered call, because ids can repeat or be absent.

    The calls of one turn are equally near, so they are answered in order. Each call has a value of the caller's.
    """

    def __init__(self) -> None:
        self._waiting: dict[int, T] = {}
        self._turns: dict[_Key, list[list[int]]] = {}
        self._asked = 0

    def ask(self, calls: Iterable[tuple[ToolCall, T]]) -> None:
        """Notes the calls of one assistant turn."""
        turn: dict[_Key, list[int]] = {}
        for call, value in calls:
            self._asked += 1
            self._waiting[self._asked] = value
            keys: list[_Key] = [("id", call.id)] if call.id else [("no id", call.name), ("no id", None)]
            for key in (*keys, ("name", call.name), ("name", None)):
                turn.setdefault(key, []).append(self._asked)
        for key, numbers in turn.items():
            self._turns.setdefault(key, []).append(numbers[::-1])

    def answer(self, result: ToolResult) -> T | None:
        """The value of the call that this result answers, or None if no call waits for it."""
        # Frameworks make up ids for calls that had none.
        keys = [("id", result.call_id), ("no id", result.name)] if result.call_id else [("name", result.name)]
        for key in keys:
            turns = self._turns.get(key)
            while turns:
                number = turns[-1].pop()
                if not turns[-1]:
                    turns.pop()
                if number in self._waiting:
                    return self._waiting.pop(number)
        return None
