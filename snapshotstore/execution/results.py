"""What a rerun finds."""

from typing import Any, Literal

from msgspec import Struct

from snapshotstore.errors import SnapshotStoreError

Kind = Literal["changed", "extra", "unused", "order", "output", "side_effect"]


class Divergence(Struct, kw_only=True):
    step: int
    """The recorded step at which the code parted from the record. One past the last means after all of them."""
    kind: Kind
    message: str
    run_id: str
    """The run that `step` belongs to, which may be a child."""
    field: str | None = None
    recorded: Any = None
    actual: Any = None
    diff: str | None = None
    volatile: list[str] = []
    """Has "dates" or "uuids" if the field differs in nothing else."""
    hint: str | None = None

    def __str__(self) -> str:
        diff = ["  " + line for line in (self.diff or "").splitlines()]
        return "\n".join([f"step {self.step}: {self.message}", *diff, *filter(None, [self.hint])])


class RerunResult(Struct, kw_only=True):
    run_id: str
    identical: bool
    divergence: Divergence | None
    steps_matched: int
    output: Any
    error: Any
    """What the code raised. A recorded failure that happens again is identical."""
    recorded_code_version: str | None
    code_version: str | None
    notes: list[str]

    def __bool__(self) -> bool:
        return self.identical

    def __str__(self) -> str:
        count = f"{self.steps_matched} step{'' if self.steps_matched == 1 else 's'}"
        verdict = f"diverged at {self.divergence}" if self.divergence else f"identical: {count} matched"
        return "\n".join([verdict, *(f"note: {note}" for note in self.notes)])


class RerunStopped(BaseException):
    """Unwinds the agent. It is no `Exception`, so that retries and `except Exception` do not carry on."""


class RefusedDuringRerun(PermissionError):
    """What a thread that the code did not start gets. It is an `OSError`, which such a thread is built to survive."""


class ForkDiverged(SnapshotStoreError):
    """The code parted from the record before the step of the fork. Nothing ran live, and no run was kept."""

    def __init__(self, divergence: Divergence) -> None:
        super().__init__(f"the code parted from the record before the fork, at {divergence}")
        self.divergence = divergence

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.divergence,)


class UnwrappedTools(SnapshotStoreError):
    def __init__(self, tools: list[str]) -> None:
        super().__init__(
            f"the run used tools that were not wrapped, and they would really run again: {', '.join(tools)}; "
            "wrap them with @snapshotstore.tool and record again, or pass --allow-unwrapped (allow_unwrapped=True)"
        )
        self.tools = tools

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.tools,)
