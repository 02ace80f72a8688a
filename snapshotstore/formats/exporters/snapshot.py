"""A standalone snapshot: the object as the archive has it, which `replay`, `why` and `rerun` take in place of an id."""

import tempfile
from collections.abc import Iterator
from copy import copy
from functools import partial

from snapshotstore.records.snapshot import Snapshot
from snapshotstore.records.summarising import summarise
from snapshotstore.storage.codec import write_snapshot


def encode(snapshot: Snapshot) -> Iterator[bytes]:
    """An open run is written as it stands."""
    with tempfile.SpooledTemporaryFile(2**26) as file:  # the header is written last
        write_snapshot(file, snapshot.body, copy(snapshot.summary), summarise(snapshot.body)[1])
        yield from iter(partial(file.read, 2**20), b"")
