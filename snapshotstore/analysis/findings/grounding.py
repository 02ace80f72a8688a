"""Values that came from nowhere, facts that left the context, and results that went nowhere."""

from collections.abc import Iterator

from snapshotstore.analysis.actions import Action, clip
from snapshotstore.analysis.findings.finding import Finding, Severity, spell_steps
from snapshotstore.analysis.provenance.matching import words_of
from snapshotstore.analysis.provenance.tracing import Found, Moment, Tracer, source_label
from snapshotstore.analysis.provenance.values import Value, arguments_of, distinct, leaves, values_in
from snapshotstore.analysis.story import Source, Story
from snapshotstore.providers.messages import content_text
from snapshotstore.providers.shapes import parsed

_MOST_OF_A_KIND = 20
_FEWEST_NEW_WORDS = 3


def ungrounded_values(tracer: Tracer) -> Iterator[Finding]:
    story, reported = tracer.story, set[str]()
    for action, step, moment, values in _uses(tracer):
        for value in values:
            text = str(value.value)
            if text in reported or (action and value.shape == "path" and _is_made(action, text)):
                continue
            if len(reported) >= _MOST_OF_A_KIND and (value.shape == "path" or len(reported) >= 2 * _MOST_OF_A_KIND):
                continue
            found = tracer.find(value, moment)
            if found is None:
                finding = _lost_field(story, action, value, moment) or _unsourced(tracer, action, step, value, moment)
            elif found.source.kind == "tools" and value.shape == "identifier" and action:
                message = f"{_use(action, value)} appears before only in the tools' definitions, as an example would"
                finding = Finding("unsourced_value", step, message, "medium", (found.source.step,))
            elif found.visible is False and found.source.shown_at is not None:
                finding = _dropped(action, step, value, found)
            else:
                continue
            reported.add(text)
            yield finding


def _uses(tracer: Tracer) -> Iterator[tuple[Action | None, int, Moment, list[Value]]]:
    story = tracer.story
    for action in story.actions:
        yield action, action.step, tracer.moment_of(action), arguments_of(action, incidental=False)
    for number, turn in story.turns.items():
        if not turn.actions and "```" not in turn.message.text:
            values = distinct(values_in(turn.message.text, "answer"))
            identifiers = [value for value in values if value.shape == "identifier"]
            yield None, number, Moment(turn.known, turn), identifiers


def _is_made(action: Action, path: str) -> bool:
    """A new file has to be given a new name."""
    edits_in_place = action.script and any(words[0] in ("sed", "perl") for words in action.script.commands)
    return path.removeprefix("./") in action.paths and not action.failure and not edits_in_place


def _use(action: Action | None, value: Value) -> str:
    shown = clip(value.value, 80)
    if action is None:
        return f"{shown}, in the model's reply,"
    if action.command:
        return f"{shown}, in `{action.spelled(40)}`,"
    return f"{shown}, given to {action.name} as {value.argument},"


def _unsourced(tracer: Tracer, action: Action | None, step: int, value: Value, moment: Moment) -> Finding:
    evidence, snapshot = tracer.evidence(value, None, moment), tracer.story.snapshot
    message = f"{_use(action, value)} appears nowhere before"
    if evidence.claimed_at:
        message += f" but in the model's own words at step {evidence.claimed_at}"
    if evidence.nearest:
        message += f"; the record has {evidence.nearest}"
    severity: Severity = "medium"
    if action and action.failure:
        message += f"; the call failed ({clip(action.failure, 70)})"
    if action and value.shape == "identifier" and action.effect.changes and not action.command:
        severity = "high"
    elif action and value.shape == "path" and not action.failure and not action.effect.changes:
        severity = "low"
    # Without the whole context on record, the value may well have been in the part that is missing.
    lacks = {*snapshot.missing, *(moment.turn.step.missing if moment.turn else ["messages"])}
    if lacks & {"messages", "system_prompt", "system"} or tracer.unread_runs:
        message += "; the record does not hold all that the agent knew"
        severity = "medium" if severity == "high" else "low"
    return Finding("unsourced_value", step, message, severity, (evidence.claimed_at,) if evidence.claimed_at else ())


def _dropped(action: Action | None, step: int, value: Value, found: Found) -> Finding:
    source = found.source
    message = (
        f"{_use(action, value)} came from {source_label(source)} at step {source.step}, "
        "which had been dropped from the model's context by then"
    )
    return Finding("dropped_fact", step, message, "medium", (source.step,))


def _lost_field(story: Story, action: Action | None, value: Value, moment: Moment) -> Finding | None:
    """A made-up value for a field whose real value was in a message that the model could no longer see."""
    if action is None or not value.key or moment.turn is None or moment.turn.sees_all:
        return None
    for source in reversed(story.sources[: moment.known]):
        if source.kind == "result" and source.message_ids and not story.in_context(source, moment.turn):
            for _, key, real in leaves(parsed(source.value)):
                if key == value.key:
                    message = (
                        f"{_use(action, value)} appears nowhere before; {source_label(source)} at step {source.step} "
                        f"had {key} {clip(real, 60)}, but had been dropped from the model's context"
                    )
                    return Finding("dropped_fact", action.step, message, "high", (source.step,))
    return None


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


def unused_results(tracer: Tracer) -> Iterator[Finding]:
    story, index = tracer.story, tracer.index
    last_turn = next(reversed(story.turns), 0)
    if story.snapshot.status in ("running", "interrupted"):
        return
    used = set(words_of(content_text(story.snapshot.output)))
    for source, text in zip(story.sources, index.texts, strict=True):
        used.update(words_of(text) if source.kind in ("model", "state") else ())
    for action in story.actions:
        used.update(words_of(content_text(action.arguments)) if action.asked_at is None else ())
    for step in (*story.memory, *story.decisions):
        used.update(words_of(content_text(step.as_dict(without=("started",)))))
    shown = {source.action for source in story.sources if source.shown_at}
    unseen, unused = [], []
    for source, new in zip(story.sources, index.new_words, strict=True):
        read = source.action
        if source.kind != "result" or read is None or read.effect.changes or read.failure or read.empty:
            continue
        new = {word for word in new if len(word) > 2} if used.isdisjoint(new) else set()
        if read.asked_at and read not in shown and read.step < last_turn and not _reached(tracer, source):
            unseen.append(read)
        elif len(new) >= _FEWEST_NEW_WORDS and (read.step < last_turn or story.snapshot.output is not None):
            unused.append((len(new), read))
    if unseen:
        steps = [read.step for read in unseen]
        message = f"the model asked for {unseen[0].spelled(60)}, but no later model call was sent the result"
        yield Finding("unused_result", steps[0], message + _also(steps), "medium", tuple(steps[1:]))
    if unused:
        reads = [read for _, read in sorted(unused, key=lambda pair: -pair[0])]
        steps = list(dict.fromkeys(read.step for read in reads))
        message = f"nothing new in the result of {reads[0].spelled(60)} turns up in what the agent said or did later"
        yield Finding("unused_result", steps[0], message + _also(steps), "low", tuple(steps[1:]))


def _reached(tracer: Tracer, source: Source) -> bool:
    """Whether a later message has the result's words, in whatever form."""
    postings, sources = tracer.index.postings, tracer.story.sources
    lists = sorted((postings[word] for word in set(words_of(content_text(source.value))) if word in postings), key=len)
    return not lists or any((sources[each[-1]].shown_at or 0) > source.step for each in lists[:3])


def _also(steps: list[int]) -> str:
    return f" (likewise {spell_steps(sorted(steps[1:]))})" if steps[1:] else ""
