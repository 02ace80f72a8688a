"""One thing in a run that deserves a look."""

from typing import Literal, NamedTuple

from msgspec import Struct

Severity = Literal["high", "medium", "low"]
SEVERITIES: tuple[Severity, ...] = ("high", "medium", "low")
KINDS = (
    *("stale_memory", "skipped_check", "false_success", "dropped_fact", "unsourced_value", "loop"),
    *("uncertain_decision", "stalled", "churn", "unused_result"),
)
"""Within one severity, in the order of how much each tends to explain."""


class NewerVersion(NamedTuple):
    run_id: str
    step: int
    version: str | None


class Finding(Struct, frozen=True):
    kind: str
    step: int
    message: str
    severity: Severity
    steps: tuple[int, ...] = ()
    """The other steps that it rests on."""
    runs: tuple[str, ...] = ()
    """The other runs that it names."""
    superseded_by: NewerVersion | None = None


def spell_steps(numbers: list[int]) -> str:
    shown = ", ".join(map(str, numbers if len(numbers) <= 5 else [*numbers[:3], "…", numbers[-1]]))
    return f"step{'s' * (len(numbers) > 1)} {shown}"
