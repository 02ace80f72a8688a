"""Parses a request that is an earlier one with more messages, at the cost of those messages alone."""

from typing import Any, NamedTuple

import msgspec

from snapshotstore.providers.shapes import Json, decode_json

_CONVERSATIONS = 8
_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class _Sent(NamedTuple):
    data: bytes
    end: int
    """Where the bracket that closes the messages is."""
    body: Json


class RequestParser:
    """Results share parts with one another, so they must not be changed."""

    def __init__(self) -> None:
        self._recent: list[_Sent] = []

    def parse(self, data: bytes, key: str) -> Any:
        """`key` names the list of messages. Raises ValueError if `data` is not JSON."""
        for earlier in (recent := self._recent):
            if (added := _added(earlier, data)) is not None and key in earlier.body:
                body = earlier.body | {key: earlier.body[key] + added}
                sent = _Sent(data, earlier.end + len(data) - len(earlier.data), body)
                self._recent = [sent, *(each for each in recent if each is not earlier)]
                return body
        body = decode_json(data)
        if isinstance(body, dict) and isinstance(body.get(key), list) and body[key] and (end := _end_of(data, key)):
            self._recent = [_Sent(data, end, body), *recent[: _CONVERSATIONS - 1]]
        return body


def _added(earlier: _Sent, data: bytes) -> list[Any] | None:
    old, end = memoryview(earlier.data), earlier.end
    if data[end : end + 1] != b"," or not (data.endswith(old[end:]) and data.startswith(old[:end])):
        return None
    try:
        return decode_json(b"[%b]" % data[end + 1 : end + len(data) - len(old)]) or None
    except ValueError:
        return None


def _end_of(data: bytes, key: str) -> int | None:
    try:
        messages = bytes(_split(data)[key])
    except ValueError:
        return None
    start = data.find(messages)
    return start + len(messages) - 1 if data.find(messages, start + 1) < 0 else None
