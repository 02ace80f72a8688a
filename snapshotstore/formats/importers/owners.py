"""Whose trace it is: the session and tags that its spans and resources name, so that a hold or an erasure finds it.

Tags outlive the snapshot, so of free-form metadata only what looks like an identifier is taken.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from snapshotstore.formats.importers.common import word
from snapshotstore.formats.importers.spans import Span
from snapshotstore.providers.shapes import decode_json

_SESSIONS = ("gen_ai.conversation.id", "session.id", "langfuse.session.id")
_USERS = ("user.id", "enduser.id", "langfuse.user.id", "enduser.pseudo.id", "user.hash")
# Each is an object, in JSON or not, or the prefix of one attribute for each key.
_METADATA = (
    "metadata",  # OpenInference
    "langfuse.trace.metadata",
    "langfuse.observation.metadata",
    "traceloop.association.properties",
    "ai.telemetry.metadata",  # Vercel
    "langsmith.metadata",
)
_PREFIXES = tuple(f"{name}." for name in _METADATA)
_LABELS = ("tag.tags", "langfuse.trace.tags", "langsmith.span.tags", "ai.telemetry.metadata.tags")
_SESSION_KEYS = ("session_id", "sessionId", "thread_id", "threadId", "conversation_id", "conversationId")
_USER_KEYS = ("user_id", "userId", "user")
_MOST_TAGS = 32
_KEY = re.compile(r"[\w.-]{1,64}")
_ID_KEY = re.compile(r"(?:^|[._-])(?i:id|user|customer|tenant|account|org|organi[sz]ation|email)$|[a-z]I[dD]$")
_ID = re.compile(r"\S{1,128}")
_PLAIN = re.compile(r"[\w.:@+|=-]{1,64}", re.ASCII)  # text in a script without spaces would pass for one word
_CONTENT_KEY = re.compile(
    r"(?i)(?:input|output|prompt|completion|message|content|text|query|question|answer|response|result|comment)s?$"
)
# What LangChain and LangGraph note of their own steps. An importer's own `thread` tag links runs into a family.
_RESERVED_KEY = re.compile(r"ls_|lc_|langgraph_|checkpoint_|__|(?:seq|graph|map|branch|langsmith|thread|file)$")


def owners(spans: Sequence[Span]) -> tuple[str | None, dict[str, str]]:
    """The session and the tags. Where spans disagree, the first counts."""
    named: dict[str, str] = {}
    metadata: dict[str, str] = {}
    resources = {id(span.resource): span.resource for span in spans}
    for attributes in (*(span.attributes for span in spans), *resources.values()):
        for name in (*_SESSIONS, *_USERS):
            if name in attributes and (value := word(attributes[name])):
                named.setdefault(name, value)
        for key, given in _metadata(attributes):
            if key not in metadata and (value := _identifier(key, given)):
                metadata[key] = value

    def first(names: tuple[str, ...], keys: tuple[str, ...]) -> str | None:
        found = [value for name, value in named.items() if name in names]
        return next(iter(found + [metadata[key] for key in keys if key in metadata]), None)

    session, user = first(_SESSIONS, _SESSION_KEYS), first(_USERS, _USER_KEYS)
    tags = {"user": user} if user else {}
    tags |= {name: value for name, value in named.items() if value != (session if name in _SESSIONS else user)}
    rest = sorted((key for key in metadata if key not in tags), key=lambda key: not _ID_KEY.search(key))
    return session, tags | {key: metadata[key] for key in islice(rest, _MOST_TAGS - len(tags))}


def _metadata(attributes: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in attributes.items():
        if name in _LABELS:
            yield from _labels(_decoded(value, "["))
        elif name in _METADATA and isinstance(whole := _decoded(value, "{"), dict):
            yield from whole.items()
        elif name.startswith(_PREFIXES):
            prefix = next(filter(name.startswith, _PREFIXES))
            yield name.removeprefix(prefix), _decoded(value, '"')


def _labels(given: Any) -> Iterator[tuple[str, Any]]:
    """`plan:pro` and `plan=pro` have a value. A bare `beta` is `beta=true`."""
    for label in given.split(",") if isinstance(given, str) else given if isinstance(given, list) else ():
        if isinstance(label, str):
            key, *value = re.split("[:=]", label.strip(), maxsplit=1)
            if _PLAIN.fullmatch(key):
                yield key, value[0] if value else True


def _decoded(value: Any, opening: str) -> Any:
    try:
        return decode_json(value) if isinstance(value, str) and value.startswith(opening) else value
    except (ValueError, RecursionError):  # cut short by an attribute limit, or not JSON after all
        return None


def _identifier(key: str, value: Any) -> str | None:
    if not isinstance(value, str | int) or not _KEY.fullmatch(key) or _RESERVED_KEY.match(key):
        return None
    text = str(value).lower() if isinstance(value, bool) else str(value)
    fits = _ID.fullmatch(text) if _ID_KEY.search(key) else _PLAIN.fullmatch(text) and not _CONTENT_KEY.search(key)
    return text if fits else None
