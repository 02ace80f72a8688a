"""A parallel map on daemon threads. `concurrent.futures` would hold up exit, and refuses work once it has begun."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextvars import Context
from typing import TypeVar

from snapshotstore.own_work import own_work

T = TypeVar("T")
R = TypeVar("R")
_inside = threading.local()


def parallel_map(function: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    """Results come in order, and only a few items are worked ahead of the consumer."""
    if getattr(_inside, "worker", False):
        yield from map(function, items)
        return
    tasks: queue.Queue[tuple[Future[R], T] | None] = queue.Queue()  # unlike `SimpleQueue`, it heeds a late gevent patch
    waiting: deque[Future[R]] = deque()
    started = 0

    def perform(future: Future[R], item: T) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(item))
            except BaseException as error:
                future.set_exception(error)

    @own_work
    def work() -> None:
        _inside.worker = True
        while task := tasks.get():
            perform(*task)

    try:
        for item in items:
            if started < workers:
                try:
                    threading.Thread(target=Context().run, args=[work], name="snapstore-io", daemon=True).start()
                    started += 1
                except RuntimeError:  # from Python 3.12, no thread starts during exit
                    workers = started
            future: Future[R] = Future()
            waiting.append(future)
            if started:
                tasks.put((future, item))
            else:
                perform(future, item)
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()
        for _ in range(started):
            tasks.put(None)
