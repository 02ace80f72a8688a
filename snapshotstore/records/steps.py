"""The kinds of step. Each is a lazy view of one record in a run's body."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

if TYPE_CHECKING:
    from snapshotstore.records.body import Body

T = TypeVar("T")
LEVELS = ("debug", "info", "warn", "error")


class Tokens(NamedTuple):
    """`input` includes cache reads and writes, and `output` includes reasoning, whatever the provider."""

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_write: int = 0
    reasoning: int = 0


class Field(Generic[T]):
    """An attribute that is decoded when it is read."""

    def __init__(self, default: T) -> None:
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, step: Step | None, owner: type) -> T:
        stored = None if step is None else step.record.get(self.name)
        return self.default if step is None or stored is None else step.body.decode(stored)


class Step:
    """What all steps have. Steps share the values that were stored once, so treat those as read-only."""

    __slots__ = ("body", "kind", "number", "record")
    fields: ClassVar[tuple[str, ...]] = ()

    error = Field[Any](None)
    derived = Field(False)
    """Worked out from messages, not recorded as it happened."""
    missing = Field["list[str] | tuple[str, ...]"](())
    """What the source did not record for this step."""
    masked = Field(False)
    lossy = Field(False)
    within = Field["int | None"](None)
    """The wrapped call that this step happened inside."""
    wrapped = Field(False)
    """Recorded by a wrapper, so that a rerun can answer it."""
    streamed = Field(False)
    extra = Field["dict[str, Any] | None"](None)

    def __init__(self, body: Body, record: dict[str, Any]) -> None:
        self.body, self.record = body, record
        self.number: int = record["n"]
        self.kind: str = record["t"]

    def __init_subclass__(cls) -> None:
        cls.fields = tuple(name for name, value in vars(cls).items() if isinstance(value, Field | property))

    def __repr__(self) -> str:
        return f"<{self.kind} step {self.number}>"

    @property
    def offset(self) -> float | None:
        """Seconds from the start of the run, if the source recorded times."""
        return _seconds(self.record.get("at"))

    @property
    def started(self) -> datetime | None:
        at = self.record.get("at")
        return None if at is None else self.body.started + timedelta(microseconds=at)

    @property
    def duration(self) -> float | None:
        return _seconds(self.record.get("took"))

    @property
    def finished(self) -> bool:
        return not self.record.get("open")

    @property
    def error_text(self) -> str | None:
        return self.body.error_text(self.record.get("error"))

    def as_dict(self, *, without: tuple[str, ...] = ()) -> dict[str, Any]:
        """Every attribute by name. On a step of `Snapshot.plain` the values are JSON data."""
        return {name: getattr(self, name) for name in (*_COMMON, *self.fields) if name not in without}


_COMMON = (
    *("number", "kind", "started", "offset", "duration", "finished", "error"),
    *("derived", "missing", "masked", "lossy", "within", "wrapped", "streamed", "extra"),
)


def _seconds(microseconds: int | None) -> float | None:
    return None if microseconds is None else microseconds / 1e6


class ModelStep(Step):
    __slots__ = ()
    model = Field["str | None"](None)
    provider = Field["str | None"](None)
    name = Field["str | None"](None)
    """The function, for a call recorded by `@model`."""
    system = Field[Any](None)
    """Instructions that were sent apart from the messages."""
    tools = Field[Any](None)
    params = Field["dict[str, Any] | None"](None)
    response = Field[Any](None)
    reasoning = Field[Any](None)
    usage = Field[Any](None)
    """As it was given. `tokens` has the same counts in one shape."""
    first_token = Field["float | None"](None)
    http = Field["dict[str, Any] | None"](None)

    @property
    def messages(self) -> list[Any]:
        return self.body.messages(self.number)

    @property
    def tokens(self) -> Tokens | None:
        counts = self.record.get("tokens")
        return None if counts is None else Tokens(*counts)

    def appended_to(self, number: int) -> list[int] | None:
        """The new messages' ids, if this call is stored as that step's messages and more. It reads no others."""
        base, edit = self.body.message_edit(self.number)
        added = [part for part in edit if isinstance(part, int)]
        return added if base == number and edit == [slice(0, None), *added] else None

    def message_ids(self) -> list[int]:
        """A number for each of `messages`, for `Snapshot.message`. Equal numbers mean the same message."""
        return list(self.body.message_ids(self.number))

    def response_id(self) -> int | None:
        """The number that the response has when a later call resends it unchanged."""
        return self.body.value_id(self.record.get("response"))


class ToolStep(Step):
    __slots__ = ()
    name = Field("")
    arguments = Field[Any](None)
    result = Field[Any](None)
    call_id = Field["str | None"](None)
    permission = Field[Any](None)
    effects = Field["bool | None"](None)
    """Whether the tool was declared to change things."""
    requires = Field["list[str] | tuple[str, ...]"](())
    files = Field["list[dict[str, Any]] | None"](None)
    """Workspace changes, each with `path`, `status`, `added`, `removed` and perhaps `patch`. None if not watched."""


class DecisionStep(Step):
    __slots__ = ()
    name = Field("")
    """The kind of decision, such as "routing"."""
    choice = Field[Any](None)
    options = Field[Any](None)
    reason = Field[Any](None)
    confidence = Field["float | None"](None)
    context = Field[Any](None)
    evidence = Field["list[int] | tuple[int, ...]"](())


class MemoryStep(Step):
    """Of kind "memory_read" or "memory_write"."""

    __slots__ = ()
    key = Field("")
    value = Field[Any](None)
    version = Field[Any](None)


class EventStep(Step):
    __slots__ = ()
    channel = Field("")
    summary = Field("")
    level = Field("info")
    data = Field[Any](None)


class CheckpointStep(Step):
    __slots__ = ()
    name = Field("")
    state = Field[Any](None)


class ArtifactStep(Step):
    __slots__ = ()
    name = Field("")
    content = Field[Any](None)
    media_type = Field["str | None"](None)


class ValueStep(Step):
    """What `recorded` returned."""

    __slots__ = ()
    name = Field("")
    arguments = Field[Any](None)
    result = Field[Any](None)


class CompactionStep(Step):
    """The agent replaced its history with something shorter."""

    __slots__ = ()
    summary = Field[Any](None)


STEP_KINDS: dict[str, type[Step]] = {
    "model": ModelStep,
    "tool": ToolStep,
    "decision": DecisionStep,
    "memory_read": MemoryStep,
    "memory_write": MemoryStep,
    "event": EventStep,
    "checkpoint": CheckpointStep,
    "artifact": ArtifactStep,
    "value": ValueStep,
    "compaction": CompactionStep,
}
