"""Ties a store's recorder to its sealer, from the first run to the end of the process."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from snapshotstore.capture import shutdown
from snapshotstore.capture.correlation import (
    follow_child_processes,
    lineage_from_environment,
    trace_id_from_environment,
)
from snapshotstore.capture.diagnostics import Diagnostics
from snapshotstore.capture.process_pools import follow_process_pools
from snapshotstore.capture.recorder import Lineage, Recorder, Retention
from snapshotstore.capture.run import Run, current_run
from snapshotstore.capture.threads import follow_thread_pools
from snapshotstore.errors import StoreUnavailable
from snapshotstore.records.drafts import RunDraft
from snapshotstore.records.times import Clock
from snapshotstore.storage.sealer import Sealer
from snapshotstore.storage.vault import Vault

log = logging.getLogger("snapshotstore")


class RecordingService:
    """`when_idle` is called in the background whenever the sealer has caught up."""

    def __init__(self, vault: Vault, clock: Clock | None, when_idle: Callable[[datetime], None]) -> None:
        self._vault, self._when_idle, self._config = vault, when_idle, vault.config
        self.recorder = Recorder(vault.journals, vault.address, vault.config, clock, self._opening, self._closed)
        self.diagnostics = Diagnostics(self.recorder)
        self._sealer = Sealer(vault, self._idle)
        self._exiting = self._warned = False
        self._parent_process, self._outer_trace = lineage_from_environment(), trace_id_from_environment()
        shutdown.enrol(self, on_sigterm=vault.config.capture.flush_on_sigterm and not vault.config.read_only)
        if not (vault.indexed or vault.config.read_only) and vault.journals.ids():
            self._opening()  # an ephemeral host's earlier process was killed, and nobody else will come
            self._sealer.look_soon()

    def open_run(self, name: str, *, parent: Lineage | None, correlation_id: str | None, **options: Any) -> Run:
        outer = current_run()
        run = outer.director.new_run(outer) if outer.director else self.new_run()
        if parent is None and not outer.id:
            if self._parent_process is None:
                correlation_id = correlation_id or self._outer_trace
            elif self._parent_process.adopts() and not self.recorder.names_another(
                self._parent_process.tags, options["tags"] or {}
            ):
                parent = self._parent_process
        elif parent is None and self._is_ours(outer) and outer.adopts(options["tags"]):
            parent = outer.lineage
            run.inherit_retention(outer)
        return run.open(name, parent=parent, correlation_id=correlation_id, **options)

    def _is_ours(self, run: Run) -> bool:
        return run.recorder is not None and run.recorder.journals.folder == self._vault.journals.folder

    def event(
        self, channel: str, summary: str, level: str, data: Any, session: str | None, tags: Mapping[str, Any] | None
    ) -> None:
        outer = current_run()
        if self._config.read_only or outer.director:
            return
        parent = outer.lineage if outer.recorder is self.recorder else None
        self.diagnostics.emit(channel, summary, level, data, session, tags, parent)

    def close_current_if_finished(self) -> None:
        if (run := current_run()).recorder is self.recorder:
            run.close_if_finished()

    def new_run(self) -> Run:
        if not self._config.read_only:
            with contextlib.suppress(RuntimeError):  # once exit has begun, thread pools cannot be imported
                if self._config.capture.follow_thread_pools:
                    follow_thread_pools()
                    follow_process_pools()
            if self._config.capture.follow_processes:
                follow_child_processes()
            return Run(self.recorder)
        if not self._warned:
            self._warned = True
            log.warning("nothing is recorded, because this store has read_only = true")
        return Run()

    def oversee(
        self, run: Run, workspace: str | os.PathLike[str] | None, patches: bool, loop_limit: int | None
    ) -> None:
        loop_limit = self._config.capture.loop_limit if loop_limit is None else loop_limit
        if not ((loop_limit or workspace is not None) and run.recording):
            return
        from snapshotstore.capture.oversight import Oversight

        run.oversight = oversight = Oversight(run)
        if loop_limit:
            oversight.guard(loop_limit)
        if workspace is not None and not (run.director and run.director.offline):  # a rerun's tools do not run
            archive = (self._config.archive.url or "").removeprefix("file://")
            own = [self._vault.home, *([Path(archive).expanduser()] if archive else ())]
            oversight.watch(workspace, patches=patches, without=own)

    def add(self, draft: RunDraft, retention: Retention | None) -> str:
        if current_run().director:
            return draft.id or os.urandom(16).hex()
        if self._config.read_only:
            self._vault.archive.require_writable()
        try:
            return self.recorder.add(draft, retention)
        except OSError as error:
            if error.filename and not str(error.filename).startswith(str(self._vault.home)):
                raise  # from the source that the draft reads
            raise StoreUnavailable(f"cannot write in {self._vault.home}: {error.strerror}; check its disk") from error

    def _opening(self) -> None:
        if not self._sealer.started:
            shutdown.cover_worker_exit()
            # Without a thread the run is still journalled, and a later process seals it.
            with contextlib.suppress(RuntimeError):
                self._sealer.start()

    def _closed(self, run_id: str) -> None:
        self._opening()  # the store may have been closed while the run was open
        self._sealer.submit(run_id)
        # An ephemeral host may be frozen the moment that its handler returns.
        waits = not (self._vault.indexed or self._exiting or self.diagnostics.is_closing())
        if waits and not threading.current_thread().name.startswith("snapstore-"):  # a finalizer can run on any thread
            self.diagnostics.close()
            self._drain(self._config.capture.exit_timeout)

    def _idle(self, now: datetime) -> None:
        self.diagnostics.close(only_old=True)
        self._when_idle(now)

    def flush(self, timeout: float | None) -> None:
        if not current_run().director:  # code that is rerun adds nothing to a store
            self._seal(timeout)
            self.recorder.require_all_recorded()

    def _seal(self, timeout: float | None) -> None:
        if not self._config.read_only:
            self.diagnostics.close()
            self._sealer.flush(timeout)

    def settle(self) -> None:
        """Before work that must see this process's runs in the archive, and reports failures in its own way."""
        if self._sealer.started:
            with contextlib.suppress(StoreUnavailable):
                self._seal(self._config.capture.exit_timeout)

    def _drain(self, seconds: float) -> None:
        try:
            self._sealer.flush(seconds, retry=self._exiting)
        except StoreUnavailable as error:
            log.warning("%s", error)

    def close(self) -> None:
        if self._sealer.started:
            seconds = self._config.capture.exit_timeout
            deadline = time.monotonic() + seconds
            self.diagnostics.close()
            self._drain(seconds)
            self._sealer.stop(max(deadline - time.monotonic(), 0))

    def before_exit(self) -> None:
        """Open runs are uploaded as interrupted, since this disk may not outlive the process."""
        self._exiting = True
        self.diagnostics.close()
        for run in list(self.recorder.open_runs):
            run.close()
        self.close()

    def after_fork(self) -> None:
        self._sealer.reset()
        self._vault.close(forked=True)
        for run in list(self.recorder.open_runs):
            run.continue_after_fork()
        self.recorder.open_runs.clear()
        self.recorder.forget_unrecorded()
        self.diagnostics.reset()
