"""The hashes that let a summary confirm a text without holding it."""

import hashlib
import hmac
import json
from typing import Any

from snapshotstore.records.jsonio import utf8
from snapshotstore.records.masking import Masker
from snapshotstore.records.packing import Packer


def content_hash(value: Any, masker: Masker, key: str | None = None) -> str:
    """Of a string's UTF-8, or of canonical JSON for anything else, after masking."""
    text = Packer(masker).pack(value)
    if not isinstance(text, str):
        text = json.dumps(text, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    if key:
        return "hmac-sha256:" + hmac.new(utf8(key), utf8(text), "sha256").hexdigest()
    return "sha256:" + hashlib.sha256(utf8(text)).hexdigest()


def source_id(source: str) -> str:
    """Stands for every state of a source that can grow, each of which has a run id of its own."""
    return hashlib.sha256(utf8(f"source\0{source}")).hexdigest()[:32]


def facet(kind: str, *values: str) -> str:
    """A short, fixed-size stand-in for a name, tag or id, so that indexes and tombstones hold no text."""
    return hashlib.sha256(utf8(repr(len(values[0])) + "\0".join((kind, *values)))).hexdigest()[:15]
