"""Gives each store a last turn when its process exits, gets SIGTERM or forks."""

import atexit
import os
import signal
import sys
import threading
import weakref
from types import FrameType
from typing import Protocol


class Participant(Protocol):
    def before_exit(self) -> None: ...
    def after_fork(self) -> None: ...


_stores: "weakref.WeakSet[Participant]" = weakref.WeakSet()
_finalizer_pid, _first_pid = 0, os.getpid()
_masks: dict[int, set[int | signal.Signals]] = {}


def enrol(store: Participant, *, on_sigterm: bool) -> None:
    """An application's own SIGTERM handler is left alone: it usually ends in an ordinary exit.

    A worker gets none. A handler cannot run while its process is busy in C, and its parent seals what it leaves.
    """
    _stores.add(store)
    in_main_thread = threading.current_thread() is threading.main_thread()
    if on_sigterm and in_main_thread and not _is_worker() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _on_sigterm)


def _is_worker() -> bool:
    process = sys.modules.get("multiprocessing.process")
    # A spawned worker imports the program before it knows its parent.
    return os.getpid() != _first_pid or bool(process and process.current_process().name != "MainProcess")


def cover_worker_exit() -> None:
    """A multiprocessing worker ends with `os._exit`, which skips `atexit` but comes after its own finalizers."""
    global _finalizer_pid
    process = sys.modules.get("multiprocessing.process")
    if process and process.parent_process() and _finalizer_pid != os.getpid():
        from multiprocessing.util import Finalize

        _finalizer_pid = os.getpid()
        Finalize(None, _before_exit, exitpriority=0)


def _before_exit() -> None:
    for store in list(_stores):
        store.before_exit()


def _before_fork() -> None:
    """Python drops a signal that reaches a child before it has put the default handler back."""
    if signal.getsignal(signal.SIGTERM) is _on_sigterm:
        _masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _restore_mask() -> None:
    if (mask := _masks.pop(threading.get_ident(), None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _after_fork() -> None:
    if signal.getsignal(signal.SIGTERM) is _on_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _restore_mask()
    for store in list(_stores):
        store.after_fork()


def _on_sigterm(number: int, frame: FrameType | None) -> None:
    if signal.getsignal(number) is not _on_sigterm:
        return  # called on by the application's handler, which decides when to exit
    signal.signal(number, signal.SIG_DFL)
    try:
        _before_exit()
    finally:
        signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process is not ended by a signal that it does not handle


atexit.register(_before_exit)
os.register_at_fork(before=_before_fork, after_in_parent=_restore_mask, after_in_child=_after_fork)
