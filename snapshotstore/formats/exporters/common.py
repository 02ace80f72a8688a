"""What the exporters share."""

import json
import re
from typing import Any

from snapshotstore.providers.messages import Message, content_text, read_response
from snapshotstore.records.jsonio import to_json
from snapshotstore.records.snapshot import Snapshot
from snapshotstore.records.steps import ModelStep, Step, Tokens

# Control characters, lone surrogates, and the marks that reorder or break a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
Json = dict[str, Any]


def json_line(value: Any) -> bytes:
    """Strict JSON on one line, which neither a terminal nor a reader that splits at U+2028 can misread."""
    text = to_json(value)
    return (text if text.isascii() else _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)).encode() + b"\n"


def visible(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def as_text(value: Any, indent: int | None = None) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)


def present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def reply_of(step: ModelStep) -> Message:
    """A response that is plain data, as from a structured output, is its own text."""
    reply = read_response(step.response)
    if not (reply.text or reply.tool_calls or reply.reasoning) and reply.attachments:
        reply.text, reply.attachments = content_text(step.response), []
    if step.reasoning and not reply.reasoning:
        reply.reasoning = content_text(step.reasoning)
    return reply


def run_tokens(snapshot: Snapshot) -> Tokens | None:
    """The counts of an imported run whose source has only totals."""
    counts = snapshot.body.header.get("tokens")
    return None if counts is None else Tokens(*counts)


def own_fields(step: Step) -> Json:
    """Of a step that the format has no shape for."""
    fields = {name: value for name in step.fields if (value := getattr(step, name)) != ()}
    return present(fields | {"error": step.error_text})


def title_of(step: Step) -> str:
    """A step's name, key or channel."""
    return as_text(next((value for name in ("name", "key", "channel") if (value := getattr(step, name, ""))), ""))
