"""The system calls that Python has no function for."""

import ctypes
import os
import sys

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 36, 38
_libc = ctypes.CDLL(None, use_errno=True)


def _checked(function: str, arguments: tuple[int | bytes | None, ...]) -> int:
    if sys.platform != "linux":
        raise OSError(f"{function} needs Linux")
    result = getattr(_libc, function)(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)


def syscall(number: int, *arguments: int | bytes | None) -> int:
    return _checked("syscall", (number, *arguments))


def prctl(option: int, value: int) -> None:
    _checked("prctl", (option, value, 0, 0, 0))
