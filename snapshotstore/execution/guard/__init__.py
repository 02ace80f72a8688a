"""Refuses Python's own side effects while code is rerun or forked. It catches mistakes; the kernel is the sandbox.

The hooks stay once they are installed, because work can come late. They act only for code that is under a guard.
"""

import functools

from snapshotstore.execution.guard import audit, databases, handles, threads
from snapshotstore.execution.guard.rules import Guard

__all__ = ["Guard", "install_guard"]


@functools.cache
def _install_once() -> None:
    for part in (audit, databases, handles, threads):
        part.install()


def install_guard(guard: Guard) -> None:
    """Also reaches what the process has opened and imported since the last time."""
    _install_once()
    audit.follow_uvloop()
    handles.watch_open_ones(guard)
