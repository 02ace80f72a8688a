"""ASGI's messages, and the headers and bodies in them."""

import contextlib
import json
from collections.abc import Iterable, MutableMapping
from typing import Any
from urllib.parse import parse_qs

Message = MutableMapping[str, Any]
_FORM = "application/x-www-form-urlencoded"


def read_headers(pairs: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    return {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in pairs}


def media_type(headers: dict[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def is_text(headers: dict[str, str]) -> bool:
    """Anything else could hold credentials that masking cannot see."""
    kind = media_type(headers)
    return "content-encoding" not in headers and (kind.startswith("text/") or kind.endswith(("json", "xml", _FORM)))


def read_form(text: str) -> dict[str, Any]:
    return {name: each[0] if len(each) == 1 else each for name, each in parse_qs(text, keep_blank_values=True).items()}


def described(body: bytes, headers: dict[str, str]) -> dict[str, Any]:
    """Parsed where it has fields, so that they are masked by name."""
    text, kind = body.decode(errors="backslashreplace"), media_type(headers)
    if kind.endswith("json"):
        with contextlib.suppress(ValueError, RecursionError):
            return {"body": json.loads(text)}
    return {"body": read_form(text) if kind == _FORM else text} if body else {}
