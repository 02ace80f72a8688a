"""The answer while the whole snapshot is kept."""

from typing import TYPE_CHECKING

from snapshotstore.analysis.actions import Action, clip
from snapshotstore.analysis.findings import Finding, find_in
from snapshotstore.analysis.provenance.evidence import Evidence
from snapshotstore.analysis.provenance.tracing import Moment, Tracer
from snapshotstore.analysis.provenance.values import Value, arguments_of, distinct, values_in
from snapshotstore.analysis.story import Story, Turn
from snapshotstore.analysis.verdicts import verdict
from snapshotstore.analysis.why.answer import Explanation, Subject
from snapshotstore.analysis.why.consequences import changes, checked, contrast, failures, main_change
from snapshotstore.analysis.why.headline import headline
from snapshotstore.analysis.why.question import pick
from snapshotstore.analysis.why.testimony import add_testimony, prose
from snapshotstore.providers.messages import content_text
from snapshotstore.records.snapshot import Snapshot
from snapshotstore.records.steps import DecisionStep, MemoryStep, Step

if TYPE_CHECKING:
    from snapshotstore.store import Store

_MOST_VALUES = 200
_QUOTE = 600
_SHAPES = ("identifier", "path", "number", "date", "quotation", "word")
_CONTENT_FIELDS = ("value", "state", "content", "data", "result", "summary")


def explain_whole(store: "Store", snapshot: Snapshot, answer: Explanation, step: int | None) -> Explanation:
    story = Story(snapshot, store.config.tools)
    tracer = Tracer(story, store)
    answer.findings, never_called = find_in(tracer), None
    if answer.question is not None:
        steps, never_called = pick(story, answer.question)
        step, answer.other_steps = steps[0] if steps else None, sorted(steps[1:])
        if step is None:
            answer.changes = changes(story)
            answer.headline = _never_called(story, never_called) if never_called else "No step fits the question."
            return answer
    whole_run = step is None
    values, moment = _final(story, answer) if step is None else _at_step(tracer, story.snapshot.step(step), answer)
    answer.evidence = _evidence(tracer, values, moment)
    if whole_run:
        answer.changes, answer.failures = changes(story), failures(story)
        answer.checked = checked(story, answer.changes)
        answer.evidence = answer.evidence or _behind_main_change(tracer, answer)
    else:
        _mark_new_names(story, answer)
    add_testimony(store, story, answer, moment.turn, whole_run)
    called = {action.name for action in story.actions}
    answer.unused_tools = [name for name in (moment.turn.offered if moment.turn else ()) if name not in called]
    answer.contrast = contrast(store, snapshot, None if whole_run else answer.step)
    relevant = answer.findings if whole_run else _bearing_on(answer)
    answer.findings = list(dict.fromkeys(relevant + answer.findings))
    answer.limits = _limits(tracer, answer, moment.turn)
    ending = _ending(story) if whole_run else never_called and _never_called(story, never_called)
    answer.headline = headline(answer, relevant, went_wrong=verdict(snapshot.summary) == "bad", ending=ending)
    return answer


def _never_called(story: Story, name: str) -> str:
    offered = next(number for number, turn in story.turns.items() if name in turn.offered)
    return f"{name} was offered from step {offered}, and never called."


def _final(story: Story, answer: Explanation) -> tuple[list[Value], Moment]:
    """The run's output, or else the last thing that the model said or did."""
    snapshot, output = story.snapshot, story.snapshot.output
    turns = list(reversed(story.turns.values()))
    if output is None and turns:
        last = turns[0]
        output = last.message.text or "; ".join(action.spelled(400) for action in last.actions) or None
        turn: Turn | None = last
    else:
        said = output.strip() if isinstance(output, str) else None
        turn = next((turn for turn in turns if turn.message.text.strip() == said), None)
    answer.step = turn.step.number if turn else len(snapshot.steps)
    moment = Moment(turn.known, turn) if turn else Moment(len(story.sources), None)
    if output is None:
        return [], moment
    if turn and turn.actions and not turn.message.text:
        answer.subject = Subject(step=answer.step, kind="answer", text=clip(output, _QUOTE))
        return [value for action in turn.actions for value in arguments_of(action)], moment
    if turn and turn.actions:
        output = prose(output) or output
    answer.subject = Subject(step=answer.step, kind="answer", text=clip(output, _QUOTE))
    return distinct(values_in(output, "answer")), moment


def _at_step(tracer: Tracer, step: Step, answer: Explanation) -> tuple[list[Value], Moment]:
    story, number = tracer.story, step.number
    answer.step, turn = number, story.turns.get(number)
    actions = turn.actions if turn else [action for action in story.actions if action.step == number]
    if actions:
        answer.subject = _action_subject(number, actions)
        return [value for action in actions for value in arguments_of(action)], tracer.moment_of(actions[0])
    if turn:
        text, error = turn.message.text, step.error_text
        answer.subject = Subject(step=number, kind="model", text=clip(text, _QUOTE), failed=error is not None)
        answer.subject.result = error and clip(error, _QUOTE)
        return distinct(values_in(text, "response")), Moment(turn.known, turn)
    moment = Moment(sum(source.step < number for source in story.sources), None)
    if isinstance(step, DecisionStep):
        answer.subject = Subject(step=number, kind="decision", text=f"{clip(step.name, 60)} = {clip(step.choice, 200)}")
        return distinct(values_in({"reason": content_text(step.reason) + " ", "context": step.context})), moment
    field = next((name for name in _CONTENT_FIELDS if getattr(step, name, None) is not None), None)
    content = getattr(step, field) if field else None
    name = step.key if isinstance(step, MemoryStep) else getattr(step, "name", None) or getattr(step, "channel", "")
    version = f" {clip(step.version, 40)}" if isinstance(step, MemoryStep) and step.version is not None else ""
    result = None if content is None else clip(content, _QUOTE)
    answer.subject = Subject(step=number, kind=step.kind, text=clip(name, 100) + version, result=result)
    comes_from_outside = step.kind in ("memory_read", "value", "event")
    return [] if comes_from_outside else distinct(values_in(content, field or "")), moment


