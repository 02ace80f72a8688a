"""Room on a nearly full disk, set aside so that deleting can go on once it is full.

Deleting has to write first: a summary, a tombstone, the catalog's journal. Room passes between the reserve and the
file that needs it a little at a time, because whatever is filling the disk takes any that lies free.
"""

import contextlib
import errno
import fcntl
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
RESERVE_NAME = ".reserve"
_FULL = (errno.ENOSPC, errno.EDQUOT)
_LOW_BYTES = 2**30  # a disk with more free than this gets no reserve
_TIGHT_BYTES = 2**25
_LEAST_BYTES = 2**20
_MOST_BYTES = 2**24
_SHARE_OF_DISK = 8
_STEP = 2**16
_TRIES = 64


def is_full(error: OSError) -> bool:
    return error.errno in _FULL


class Reserve:
    """One file, which processes share. `last_resort` frees a little room where there is no reserve."""

    def __init__(self, path: Path, last_resort: Callable[[], None] = lambda: None) -> None:
        self.path, self._last_resort = path, last_resort
        self.deletions = 0
        """How many files this process has deleted while room was tight."""
        self._owed = 0

    def _disk(self) -> os.statvfs_result | None:
        try:
            return os.statvfs(self.path.parent)
        except OSError:  # not made yet, or not mounted; whoever writes there will say so
            return None

    def free(self) -> int:
        return disk.f_bavail * disk.f_frsize if (disk := self._disk()) else _LOW_BYTES

    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except FileNotFoundError:
            return 0

    def is_tight(self) -> bool:
        return self.free() < _TIGHT_BYTES

    @contextlib.contextmanager
    def _locked(self) -> Iterator[int]:
        fd = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            try:
                yield fd
            finally:  # a child forked meanwhile shares the lock, so closing would not end it
                fcntl.flock(fd, fcntl.LOCK_UN)
        finally:
            os.close(fd)

    def top_up(self) -> None:
        """Takes at most half of what is free, and none of the last of it."""
        if _LEAST_BYTES < (free := self.free()) < _LOW_BYTES:
            with self.gathering(free // 2):
                pass

    @contextlib.contextmanager
    def gathering(self, size: int) -> Iterator[None]:
        """Takes up to `size` bytes, the moment that the block has freed them."""
        with contextlib.ExitStack() as stack:
            fd, filler = -1, b""
            # A reserve that cannot be had must not stop the work that it is there to help.
            with contextlib.suppress(OSError):
                fd, disk = stack.enter_context(self._locked()), os.statvfs(self.path.parent)
                wanted = min(_MOST_BYTES, disk.f_blocks * disk.f_frsize // _SHARE_OF_DISK) - os.fstat(fd).st_size
                # Random, because some file systems store zeros in no room at all.
                filler = os.urandom(max(min(size, wanted), 0))
            yield
            if filler:
                with contextlib.suppress(OSError):
                    self._owed = max(self._owed - os.write(fd, filler), 0)

    def unlink(self, path: str) -> None:
        """Of the room that a file leaves, takes back what was borrowed, or else half."""
        size = os.stat(path).st_blocks * 512
        with self.gathering(min(size, max(self._owed, size // 2))):
            os.unlink(path)
        self.deletions += 1

    def insist(self, action: Callable[[], T], size: int = 1, *, last_resort: bool = True) -> T:
        """Runs `action`, which needs about `size` bytes, with room from the reserve if the disk has none."""
        try:
            return action()
        except OSError as error:
            if not is_full(error):
                raise
        if last_resort and not self.size():
            self._last_resort()
        with self._locked() as fd:
            status = os.fstat(fd)
            block, left = min(status.st_blksize, _STEP), status.st_size
            for _ in range(_TRIES if left else 0):
                kept = max(left - size, 0) // block * block
                self._owed, left = self._owed + left - kept, kept
                os.ftruncate(fd, left)
                try:
                    return action()
                except OSError as error:
                    if not (is_full(error) and left):
                        raise
        return action()

    def append(self, fd: int, data: bytes, *, last_resort: bool = True) -> None:
        rest = memoryview(data)
        while rest:
            step = rest[:_STEP]
            rest = rest[self.insist(partial(os.write, fd, step), len(step), last_resort=last_resort) :]

    def ration(self) -> Callable[[], bool]:
        """For a batch: asked before each object, it says no once half of the room has gone.

        The catalog needs the other half to take the batch in. The first object may have to find the room.
        """
        rooms: list[int] = []

        def allows() -> bool:
            rooms.append(self.free() + self.size())
            return len(rooms) < 2 or 2 * rooms[-1] > max(rooms[:2])

        return allows if self.is_tight() else lambda: True

    def absorb(self, fd: int) -> None:
        """Empties an open file into the reserve, as far as it was borrowed."""
        size = os.fstat(fd).st_size
        while size and self._owed:
            step = min(size, _STEP)
            with self.gathering(min(step, self._owed)):
                os.ftruncate(fd, size := size - step)
