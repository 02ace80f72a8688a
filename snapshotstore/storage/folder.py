"""An archive in a local or network folder."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO

from snapshotstore.errors import ArchiveUnavailable
from snapshotstore.storage.archive import Archive, Content, Failures
from snapshotstore.storage.locks import LockedFile, remove_abandoned

_STAGING = "tmp"


class FolderArchive(Archive):
    def __init__(self, root: Path) -> None:
        self.location = str(root)
        self._root = f"{root}/"

    def _cause(self, error: OSError) -> str:
        return f"cannot use the archive {self.location}: {error.strerror or error}; check the folder and its disk"

    def open(self, key: str) -> IO[bytes] | None:
        try:
            return open(self._root + key, "rb", buffering=0)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise ArchiveUnavailable(self._cause(error)) from error

    def read(self, key: str, start: int = 0, length: int | None = None) -> bytes | None:
        if (file := self.open(key)) is None:
            return None
        try:
            with file:
                return file.read() if length is None else os.pread(file.fileno(), length, start)
        except OSError as error:
            raise ArchiveUnavailable(self._cause(error)) from error

    def list(self, prefix: str, after: str = "") -> Iterator[tuple[str, int]]:
        folder, _, start = prefix.rpartition("/")
        base = f"{folder}/" if folder else ""
        try:
            with os.scandir(self._root + folder) as found:
                entries = sorted((entry for entry in found if entry.name.startswith(start)), key=lambda e: e.name)
        except FileNotFoundError:
            return
        except OSError as error:
            raise ArchiveUnavailable(self._cause(error)) from error
        for entry in entries:
            if not entry.is_dir():
                if base + entry.name <= after:
                    continue
                with contextlib.suppress(FileNotFoundError):
                    yield base + entry.name, entry.stat().st_size
            elif base + entry.name != _STAGING:
                yield from self.list(f"{base}{entry.name}/", after)

    def _write(self, objects: Mapping[str, Content], *, replace: bool) -> Failures:
        """Everything is written before anything is synced, so that the disk can commit the batch together."""
        failures: Failures = {}
        staged: dict[str, tuple[str, LockedFile]] = {}
        with contextlib.ExitStack() as cleanup:
            for key, content in objects.items():
                with self._noting(failures, [key]):
                    staged[key] = self._stage(content, cleanup)
            for key, (_, file) in staged.items():
                with self._noting(failures, [key]):
                    os.fsync(file.fd)
            for key, (path, _) in staged.items():
                with self._noting(failures, [key]):
                    if key not in failures:
                        self._publish(path, self._root + key, replace)
        self._sync_folders([key for key in staged if key not in failures], failures)
        return failures

    def _stage(self, content: Content, cleanup: contextlib.ExitStack) -> tuple[str, LockedFile]:
        path = f"{self._root}{_STAGING}/{os.urandom(12).hex()}"
        try:
            file = LockedFile.create(path)
        except FileNotFoundError:
            _make_folder(os.path.dirname(path))
            file = LockedFile.create(path)
        cleanup.callback(_release, path, file)
        for block in [content] if isinstance(content, bytes) else iter(partial(content.read, 2**20), b""):
            file.write(block)
        return path, file

    def _publish(self, staged: str, path: str, replace: bool) -> None:
        move = os.rename if replace else os.link
        with contextlib.suppress(FileExistsError):
            try:
                move(staged, path)
            except FileNotFoundError:
                _make_folder(os.path.dirname(path))
                move(staged, path)

    def _delete(self, keys: Sequence[str]) -> Failures:
        failures: Failures = {}
        removed = []
        for key in keys:
            try:
                os.unlink(self._root + key)
                removed.append(key)
            except FileNotFoundError:
                pass
            except OSError as error:
                failures[key] = self._cause(error)
        self._sync_folders(removed, failures)
        return failures

    def _sync_folders(self, keys: Sequence[str], failures: Failures) -> None:
        folders: dict[str, list[str]] = {}
        for key in keys:
            folders.setdefault(key.rpartition("/")[0], []).append(key)
        for folder, inside in folders.items():
            with self._noting(failures, inside):
                _sync_folder(self._root + folder)

    @contextlib.contextmanager
    def _noting(self, failures: Failures, keys: Sequence[str]) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            failures.update(dict.fromkeys(keys, self._cause(error)))

    def tidy(self) -> None:
        try:
            for path in Path(self._root, _STAGING).glob("*"):
                remove_abandoned(path)
        except OSError as error:
            raise ArchiveUnavailable(self._cause(error)) from error


def _release(path: str, file: LockedFile) -> None:
    with contextlib.suppress(OSError):  # usually it has been renamed; otherwise `tidy` finds it
        os.unlink(path)
    file.close()


def _sync_folder(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def _make_folder(path: str) -> None:
    parent = os.path.dirname(path)
    if not os.path.isdir(parent):
        _make_folder(parent)
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, 0o700)
    _sync_folder(parent)
