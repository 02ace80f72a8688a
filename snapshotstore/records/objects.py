"""Tells the application's own classes and functions from those of libraries."""

import functools
import sys


@functools.lru_cache(maxsize=1024)
def is_application_code(module: str | None) -> bool:
    top = (module or "").partition(".")[0]
    if not top or top in sys.stdlib_module_names or top == "snapshotstore":
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return "site-packages" not in file and "dist-packages" not in file
