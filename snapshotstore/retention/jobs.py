"""Runs a job once at a time, and keeps its history."""

import socket
from collections.abc import Callable
from typing import Protocol, TypeVar

from snapshotstore.errors import StoreUnavailable
from snapshotstore.records.hashing import facet
from snapshotstore.storage.vault import Vault

Notify = Callable[[str, str], None]
"""Takes a level and a sentence, for the `schedule` channel."""


class Report(Protocol):
    @property
    def ok(self) -> bool: ...
    def describe(self) -> str: ...


R = TypeVar("R", bound=Report)


def run_job(vault: Vault, job: str, work: Callable[[], R], notify: Notify, *, per_host: bool = False) -> R | None:
    """None if an earlier run is still going. With `per_host`, hosts that share PostgreSQL each run their own."""
    database, history = vault.catalog.database, vault.catalog.history
    lock = f"{job}-{facet('host', socket.gethostname(), str(vault.home))}" if per_host and not database.file else job
    with database.lock(lock) as got:
        if not got:
            history.begin_job(job, lock, vault.now(), "skipped")
            notify("warn", f"{job} skipped: an earlier run is still going")
            return None
        row, dead = history.begin_job(job, lock, vault.now())
        if dead:
            notify("warn", f"{job} taken over from a process that died")
        try:
            report = work()
        except Exception as error:
            notify("error", f"{job} failed: {error}")
            try:
                history.end_job(row, vault.now(), "failed", str(error))
            except StoreUnavailable:
                raise error from None
            raise
        history.end_job(row, vault.now(), "ok" if report.ok else "failed", report.describe())
        if not report.ok:
            notify("error", f"{job} failed: {report.describe()}")
        return report
