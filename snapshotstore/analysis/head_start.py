"""Lets a second core scan the archive while a command is still importing the catalog, which takes about as long."""

import contextlib
import os
import signal
import tempfile
from collections.abc import Callable, Iterator

from snapshotstore.errors import DamagedSnapshot
from snapshotstore.storage.archive import Archive
from snapshotstore.storage.objects import key_of, run_of

_ID_BYTES = 32


@contextlib.contextmanager
def head_start(archive: Archive, may_hold: Callable[[str], bool]) -> Iterator[Callable[[str], bool]]:
    """Gives a `may_hold` that skips the runs which a forked process has ruled out. Call it before any thread starts.

    That process passes on nothing but ids, and nobody waits for it.
    """
    ruled_out: set[bytes] = set()
    position = 0

    def informed(run_id: str) -> bool:
        nonlocal position
        if (key := run_id.encode()) not in ruled_out:
            news = os.pread(shared.fileno(), 2**16, position)
            starts = range(0, len(news) - _ID_BYTES + 1, _ID_BYTES)
            ruled_out.update(news[start : start + _ID_BYTES] for start in starts)
            position += len(starts) * _ID_BYTES
        return key not in ruled_out and may_hold(run_id)

    with tempfile.TemporaryFile() as shared:
        if (child := os.fork()) == 0:
            try:
                for key, _ in archive.list("runs/"):
                    with contextlib.suppress(DamagedSnapshot):
                        if key == key_of(run_id := run_of(key), "full") and not may_hold(run_id):
                            os.write(shared.fileno(), run_id.encode())
            finally:
                os._exit(0)
        try:
            yield informed
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
