"""Makes the current run follow work into thread pools.

The run travels with each task, never with a thread: a worker outlives the task that started it, and would put the
next caller's steps in the wrong run.
"""

import functools
import sys
from collections.abc import Callable
from contextvars import Context, ContextVar
from typing import Any, ParamSpec, TypeVar

from snapshotstore.capture.run import _current, _enclosing

P = ParamSpec("P")
R = TypeVar("R")
CARRIED: list[ContextVar[Any]] = [_current, _enclosing]
"""Each has a default. The application's own context variables are left as Python has them."""
POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")


def _values() -> list[tuple[ContextVar[Any], Any]]:
    return [(variable, variable.get()) for variable in CARRIED]


def _call_with(
    values: list[tuple[ContextVar[Any], Any]], function: Callable[..., R], /, *args: Any, **kwargs: Any
) -> R:
    tokens = [variable.set(value) for variable, value in values]
    try:
        return function(*args, **kwargs)
    finally:
        for token in tokens:
            token.var.reset(token)


def carry(function: Callable[P, R]) -> Callable[P, R]:
    """`function`, tied to the run that is current now, for a thread or a queue of your own."""
    return functools.partial(_call_with, _values(), function)


def follow_thread_pools() -> None:
    _follow_executors()
    if "multiprocessing.pool" in sys.modules:  # too heavy to import for a program that does not use it
        _follow_multiprocessing_threads()


@functools.cache
def _follow_executors() -> None:
    from concurrent.futures import ThreadPoolExecutor

    original: Any = ThreadPoolExecutor.submit

    @functools.wraps(original)
    def submit(self: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(self).__name__ == "InterpreterPoolExecutor":  # a subclass, whose tasks are pickled
            return original(self, function, *args, **kwargs)
        if getattr(sys.flags, "thread_inherit_context", False):  # a worker started here must not inherit the run
            return _call_with(Context().run(_values), original, self, carry(function), *args, **kwargs)
        return original(self, carry(function), *args, **kwargs)

    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign,assignment]


@functools.cache
def _follow_multiprocessing_threads() -> None:
    from multiprocessing.pool import ThreadPool

    def carrying(original: Any) -> Any:
        @functools.wraps(original)
        def method(self: ThreadPool, func: Any, *args: Any, **kwargs: Any) -> Any:
            return original(self, carry(func), *args, **kwargs)

        return method

    for name in POOL_METHODS:
        setattr(ThreadPool, name, carrying(getattr(ThreadPool, name)))
