"""Changes to libraries that are safe only in a worker, which ends with its rerun."""

import asyncio
import logging
import os
from typing import Any

from snapshotstore.capture.import_hooks import when_imported
from snapshotstore.execution.allowances import Allowances


def discard_logs(allowances: Allowances) -> None:
    """Most applications open a log as they start, and it should not get lines about things that did not happen."""
    handler: Any = logging.FileHandler
    original = handler._open

    def open_log(self: Any) -> Any:
        return original(self) if allowances.path(os.path.realpath(self.baseFilename)) else open(os.devnull, "w")

    handler._open = open_log


def replace_uvloop() -> None:
    """In a fork, reads leave connections open. uvloop would send on them from C, where the guard cannot see."""

    def replace(uvloop: Any) -> None:
        uvloop.Loop = type("Loop", (asyncio.SelectorEventLoop,), {})

    when_imported("uvloop", replace)
