"""Values and messages in one short line. The text is still as it was recorded: each interface escapes it."""

import json
from collections.abc import Iterator
from typing import Any

from snapshotstore.providers.messages import Message

WIDTH = 240


def brief(value: Any, width: int = WIDTH) -> str:
    """Looks at no more of the value than it shows."""
    if isinstance(value, str):
        return _cut(value, width)
    return _joined(_pieces(value, width), width)


def call_text(name: str, arguments: Any, width: int = WIDTH) -> str:
    """As it would be written in code: `get_order(id=4412)`. A lone command or query stands bare: `bash: ls -l`."""
    if isinstance(arguments, dict) and len(arguments) == 1:
        (only,) = arguments.values()
        if isinstance(only, str) and " " in only:
            return _cut(f"{brief(name, width)}: {only[: 4 * width]}", width)

    def pieces() -> Iterator[str]:
        yield f"{brief(name, width)}("
        if isinstance(arguments, dict):
            for index, (key, item) in enumerate(arguments.items()):
                yield f"{', ' if index else ''}{key[: 4 * width]}="
                yield from _pieces(item, width)
        elif arguments is not None:
            yield from _pieces(arguments, width)
        yield ")"

    return _joined(pieces(), width)


def message_text(message: Message, width: int = WIDTH) -> str:
    def pieces() -> Iterator[str]:
        yield _cut(message.text, width) + " "
        yield from (f"→ {call_text(call.name, call.arguments, width)} " for call in message.tool_calls)
        yield from (brief(result.content, width) + " " for result in message.tool_results)
        yield "[attachment] " * len(message.attachments)

    return _joined(pieces(), width) or _cut(message.reasoning, width)


def _cut(text: str, width: int) -> str:
    line = " ".join(text[: 4 * width].split())
    return line if len(line) <= width and len(text) <= 4 * width else line[: width - 1] + "…"


def _joined(pieces: Iterator[str], width: int) -> str:
    text = ""
    for piece in pieces:
        if len(text := text + piece) > 4 * width:
            break
    return _cut(text, width)


def _pieces(value: Any, width: int) -> Iterator[str]:
    if isinstance(value, dict):
        yield "{"
        for index, (key, item) in enumerate(value.items()):
            yield f"{', ' if index else ''}{json.dumps(key[: 4 * width], ensure_ascii=False)}: "
            yield from _pieces(item, width)
        yield "}"
    elif isinstance(value, list | tuple):
        yield "["
        for index, item in enumerate(value):
            yield ", " if index else ""
            yield from _pieces(item, width)
        yield "]"
    else:
        yield json.dumps(value[: 4 * width] if isinstance(value, str) else value, ensure_ascii=False, default=str)
