"""Tells the application's own small objects, whose fields are worth recording, from machinery."""

import functools
import sys
from typing import Any

_MOST_ITEMS = 200


@functools.lru_cache(maxsize=1024)
def is_application_code(module: str | None) -> bool:
    top = (module or "").partition(".")[0]
    if not top or top in sys.stdlib_module_names or top == "snapshotstore":
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return "site-packages" not in file and "dist-packages" not in file


def is_small(value: Any) -> bool:
    """A database or a history that an object holds would otherwise be written again at every call."""
    waiting, count = [value], 0
    while waiting and count <= _MOST_ITEMS:
        item = waiting.pop()
        if type(item) in (dict, list, tuple, set, frozenset) and (count := count + len(item)) <= _MOST_ITEMS:
            waiting += item.values() if type(item) is dict else item
    return count <= _MOST_ITEMS
