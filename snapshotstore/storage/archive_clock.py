"""When an object was written, by this host's clock. The archive's clock is the only one that all hosts share."""

import os
import tempfile
import time
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any

from snapshotstore.errors import ArchiveUnavailable
from snapshotstore.records.times import from_micros
from snapshotstore.storage.archive import Archive
from snapshotstore.storage.folder import FolderArchive


def host_now() -> datetime:
    """From the source that dates each run's opening."""
    return from_micros(time.time_ns() // 1000)


def tick(archive: Archive) -> timedelta:
    """The step of the archive's clock: the kernel's for a file's time, and a second in HTTP's dates."""
    return timedelta(milliseconds=10 if isinstance(archive, FolderArchive) else 1000)


def written_between(archive: Archive, key: str) -> tuple[datetime, datetime] | None:
    """The earliest and the latest that it can have been, or None if the archive does not tell."""
    before = host_now()
    age = _file_age(archive.location, key) if isinstance(archive, FolderArchive) else _object_age(archive, key)
    return None if age is None else (before - age - tick(archive), host_now() - age + tick(archive))


def _file_age(folder: str, key: str) -> timedelta | None:
    try:
        # On a network folder it is the server that dates a new file.
        with tempfile.TemporaryFile(dir=os.path.join(folder, "tmp")) as probe:
            return timedelta(seconds=os.fstat(probe.fileno()).st_mtime - os.stat(os.path.join(folder, key)).st_mtime)
    except OSError:  # a folder that is read-only or full
        return None


def _object_age(archive: Any, key: str) -> timedelta | None:
    from botocore.exceptions import BotoCoreError, ClientError

    bucket, _, name = f"{archive.location.removeprefix('s3://')}/{key}".partition("/")
    try:
        reply = archive.client.head_object(Bucket=bucket, Key=name)
    except (BotoCoreError, ClientError) as error:
        raise ArchiveUnavailable(f"cannot use {archive.location}: {error}; check the network") from error
    date, written = reply["ResponseMetadata"]["HTTPHeaders"].get("date"), reply.get("LastModified")
    return parsedate_to_datetime(date) - written if date and written else None
