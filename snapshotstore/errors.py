"""Errors that users can meet. Each message names the cause and the fix in one line."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from snapshotstore.records.summary import DecisionRecord, Summary


class SnapshotStoreError(Exception):
    """The base of every error that this package raises."""


class ConfigError(SnapshotStoreError):
    pass


class InvalidInput(SnapshotStoreError, ValueError):
    pass


class LimitExceeded(InvalidInput):
    pass


class RunNotFound(SnapshotStoreError, LookupError):
    pass


class AmbiguousId(RunNotFound):
    pass


class StepNotFound(SnapshotStoreError, IndexError):
    pass


class SnapshotExpired(SnapshotStoreError):
    """The run is past its full lifetime. `summary` is what remains, with `decisions` while their log is kept."""

    def __init__(self, summary: Summary, decisions: list[DecisionRecord] | None = None) -> None:
        super().__init__(
            f"the steps of run {summary.id[:12]} expired at {summary.deadlines.full:%Y-%m-%d %H:%M} UTC; "
            f"`snapstore show {summary.id[:12]}` prints its summary"
        )
        self.summary, self.decisions = summary, decisions

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.summary, self.decisions)


class RunHeld(SnapshotStoreError):
    pass


class DamagedSnapshot(SnapshotStoreError):
    pass


class NewerFormat(DamagedSnapshot):
    pass


class ReadOnlyStore(SnapshotStoreError):
    pass


class StoreUnavailable(SnapshotStoreError):
    """The archive or the catalog cannot be used now. Nothing is lost, and a retry may work."""


class ArchiveUnavailable(StoreUnavailable):
    pass


class CatalogUnavailable(StoreUnavailable):
    pass


class MissingExtra(SnapshotStoreError):
    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f"{feature} needs the {extra} extra; in the project's checkout run: pip install '.[{extra}]'")


class LoopDetected(SnapshotStoreError):
    """The loop guard stopped a run at `step`. It is the one exception that recording raises on purpose."""

    def __init__(self, message: str, step: int = 0) -> None:
        super().__init__(message)
        self.step = step


class RecordedError(Exception):
    """Stands in for a recorded exception whose class this process has not imported."""
