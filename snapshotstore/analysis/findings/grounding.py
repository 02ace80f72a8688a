"""Values that came from nowhere, and facts that left the context."""

import re
from collections.abc import Iterator

from snapshotstore.analysis.actions import Action, clip
from snapshotstore.analysis.findings.finding import Finding, Severity
from snapshotstore.analysis.provenance.tracing import Found, Moment, Tracer, source_label
from snapshotstore.analysis.provenance.values import Value, arguments_of, distinct, leaves, values_in
from snapshotstore.analysis.story import Source, Story
from snapshotstore.providers.shapes import parsed

_REFERENCE = re.compile(r"\d{3}|^[A-Z\d]{6,}$|@")
"""A booking's code or an address, and not the name of a product that the model may simply know."""
_EXAMINED = 30
"""Looking for a near miss reads the whole run, so it is done for the first few values alone."""


def ungrounded_values(tracer: Tracer) -> Iterator[Finding]:
    story, reported = tracer.story, set[str]()
    dropped: set[Source] = set()
    for action, step, moment, values in _uses(tracer):
        for value in values:
            text = str(value.value)
            found = tracer.find(value, moment)
            if found and found.visible is False and (found.source.shown_at or found.source.kind == "written"):
                if found.source not in dropped:
                    dropped.add(found.source)
                    yield _dropped(action, step, value, found)
            elif text in reported or (action and value.shape == "path" and action.makes(text)):
                continue
            elif found is None:
                reported.add(text)
                thorough = len(reported) <= _EXAMINED
                lost = _lost_value(story, action, value, moment) if thorough else None
                yield lost or _unsourced(tracer, action, step, value, moment, thorough)
            elif found.source.kind == "tools" and value.shape == "identifier" and action:
                reported.add(text)
                message = f"{_use(action, value)} appears before only in the tools' definitions, as an example would"
                yield Finding("unsourced_value", step, message, "medium", (found.source.step,))


def _uses(tracer: Tracer) -> Iterator[tuple[Action | None, int, Moment, list[Value]]]:
    story = tracer.story
    for action in story.actions:
        yield action, action.step, tracer.moment_of(action), arguments_of(action, incidental=False)
    for number, turn in story.turns.items():
        if not turn.actions and "```" not in turn.message.text:
            values = distinct(values_in(turn.message.text, "answer"))
            identifiers = [
                value for value in values if value.shape == "identifier" and _REFERENCE.search(str(value.value))
            ]
            yield None, number, Moment(turn.known, turn), identifiers


def _use(action: Action | None, value: Value) -> str:
    shown = clip(value.value, 80)
    if action is None:
        return f"{shown}, in the model's reply,"
    if action.command:
        return f"{shown}, in `{action.spelled(40)}`,"
    return f"{shown}, given to {action.name} as {value.argument},"


def _unsourced(
    tracer: Tracer, action: Action | None, step: int, value: Value, moment: Moment, thorough: bool
) -> Finding:
    claimed_at, snapshot = tracer.claimed_at(value, moment), tracer.story.snapshot
    nearest = tracer.nearest(value, moment) if thorough else None
    message = f"{_use(action, value)} appears nowhere before"
    if claimed_at:
        message += f" but in the model's own words at step {claimed_at}"
    if nearest:
        message += f"; the record has {nearest}"
    severity: Severity = "medium"
    if action and action.failure:
        message += f"; the call failed ({clip(action.failure, 70)})"
    if action and value.shape == "identifier" and action.changed and not action.command:
        severity = "high"
    elif action and value.shape == "path" and not nearest:  # Agents guess at paths all the time, and soon find out.
        severity = "low"
    # Without the whole context on record, the value may well have been in the part that is missing.
    turn = moment.turn or tracer.story.turns.get(claimed_at or 0)  # the agent's code may have taken it from a reply
    lacks = {*snapshot.missing, *(turn.step.missing if turn else ["messages"])}
    if lacks & {"messages", "system_prompt", "system"} or tracer.unread_runs or tracer.story.has_attachments:
        message += "; not all that the agent knew could be searched"
        severity = "medium" if severity == "high" else "low"
    return Finding("unsourced_value", step, message, severity, (claimed_at,) if claimed_at else ())


def _dropped(action: Action | None, step: int, value: Value, found: Found) -> Finding:
    source = found.source
    message = (
        f"{_use(action, value)} came from {source_label(source)} at step {source.step}, "
        "which had been dropped from the model's context by then"
    )
    return Finding("dropped_fact", step, message, "medium", (source.step,))


def _lost_value(story: Story, action: Action | None, value: Value, moment: Moment) -> Finding | None:
    """A made-up value in place of a real one that was in a message that the model could no longer see."""
    if action is None or not value.key or moment.turn is None or moment.turn.sees_all:
        return None
    told = [source for source in story.sources[: moment.known] if source.kind in ("result", "user")]
    in_view = {source.action or source for source in told if story.in_context(source, moment.turn)}
    for source in reversed(told):
        if source.message_ids and (source.action or source) not in in_view and (real := _counterpart(source, value)):
            message = (
                f"{_use(action, value)} appears nowhere before; {source_label(source)} at step {source.step} "
                f"gave {real}, but that had been dropped from the model's context"
            )
            return Finding("dropped_fact", action.step, message, "high", (source.step,))
    return None


def _counterpart(source: Source, value: Value) -> str | None:
    """In a result, a field of the same name. In the user's words, the same identifier with other digits."""
    if source.kind == "result":
        return next(
            (f"{key} {clip(real, 60)}" for _, key, real in leaves(parsed(source.value)) if key == value.key), None
        )
    text = str(value.value)
    if value.shape != "identifier" or text.isdigit():
        return None
    alike = re.search(r"(?<!\w)" + re.sub(r"\d+", r"\\d+", re.escape(text)) + r"(?!\w)", source.value)
    return clip(alike[0], 60) if alike else None


def dropped_results(story: Story) -> Iterator[Finding]:
    """A result that was fetched again, the same, after it had left the context."""
    if all(turn.sees_all for turn in story.turns.values()):
        return
    shown = {source.action: source for source in story.sources if source.kind == "result" and source.message_ids}
    earlier: dict[tuple[bytes, str], Source] = {}
    for action in story.actions:
        key, turn = (action.signature, action.text), story.turns.get(action.asked_at or 0)
        if turn and key in earlier and not story.in_context(earlier[key], turn):
            first = earlier[key].step
            message = f"{action.spelled(60)} fetched again what step {first} had, which was dropped from the context"
            yield Finding("dropped_fact", action.step, message, "medium", (first,))
        if action in shown and not (action.effect.changes or action.empty or action.failure):
            earlier[key] = shown[action]
