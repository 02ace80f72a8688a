"""Finds the steps of one run that hold a text."""

from typing import Any

from snapshotstore.records.snapshot import Snapshot
from snapshotstore.replay.timeline import step_details

_BOOKKEEPING = ("kind", "started", "offset", "duration", "number", "usage", "tokens", "http", "tools", "within")


def steps_with(snapshot: Snapshot, text: str) -> list[int]:
    """Whatever its case. A message counts for the call that first saw it, not for each that was sent it again."""
    wanted, found = text.casefold(), []
    for detail in step_details(snapshot):
        parts: list[Any] = [value for name, value in detail.fields.items() if name not in _BOOKKEEPING]
        if detail.change:
            parts += [entry.message for entry in detail.change.entered if not entry.from_step]
        if detail.reply:
            parts += [call.arguments for call in detail.reply.tool_calls]
        if _holds(parts, wanted):
            found.append(detail.line.number)
    return found


def _holds(value: Any, wanted: str) -> bool:
    if isinstance(value, dict):
        return _holds([*value.values(), *value], wanted)
    if isinstance(value, list | tuple):
        return any(_holds(item, wanted) for item in value)
    return value is not None and not isinstance(value, bool) and wanted in str(value).casefold()
