"""Lets a SQLite transaction commit on a disk that is full, or about to be."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from snapshotstore.storage.catalog.tables import Base
from snapshotstore.storage.reserve import Reserve, is_full

_MOST_JOURNAL_BYTES = 12 * 2**20  # more than a batch of deletions touches
_JOURNAL_OVERHEAD = 2**15
# Queries give the same answers without these, and the sweep is no slower.
SPARE_INDEXES = {
    str(index.name): index
    for table in Base.metadata.tables.values()
    for index in table.indexes
    if not index.unique and "due" not in index.columns
}
_appenders: dict[tuple[int, int], int] = {}


@contextlib.contextmanager
def with_room(connection: sqlite3.Connection, file: Path, reserve: Reserve) -> Iterator[None]:
    """For a transaction that has the write lock and has not written yet. It commits as the block ends."""
    size, path = file.stat().st_size, f"{file}-journal"
    # SQLite writes over a journal that it finds blank, and unlinks it to commit. Kept open, its room stays ours.
    journal = reserve.insist(lambda: os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), last_resort=False)
    try:
        connection.execute("PRAGMA cache_spill = OFF")  # so that the file grows only at the commit
        needed = min(size + size // 256 + _JOURNAL_OVERHEAD, _MOST_JOURNAL_BYTES)
        if not _extend(journal, needed, reserve) and _pragma(connection, "journal_mode = MEMORY") == "memory":
            os.unlink(path)
            reserve.absorb(journal)
        yield
        if _length(connection) > size and not _extend(_appender(file), _length(connection), reserve):
            drop_spare_indexes(connection)
        with reserve.gathering(size - _length(connection)):
            connection.commit()
    finally:
        try:
            connection.rollback()
            connection.execute("PRAGMA journal_mode = DELETE")
            connection.execute("PRAGMA cache_spill = ON")
            if not os.fstat(journal).st_nlink:
                reserve.absorb(journal)
        finally:
            os.close(journal)


def drop_spare_indexes(connection: sqlite3.Connection) -> None:
    """The only room that can be had for nothing. `Database.restore_indexes` builds them again."""
    for name in SPARE_INDEXES:
        connection.execute(f"DROP INDEX IF EXISTS {name}")


def _pragma(connection: sqlite3.Connection, text: str) -> object:
    return connection.execute(f"PRAGMA {text}").fetchall()[0][0]


def _length(connection: sqlite3.Connection) -> int:
    """Of the file, once the transaction has committed and its free pages are given back."""
    query = "SELECT (page_count - freelist_count) * page_size"
    query += " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    return int(connection.execute(query).fetchall()[0][0])


def _extend(fd: int, size: int, reserve: Reserve) -> bool:
    try:
        reserve.append(fd, bytes(max(size - os.fstat(fd).st_size, 0)), last_resort=False)
    except OSError as error:
        if not is_full(error):
            raise
        return False
    return True


def _appender(file: Path) -> int:
    """Never closed, since that would drop the locks of every connection that this process has to the file."""
    status = file.stat()
    if (key := (status.st_dev, status.st_ino)) not in _appenders:
        _appenders[key] = os.open(file, os.O_WRONLY | os.O_APPEND)
    return _appenders[key]
