"""Reads a streamed response as the text that it spells out, and the events around that text."""

import re
from collections import defaultdict
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from snapshotstore.providers.shapes import decode_json

Event = dict[str, Any]
"""Has `data`, and whichever of `event`, `id`, `retry` and `other` (comments and stray lines) were sent."""
Path = tuple[str | int, ...]
_FIELDS = ("delta", "token", "content", "text", "response", "answer", "chunk", "textDelta", "message", "data")
_HOLDERS = ("choices", "candidates", "parts")
_KINDS = ("type", "event", "kind", "role")
_TEXT_WORDS = frozenset(
    (
        *("ai", "answer", "assistant", "block", "chat", "chunk", "completion", "content", "data", "delta", "llm"),
        *("message", "messages", "model", "on", "output", "partial", "reply", "response", "stream", "text", "token"),
    )
)
_DEEPEST = 6
_ENDINGS = ("[DONE]", "[END]")
_LINE_END = re.compile(r"\r\n|\r|\n")
_SSE_START = re.compile(r"(data|event): ?.*\r?\n(\r?\n|data:|id:)")
_VERCEL_LINE = re.compile(r'([0-9a-k]):(["{\[].*)')


class Stream(NamedTuple):
    text: str
    events: list[Event]
    """All else that was sent. Text events that are alike stand as one, with `pieces` and `characters`."""


def read_stream(body: str, media_type: str) -> Stream | None:
    """None if no text is known to be in it."""
    is_plain = media_type in ("", "text/plain", "text/markdown")
    if media_type == "text/event-stream" or (is_plain and _SSE_START.match(body)):
        return _spelled(_server_sent(body))
    if not (is_plain or "json" in media_type):
        return None
    if body.startswith("{") or _VERCEL_LINE.match(body):
        events = [_line(line) for line in _LINE_END.split(body) if line]
        is_document = len(events) == 1 and (is_plain or media_type == "application/json")
        if "event" in events[0] or (isinstance(events[0]["data"], dict) and not is_document):
            return None if any("other" in each for each in events) else _spelled(events)
    return Stream(body, []) if is_plain and body and "\0" not in body else None


def _json(text: str) -> Any:
    try:
        return decode_json(text.encode())
    except (ValueError, RecursionError):
        return None


def _line(line: str) -> Event:
    """A line of JSON, or of the data stream of Vercel's AI SDK, in which part 0 is text."""
    part = _VERCEL_LINE.fullmatch(line)
    if (data := _json(part[2] if part else line)) is None:
        return {"data": None, "other": line}
    return {"event": "text" if part[1] == "0" else f"part {part[1]}", "data": data} if part else {"data": data}


def _server_sent(body: str) -> list[Event]:
    events: list[Event] = []
    event: Event = {}
    for line in (*_LINE_END.split(body), ""):
        if line:
            name, _, value = line.partition(":")
            name, value = (
                (name, value.removeprefix(" ")) if name in ("data", "event", "id", "retry") else ("other", line)
            )
            event[name] = f"{event[name]}\n{value}" if name in event else value
        elif event:
            if event.get("data", "").startswith("{") and (data := _json(event["data"])) is not None:
                event["data"] = data
            events.append(event)
            event = {}
    plain = [each for each in events if type(each.get("data")) is str and _is_text_event(each)]
    if all(each["data"].startswith('"') and type(_json(each["data"])) is str for each in plain):
        for each in plain:
            each["data"] = _json(each["data"])
    return events


@lru_cache(maxsize=256)
def _means_text(kind: str) -> bool:
    return _TEXT_WORDS.issuperset(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", kind))


def _is_text_event(event: Event) -> bool:
    return _means_text(event.get("event", "")) and event.get("data") not in _ENDINGS


def _find_text(data: Any, path: Path = ()) -> tuple[Path, str] | None:
    if type(data) is str:
        return path, data
    if type(data) is list and len(data) == 1 and type(data[0]) is dict:
        data, path = data[0], (*path, 0)
    if type(data) is not dict or len(path) > _DEEPEST or data.get("thought") or (path and data.get("index")):
        return None
    if not all(_means_text(kind) for name in _KINDS if type(kind := data.get(name)) is str):
        return None
    for name in (*_HOLDERS, *_FIELDS):
        # By themselves, these two are as often a status line.
        if name in ("message", "data") and type(data.get(name)) is str and not any(map(data.get, _KINDS)):
            continue
        if name in data and (found := _find_text(data[name], (*path, name))):
            return found
    return None


def _emptied(data: Any, path: Path) -> Any:
    if not path:
        return ""
    inner = _emptied(data[path[0]], path[1:])
    return [inner] if type(data) is list else data | {path[0]: inner}


def _text_pieces(events: list[Event]) -> tuple[Path, dict[int, str]]:
    """By each event's place. The text is what most events carry, so a closing event that repeats it is no part."""
    channels: dict[tuple[Any, ...], dict[int, str]] = defaultdict(dict)
    objects = 0
    for index, event in enumerate(events):
        if _is_text_event(event):
            objects += (is_object := type(data := event.get("data")) is dict)
            if found := _find_text(data):
                kinds = [str(data.get(name)) for name in _KINDS[:3]] if is_object else []  # type: ignore[union-attr]
                channels[found[0], event.get("event"), *kinds][index] = found[1]
    known = [(key[0], pieces) for key, pieces in channels.items() if key[0] or len(pieces) > objects]
    return max(known, key=lambda channel: len(channel[1]), default=((), {}))


def _spelled(events: list[Event]) -> Stream | None:
    path, pieces = _text_pieces(events)
    if path and any(type(data := each.get("data")) is str and data.startswith("{") for each in events):
        return None  # an event was cut short, and may hold the rest of a credential
    texts = list(pieces.values())
    if len(set(texts)) > 2 and all(later.startswith(first) for first, later in pairwise(texts)):  # each has all so far
        pieces = {index: text[len(first) :] for (index, text), first in zip(pieces.items(), ["", *texts], strict=False)}
    elif len(set(texts)) > 2 and texts[-1] == "".join(texts[:-1]):
        pieces.popitem()
    rest: list[Event] = []
    latest: Event | None = None
    for index, event in enumerate(events):
        frame = event | {"data": _emptied(event["data"], path)} if index in pieces else None
        if frame is None or frame != latest:
            rest.append(event if frame is None else frame | {"pieces": 0, "characters": 0})
        if latest := frame:
            rest[-1]["pieces"] += 1
            rest[-1]["characters"] += len(pieces[index])
    return Stream(text, rest) if (text := "".join(pieces.values())) else None