def _action_subject(number: int, actions: list[Action]) -> Subject:
    main = next((action for action in actions if action.effect.changes), actions[0])
    return Subject(
        step=number,
        kind="action",
        text="; ".join(action.spelled(_QUOTE) for action in actions),
        result=(main.failure or clip(main.output, _QUOTE)) if main.answered else None,
        failed=main.failure is not None,
        effect=main.effect,
        asked_at=main.asked_at,
    )


def _evidence(tracer: Tracer, values: list[Value], moment: Moment) -> list[Evidence]:
    """Identifiers without an origin first, then the others, then what may match by chance."""
    values = sorted(
        values, key=lambda value: (value.incidental and value.shape != "number", _SHAPES.index(value.shape))
    )
    ranked = []
    for value in values[:_MOST_VALUES]:
        evidence = tracer.trace(value, moment)
        # The model is free to word what it writes and searches for, so that has no origin to miss.
        stated = value.shape in ("number", "date") and value.argument != "command" and not evidence.too_short
        if evidence.origin or stated or not value.incidental:
            doubtful = evidence.origin is None or evidence.visible is False
            slight = value.shape == "word" or len(str(value.value)) < 2 or evidence.source_kind in ("tools", "written")
            ranked.append(((slight, not (doubtful and value.shape in _SHAPES[:3])), evidence))
    return [evidence for _, evidence in sorted(ranked, key=lambda pair: pair[0])]


def _behind_main_change(tracer: Tracer, answer: Explanation) -> list[Evidence]:
    """An answer such as "Done." has nothing to trace, but the call that it reports has."""
    main = main_change(answer.changes)
    action = next(
        (each for each in tracer.story.actions if main and each.step == main.steps[-1] and each.changed), None
    )
    if action is None or action.command or action.paths:
        return []
    return _evidence(tracer, arguments_of(action), tracer.moment_of(action))


def _mark_new_names(story: Story, answer: Explanation) -> None:
    own = [action for action in story.actions if answer.step in (action.step, action.asked_at)]
    for each in answer.evidence:
        each.new_name = each.origin is None and any(action.makes(str(each.value)) for action in own)
    answer.evidence.sort(key=lambda each: each.new_name)


def _bearing_on(answer: Explanation) -> list[Finding]:
    subject = answer.subject
    own = {answer.step, subject.asked_at if subject else None}
    links = [link for each in answer.evidence if each.shape in _SHAPES[:2] for link in (each, *each.chain)]
    behind = {link.origin.step for link in links if link.origin and not link.run_id}
    behind |= {number for each in answer.decisions for number in (each.step, *each.evidence)}
    return [
        finding
        for finding in answer.findings
        if not own.isdisjoint((finding.step, *(finding.steps if finding.kind != "unused_result" else ())))
        or (finding.step in behind and finding.kind in ("unsourced_value", "uncertain_decision", "dropped_fact"))
        or (finding.kind == "stale_memory" and finding.step <= (answer.step or 0))
        or (finding.step == (answer.step or 0) + 1 and subject and subject.asked_at == answer.step)
    ]


def _ending(story: Story) -> str | None:
    snapshot, last = story.snapshot, len(story.snapshot.steps)
    if snapshot.error_text:
        return f"The run ended after step {last} with {clip(snapshot.error_text, 240)}"
    if snapshot.status not in ("interrupted", "running", "cancelled"):
        return None
    state = "is still running" if snapshot.status == "running" else f"was {snapshot.status}"
    if waiting := next((step for step in reversed(snapshot.steps) if not step.finished), None):
        name = getattr(waiting, "model", None) or getattr(waiting, "name", None) or "a call"
        return f"The run {state}, waiting for {clip(name, 60)} at step {waiting.number}."
    return f"The run {state}, after step {last}."


def _limits(tracer: Tracer, answer: Explanation, turn: Turn | None) -> list[str]:
    snapshot, subject, limits = tracer.story.snapshot, answer.subject, []
    if subject is None:
        limits.append("The run recorded no answer.")
    elif subject.kind == "action" and turn is None:
        limits.append(f"No recorded model call asked for step {answer.step}, so what a model saw then is not known.")
    if (
        subject
        and subject.kind == "action"
        and not answer.decisions
        and all(q.kind in ("request", "proposal") for q in answer.quotes)
    ):
        limits.append(f"The agent recorded no reason for step {answer.step}.")
    lacks = {*snapshot.missing, *(turn.step.missing if turn else ())} - {"times", "usage", "model"}
    if lacks:
        limits.append(f"The source did not record: {', '.join(sorted(lacks)).replace('_', ' ')}.")
    if answer.contrast is None and verdict(snapshot.summary) == "bad":
        limits.append("No successful run of this task was found to compare with.")
    if tracer.story.has_attachments:
        limits.append("The model was also sent images or files, which were not searched.")
    if snapshot.summary.incomplete:
        limits.append("Some of the run could not be recorded.")
    if tracer.unread_runs:
        limits.append(f"{tracer.unread_runs} earlier runs of the session have expired, and could not be searched.")
    return limits
