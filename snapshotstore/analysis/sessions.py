"""A session's family of runs, with its totals and a ledger of what each open or failed run waits for."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import Struct

from snapshotstore.analysis.cues import Cue, cue_ledger
from snapshotstore.analysis.verdicts import verdict
from snapshotstore.errors import RunNotFound
from snapshotstore.records.filters import RunFilter
from snapshotstore.records.summary import Summary

if TYPE_CHECKING:
    from snapshotstore.store import Store

__all__ = ["Cue", "SessionView", "Totals", "depths", "family", "session_view"]
_SUMMED = ("steps", "model_calls", "tool_calls", "tool_errors", "error_events")
_SUMMED_TOKENS = ("input_tokens", "output_tokens", "cached_tokens")


class Totals(Struct, kw_only=True):
    runs: int
    active: int
    failed: int
    """By status, or by a label such as "wrong"."""
    steps: int
    model_calls: int
    tool_calls: int
    tool_errors: int
    error_events: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    model_seconds: float
    tool_seconds: float
    started: datetime
    ended: datetime | None
    """None while a run is open."""


class SessionView(Struct):
    session: str
    totals: Totals
    cues: list[Cue]
    runs: list[Summary]
    """As `family` orders them."""


def family(store: Store, session: str) -> list[Summary]:
    """The session's runs with their children and forks, whatever session those have.

    The oldest comes first, and each run is followed by its descendants.
    """
    runs = {run.id: run for run in store.find(store.filter(session=session), page=500)}
    for root in [run for run in runs.values() if runs.keys().isdisjoint(run.ancestors)]:
        runs.update((run.id, run) for run in store.find(RunFilter(descendant_of=root.id)))
    children: dict[str | None, list[Summary]] = defaultdict(list)
    for run in sorted(runs.values(), key=lambda run: run.position, reverse=True):
        children[next((above for above in reversed(run.ancestors) if above in runs), None)].append(run)
    ordered, waiting = [], children[None]
    while waiting:
        ordered.append(run := waiting.pop())
        waiting += children.pop(run.id, ())
    return ordered


def depths(runs: list[Summary]) -> list[int]:
    """How far to indent each run of a family."""
    present = {run.id for run in runs}
    return [len(present.intersection(run.ancestors)) for run in runs]


def session_view(store: Store, session: str) -> SessionView:
    """Raises `RunNotFound` for a session without runs."""
    if not (runs := family(store, session)):
        raise RunNotFound(f"session {session!r} has no runs; `snapstore ls --json` shows each run's session")
    active = sum(run.status == "running" for run in runs)
    totals = Totals(
        runs=len(runs),
        active=active,
        failed=sum(verdict(run) == "bad" for run in runs),
        model_seconds=round(sum(run.model_seconds for run in runs), 3),
        tool_seconds=round(sum(run.tool_seconds for run in runs), 3),
        started=min(run.started for run in runs),
        ended=None if active else max(run.ended or run.started for run in runs),
        **{name: sum(getattr(run, name) for run in runs) for name in (*_SUMMED, *_SUMMED_TOKENS)},
    )
    return SessionView(session, totals, cue_ledger(store, runs), runs)
