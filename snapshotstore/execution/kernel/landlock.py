"""Landlock: no change to files outside the given places, and no signal to a process outside."""

import contextlib
import os
import struct
from collections.abc import Iterable

from snapshotstore.execution.allowances import DEVICES
from snapshotstore.execution.kernel.libc import PR_SET_NO_NEW_PRIVS, prctl, syscall

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0b1_1111_1111 << 4, 1 << 13, 1 << 14
_SCOPE_SIGNAL = 1 << 1
_ASK_VERSION = _PATH_BENEATH = 1
SEMAPHORES = "/dev/shm"


def restrict(writable: Iterable[str] | None) -> bool:
    """With None, files are left alone. Says whether the kernel has Landlock."""
    try:
        version = syscall(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return False
    rights = _WRITE_FILE | _REMOVE_AND_MAKE | _REFER * (version >= 2) | _TRUNCATE * (version >= 3)
    rights, scoped = 0 if writable is None else rights, _SCOPE_SIGNAL * (version >= 6)
    if rights or scoped:
        ruleset = syscall(_CREATE_RULESET, struct.pack("QQQ", rights, 0, scoped), 24, 0)
        for path in () if writable is None else (*DEVICES, SEMAPHORES, *map(_folder_around, writable)):
            _allow(ruleset, path, rights)
        prctl(PR_SET_NO_NEW_PRIVS, 1)
        syscall(_RESTRICT_SELF, ruleset, 0)
        os.close(ruleset)
    return True


def _folder_around(path: str) -> str:
    """Making or replacing a file is a right of its folder. The warden narrows it to the file."""
    return path if os.path.isdir(path) else _folder_around(os.path.dirname(path))


def _allow(ruleset: int, path: str, rights: int) -> None:
    with contextlib.suppress(OSError):  # a device that is not there, or a pipe, which needs no rule
        fd = os.open(path, os.O_PATH)
        try:
            given = rights if os.path.isdir(path) else rights & (_WRITE_FILE | _TRUNCATE)
            syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", given, fd), 0)
        finally:
            os.close(fd)
