"""The one guard for errors on the recording path, which must never reach the agent and never pass unseen."""

import contextlib
import logging
import os
from collections.abc import Iterator

from snapshotstore.errors import LoopDetected, SnapshotStoreError

log = logging.getLogger("snapshotstore")
# Only this project's own tests set it. Looking for pytest would make a user's tests raise too.
_RAISE_BUGS = "SNAPSTORE_TESTS_RAISE_BUGS"
_FROM_OUTSIDE = (SnapshotStoreError, OSError, MemoryError, RecursionError)


def admit(error: Exception) -> None:
    """Returns if the program may go on after `error`, which the caller then reports.

    Bad input and a failing machine are expected. Anything else is a bug of ours, and fails our tests.
    """
    if isinstance(error, LoopDetected) or (os.environ.get(_RAISE_BUGS) and not isinstance(error, _FROM_OUTSIDE)):
        raise error


@contextlib.contextmanager
def guarded(action: str) -> Iterator[None]:
    """Logs "could not `action`" in place of raising. For work that is no part of a run; a run has `Run.lost`."""
    try:
        yield
    except Exception as error:
        admit(error)
        log.warning("could not %s: %s", action, error if isinstance(error, _FROM_OUTSIDE) else type(error).__name__)
