"""Files and pipes that were open before the code was called, and so never pass an audit event."""

import contextlib
import fcntl
import functools
import gc
import io
import logging
import os
import stat
import sys
import weakref
from typing import Any

from snapshotstore.execution.guard.rules import Guard, checked
from snapshotstore.storage.locks import descriptors_held

_FILES = {io.FileIO, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper}
Identity = tuple[int, int]
_watched: set[Identity | None] = set()


def _identity(fd: int) -> Identity | None:
    """Of a file or pipe that is open for writing."""
    try:
        status, mode = os.fstat(fd), fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE
    except OSError:  # it has been closed
        return None
    is_sink = stat.S_ISFIFO(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_nlink > 0)
    return (status.st_dev, status.st_ino) if is_sink and mode != os.O_RDONLY else None


def _diagnostics() -> set[Identity | None]:
    """Printing and logging are no side effects of the agent's."""
    handlers = filter(None, (reference() for reference in logging._handlerList))  # type: ignore[attr-defined]
    found = {_identity(1), _identity(2)}
    for stream in (sys.stdout, sys.stderr, *(getattr(handler, "stream", None) for handler in handlers)):
        with contextlib.suppress(AttributeError, OSError, ValueError):  # it is no file
            found.add(_identity(stream.fileno()))  # type: ignore[union-attr]
    return found


def _writing(guard: Guard, fd: int, *_: Any) -> None:
    if (identity := _identity(fd)) not in guard.open_before or identity in _diagnostics():
        return
    if not stat.S_ISFIFO(os.fstat(fd).st_mode):
        guard.write(f"/dev/fd/{fd}")
    elif not guard.allowances.targets["subprocess"]:
        guard.check("subprocess", "", "write to a pipe that was open before")


def _watch_file(file: Any, fd: int) -> None:
    for name in ("write", "writelines", "truncate"):
        if name not in vars(file):
            # Through a weak reference, so that dropping the file still closes it.
            method = functools.partial(_call_method, getattr(type(file), name), weakref.ref(file))
            setattr(file, name, checked(method, lambda guard, *_: _writing(guard, fd)))


def _call_method(method: Any, file: Any, *args: Any) -> Any:
    return method(file(), *args)


def watch_open_ones(guard: Guard) -> None:
    """The heap is searched only if something has been opened since the last search."""
    descriptors = set(map(int, os.listdir("/dev/fd"))) - descriptors_held()
    guard.open_before = frozenset(filter(None, map(_identity, descriptors))) - _diagnostics()
    if guard.open_before <= _watched:
        return
    _watched.clear()
    _watched.update(guard.open_before)
    for file in [each for each in gc.get_objects() if type(each) in _FILES]:
        with contextlib.suppress(OSError, ValueError):  # it is closed, or in memory
            if _identity(file.fileno()) in guard.open_before:
                _watch_file(file, file.fileno())


def install() -> None:
    os.write = checked(os.write, _writing)
