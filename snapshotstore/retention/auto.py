"""Gives a due sweep a short turn in processes that are there for something else, so that expiry needs no set-up."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Iterator
from datetime import datetime, timedelta

from snapshotstore.retention.jobs import Notify
from snapshotstore.storage.locks import fork_gate
from snapshotstore.storage.vault import Vault

log = logging.getLogger("snapshotstore")
SECONDS = 1.0
_PAUSE = timedelta(seconds=20)


class AutoSweep:
    def __init__(self, vault: Vault, notify: Notify) -> None:
        self._vault, self._notify = vault, notify
        self._looked: datetime | None = None
        self._reset()

    def _reset(self) -> None:
        self._pid, self._changed = os.getpid(), threading.Condition()
        self._running, self._pauses = False, 0

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For an explicit sweep, which should wait for this one and not be skipped because of it."""
        if self._pid != os.getpid():
            self._reset()
        with self._changed:
            self._pauses += 1
            self._changed.wait_for(lambda: not self._running)
        try:
            yield
        finally:
            with self._changed:
                self._pauses -= 1

    def offer(self) -> None:
        """Never raises."""
        vault = self._vault
        if not vault.config.retention.auto or vault.config.read_only or not vault.indexed:
            return
        if self._pid != os.getpid():
            self._reset()
        with self._changed:
            if self._running or self._pauses:
                return
            self._running = True
        try:
            now = vault.now()
            if self._looked is None or not self._looked <= now < self._looked + _PAUSE:
                self._looked = now
                self._sweep_if_due(now)
        except Exception as error:
            log.warning("could not sweep: %s", error)
        finally:
            with self._changed:
                self._running = False
                self._changed.notify_all()

    def _sweep_if_due(self, now: datetime) -> None:
        vault, stamp = self._vault, self._vault.home / "swept"
        if not stamp.exists():
            stamp.touch(0o600)
        # Erasures and releases made elsewhere show only in the archive, so now and then it is looked at regardless.
        if time.time() - stamp.stat().st_mtime < vault.config.retention.interval:
            due = vault.catalog.runs.next_due()
            if due is None or due > now:
                return
        with fork_gate:
            from snapshotstore.retention.sweep import sweep
        stamp.touch()
        report = sweep(vault, self._notify, seconds=SECONDS)
        if not report.ok:
            log.warning("the sweep fell short: %s", report.describe())
        elif report.changes:
            self._looked = None  # there may be more
