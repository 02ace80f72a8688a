"""The secrets among the process's own environment variables."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

from snapshotstore.records.masking import values
from snapshotstore.records.masking.names import Secrecy
from snapshotstore.records.masking.patterns import regex

_SHORTEST, _SHORTEST_WORDS = 8, 16
_PATHS = ("PWD", "OLDPWD")


class Environment:
    def __init__(self, judge: Callable[[str], Secrecy]) -> None:
        self._judge = judge
        self.seen: Mapping[Any, Any] = {}

    def new_secrets(self, current: Mapping[Any, Any]) -> Iterator[str]:
        for name, value in current.items():
            if self.seen.get(name) != value:
                yield from self._secrets(os.fsdecode(name), os.fsdecode(value).strip())

    def _secrets(self, name: str, value: str) -> Iterator[str]:
        if "://" in value:
            password = (
                regex(r"[\w+:]{1,40}://[^\s:/]{0,100}:(?![0-9]{1,5}[/?#,])(\S{1,200})@").match(value)
                if "@" in value
                else None
            )
            if password and _is_distinctive(Secrecy.ANY, password[1]):
                yield from (password[1], unquote(password[1]))
        elif len(value) >= _SHORTEST and name not in _PATHS and _is_distinctive(self._judge(name), value):
            yield value


def _is_distinctive(secrecy: Secrecy, value: str) -> bool:
    """It will be masked in any text, so it must not be something that a text could hold for another reason."""
    if not secrecy or len(value) < _SHORTEST or values.is_location(value) or values.is_example(value):
        return False
    if not values.is_secret(min(secrecy, Secrecy.ANY), value):
        return False
    return len(value) >= _SHORTEST_WORDS or values.is_mixed(value)


def written_forms(secret: str) -> set[str]:
    """As it is in JSON, in a URL, and in bytes."""
    data = secret.encode(errors="surrogateescape")
    return {secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], quote(data, safe=""), data.decode("latin-1")}
