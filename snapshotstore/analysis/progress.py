"""What each action brought that was new, against what it changed."""

from msgspec import Struct

from snapshotstore.analysis.actions import Action
from snapshotstore.analysis.effects import Effect


class Progress(Struct):
    step: int
    action: str
    lines: int
    """Distinct lines of the result. In JSON, each field is a line."""
    new_lines: int
    """Those that no earlier result had."""
    changed: bool
    failed: bool
    effect: Effect


def progress(actions: list[Action]) -> list[Progress]:
    seen: set[str] = set()
    found = []
    for action in actions:
        text = action.output
        lines = set(map(str.strip, text.split(",") if isinstance(action.result, dict | list) else text.splitlines()))
        lines -= {"", "[]", "{}"}
        new, failed = len(lines - seen), action.failure is not None
        found.append(Progress(action.step, action.spelled(), len(lines), new, action.changed, failed, action.effect))
        seen |= lines
    return found
