"""An ephemeral store's home. It has the same name at each start, so a killed process's journals are found."""

import contextlib
import errno
import fcntl
import logging
import os
import stat
import tempfile
from pathlib import Path

from snapshotstore.config import ArchiveConfig
from snapshotstore.errors import ConfigError
from snapshotstore.records.hashing import facet

log = logging.getLogger("snapshotstore")
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")


def ephemeral_home(archive: ArchiveConfig) -> Path:
    if not archive.url:
        raise ConfigError("an ephemeral store keeps nothing itself; set archive.url (SNAPSTORE_ARCHIVE_URL)")
    # Two stores can each have a bucket of one name.
    endpoint = archive.endpoint_url or next(filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)), "")
    place = str(archive.folder or f"{endpoint} {archive.url.rstrip('/')}")
    try:
        return _private_folder() / facet("archive", place, archive.kms_key_id or "")
    except OSError as error:
        raise ConfigError(f"cannot use the temporary folder: {error.strerror}; choose another with TMPDIR") from None


def _private_folder() -> Path:
    """It is never removed, since anyone could then take its name."""
    folder = Path(tempfile.gettempdir(), f"snapstore-{os.geteuid()}")
    with contextlib.suppress(FileExistsError):
        folder.mkdir(0o700)
    status = folder.lstat()
    if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077:
        return folder
    log.warning("%s is not this user's private folder; until it is removed, a killed process loses its runs", folder)
    return Path(tempfile.mkdtemp(prefix="snapstore-"))


class Tenancy:
    """Each store that uses the home holds a shared lock on it, and the last to leave removes it."""

    def __init__(self, home: Path) -> None:
        self._home, self._fd = home, -1
        while self._fd < 0:
            home.mkdir(0o700, exist_ok=True)
            with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as stack:  # removed meanwhile
                stack.callback(os.close, fd := os.open(home, os.O_RDONLY))
                fcntl.flock(fd, fcntl.LOCK_SH)
                if os.path.samestat(os.fstat(fd), home.stat()):
                    self._fd = fd
                    stack.pop_all()

    def __del__(self) -> None:
        self._let_go()

    def _let_go(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)

    def leave(self, journals: Path) -> None:
        self._let_go()
        try:
            self._fd = os.open(self._home, os.O_RDONLY)
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for folder in filter(Path.exists, (journals, self._home)):
                folder.rmdir()
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EWOULDBLOCK, errno.ENOTEMPTY):  # gone, shared, or journals wait
                log.warning("could not remove %s: %s", self._home, error)
        finally:
            self._let_go()
