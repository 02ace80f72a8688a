"""Calls made without the check that they require."""

from collections.abc import Iterator

from snapshotstore.analysis.actions import Action, clip
from snapshotstore.analysis.findings.finding import Finding
from snapshotstore.analysis.story import Story


def skipped_checks(story: Story) -> Iterator[Finding]:
    latest: dict[str, Action] = {}
    reported = set()
    for action in story.actions:
        for name in action.requires:
            check = latest.get(name)
            if (problem := _problem(check)) and (action.name, name, check) not in reported:
                reported.add((action.name, name, check))
                message = f"{action.name} requires {name}, which {problem}"
                yield Finding("skipped_check", action.step, message, "high", (check.step,) if check else ())
        latest[action.name] = action


def _problem(check: Action | None) -> str | None:
    if check is None:
        return "had not been called"
    if not check.answered:
        return f"had not answered since step {check.step}"
    if check.failure:
        return f"had failed at step {check.step} ({check.failure})"
    fields = check.result if isinstance(check.result, dict) else {"ok": check.result}
    if any(fields.get(key) is False for key in ("ok", "verified", "valid", "allowed", "approved", "passed")):
        return f"had answered {clip(check.result, 60)} at step {check.step}"
    return None
