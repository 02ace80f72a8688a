"""The answer to "why did you do that?". Step 0 stands for the start of the run."""

from typing import Any, Literal

from msgspec import Struct

from snapshotstore.analysis.effects import Effect
from snapshotstore.analysis.findings.finding import Finding
from snapshotstore.analysis.provenance.evidence import Evidence


class Subject(Struct, kw_only=True):
    """What is being explained."""

    step: int
    kind: str
    """"answer", "action", or the kind of the step."""
    text: str
    result: str | None = None
    failed: bool = False
    effect: Effect | None = None
    asked_at: int | None = None
    """The model step that asked for an action."""


class Quote(Struct):
    """Words from the record, cut to length."""

    step: int
    kind: Literal["request", "proposal", "reasoning", "said"]
    text: str


class Option(Struct):
    name: str
    score: Any = None


class Choice(Struct, kw_only=True):
    """A decision as the agent recorded it."""

    step: int
    kind: str
    choice: Any
    reason: Any = None
    confidence: float | None = None
    rejected: list[Option] = []
    evidence: list[int] = []
    context: Any = None


class Change(Struct):
    """Calls that changed one thing, or tried to."""

    steps: list[int]
    text: str
    effect: Effect
    failure: str | None = None
    late: bool = False
    """A failure that the run ended on, or of a call that was meant to change something."""


class Recollection(Struct, kw_only=True):
    """A memory that was read. If it was stale and the run that superseded it is still whole, what that wrote."""

    step: int
    key: str
    version: str | None
    value: str
    newer_run: str | None = None
    newer_version: str | None = None
    newer_value: str | None = None


class Contrast(Struct):
    """What a successful run of the same task did differently."""

    run_id: str
    match: str
    """"same input", "similar" or "same name"."""
    step: int | None
    """Of this run, where the first of `lines` has one."""
    lines: list[str]
    telling: bool = True
    """False where the runs differ only in what they looked at or said."""


class Explanation(Struct, kw_only=True):
    run_id: str
    name: str
    status: str
    label: str | None = None
    note: str | None = None
    basis: Literal["snapshot", "decisions", "summary"] = "snapshot"
    """What was left to answer from."""
    question: str | None = None
    step: int | None = None
    """None if the record holds no answer to the question."""
    other_steps: list[int] = []
    """Further steps that fit the question."""
    headline: str = ""
    """The most telling fact."""
    subject: Subject | None = None
    quotes: list[Quote] = []
    decisions: list[Choice] = []
    memory: list[Recollection] = []
    evidence: list[Evidence] = []
    """Inferred, by matching text. `quotes` and `decisions` are recorded."""
    findings: list[Finding] = []
    changes: list[Change] = []
    failures: list[Change] = []
    """Calls that failed, and were not seen to succeed afterwards."""
    checked: str | None = None
    """For a run that edited files, what was last run afterwards."""
    unused_tools: list[str] = []
    contrast: Contrast | None = None
    limits: list[str] = []
    """What the record cannot tell."""
