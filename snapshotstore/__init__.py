"""Record an AI agent's runs whole, replay them, ask why, and delete them on time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from snapshotstore.analysis.diff import diff
    from snapshotstore.analysis.why import why
    from snapshotstore.capture.asgi import RecordingMiddleware
    from snapshotstore.capture.correlation import child_environment, traceparent
    from snapshotstore.capture.instrument import instrument, uninstrument
    from snapshotstore.capture.logs import CorrelationFilter, LogHandler
    from snapshotstore.capture.run import Run, current_run
    from snapshotstore.capture.threads import carry
    from snapshotstore.capture.wrappers import model, recall, recorded, tool
    from snapshotstore.errors import (
        ConfigError,
        DamagedSnapshot,
        LoopDetected,
        RunHeld,
        RunNotFound,
        SnapshotExpired,
        SnapshotStoreError,
        StoreUnavailable,
    )
    from snapshotstore.execution.fork import fork
    from snapshotstore.execution.rerun import rerun
    from snapshotstore.execution.results import ForkDiverged, UnwrappedTools
    from snapshotstore.jobs import start_scheduler
    from snapshotstore.records.snapshot import Snapshot
    from snapshotstore.records.summary import Summary
    from snapshotstore.records.unpacking import Lossy
    from snapshotstore.replay.cursor import Cursor
    from snapshotstore.store import Store

# Each name is imported when it is first used, so that a program pays only for the parts that it needs.
_HOMES = {
    "ConfigError": "errors",
    "CorrelationFilter": "capture.logs",
    "Cursor": "replay.cursor",
    "DamagedSnapshot": "errors",
    "LogHandler": "capture.logs",
    "LoopDetected": "errors",
    "ForkDiverged": "execution.results",
    "Lossy": "records.unpacking",
    "RecordingMiddleware": "capture.asgi",
    "Run": "capture.run",
    "RunHeld": "errors",
    "RunNotFound": "errors",
    "Snapshot": "records.snapshot",
    "SnapshotExpired": "errors",
    "SnapshotStoreError": "errors",
    "Store": "store",
    "StoreUnavailable": "errors",
    "Summary": "records.summary",
    "carry": "capture.threads",
    "child_environment": "capture.correlation",
    "UnwrappedTools": "execution.results",
    "current_run": "capture.run",
    "diff": "analysis.diff",
    "fork": "execution.fork",
    "instrument": "capture.instrument",
    "model": "capture.wrappers",
    "recall": "capture.wrappers",
    "recorded": "capture.wrappers",
    "rerun": "execution.rerun",
    "start_scheduler": "jobs",
    "tool": "capture.wrappers",
    "why": "analysis.why",
    "uninstrument": "capture.instrument",
    "traceparent": "capture.correlation",
}

__all__ = [
    "ConfigError",
    "CorrelationFilter",
    "Cursor",
    "DamagedSnapshot",
    "ForkDiverged",
    "LogHandler",
    "LoopDetected",
    "Lossy",
    "RecordingMiddleware",
    "Run",
    "RunHeld",
    "RunNotFound",
    "Snapshot",
    "SnapshotExpired",
    "SnapshotStoreError",
    "Store",
    "StoreUnavailable",
    "Summary",
    "UnwrappedTools",
    "carry",
    "child_environment",
    "current_run",
    "diff",
    "fork",
    "instrument",
    "model",
    "recall",
    "recorded",
    "rerun",
    "start_scheduler",
    "tool",
    "traceparent",
    "uninstrument",
    "why",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'snapshotstore' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"snapshotstore.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return list(_HOMES)
