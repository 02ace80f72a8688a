"""Makes an answer fit a context window: long lists come in pages, and long values are shortened and marked."""

from collections.abc import Iterable
from typing import Any

from snapshotstore.errors import InvalidInput
from snapshotstore.records.jsonio import to_data, to_json

Answer = dict[str, Any]
_CUTS = ((2000, 100), (600, 30), (200, 10), (80, 5), (40, 2), (40, 0))
"""Ever harder limits on the characters of a text and the entries of a list."""
_FRAME = 150
_DEEPEST = 12


def size(value: Any) -> int:
    return len(to_json(value))


def compact(value: Any) -> Answer:
    """An answer's fields without those that are empty."""
    return {name: item for name, item in to_data(value).items() if item not in (None, "", [], {})}


def fit(data: Answer, budget: int) -> Answer:
    if size(data) <= budget:
        return data
    for characters, entries in _CUTS:
        cut = {name: _cut(value, characters, entries, 0) for name, value in data.items()} | {"shortened": True}
        if size(cut) <= budget:
            return cut
    while size(cut) > budget:
        del cut[max(cut, key=lambda name: size(cut[name]))]
    return cut


def _cut(value: Any, characters: int, entries: int, depth: int) -> Any:
    if isinstance(value, str):
        more = len(value) - characters
        return value if more <= 20 else f"{value[:characters]}… ({more} more characters)"
    if not isinstance(value, list | dict):
        return value
    if depth > _DEEPEST:
        return "…"
    if isinstance(value, list):
        rest = [f"… ({len(value) - entries} more)"] if len(value) > entries else []
        return [*(_cut(item, characters, entries, depth + 1) for item in value[:entries]), *rest]
    kept = list(value.items())[: 4 * entries]
    cut = {_cut(name, characters, 0, 0): _cut(item, characters, entries, depth + 1) for name, item in kept}
    return cut | {"…": f"{len(value) - len(kept)} more"} if len(value) > len(kept) else cut


def page(head: Answer, name: str, items: Iterable[tuple[str, Any]], budget: int, limit: int | None = None) -> Answer:
    """Each item comes with the cursor that starts a page at it."""
    answer = fit(head, budget // 2)
    room = whole = budget - size(answer) - _FRAME
    listed: list[Answer] = []
    for cursor, item in items:
        shown = fit(compact(item), whole)
        room -= size(shown) + 1
        if listed and (room < 0 or len(listed) == limit):
            return answer | {name: listed, "next_cursor": cursor}
        listed.append(shown)
    return answer | {name: listed, "next_cursor": None}


def numbered(items: Iterable[Any], cursor: str | None) -> Iterable[tuple[str, Any]]:
    start = position(cursor)
    return ((str(index), item) for index, item in enumerate(items) if index >= start)


def text_page(head: Answer, text: str, cursor: str | None, budget: int) -> Answer:
    """A piece of a text that must not be shortened."""
    start, head = position(cursor), fit(head, budget // 2)
    length = room = budget - size(head) - _FRAME
    while (excess := size(text[start : start + length]) - room) > 0:
        length = max(length - excess, length // 2)
    end = start + length
    return head | {"text": text[start:end], "next_cursor": str(end) if end < len(text) else None}


def position(cursor: str | None) -> int:
    if cursor and not (cursor.isdecimal() and len(cursor) < 18):
        raise InvalidInput(f"{cursor[:80]!r} is not a cursor of this tool; pass the next_cursor of its last answer")
    return int(cursor or 0)
