"""The answer once the steps are gone: from the decision log, and later from the summary."""

from typing import TYPE_CHECKING, Any

from snapshotstore.analysis.actions import clip
from snapshotstore.analysis.effects import call_effect
from snapshotstore.analysis.findings import Finding, ranked
from snapshotstore.analysis.findings.decisions import options_of, uncertain_decisions
from snapshotstore.analysis.findings.memory import stale_reads
from snapshotstore.analysis.verdicts import verdict
from snapshotstore.analysis.why.answer import Change, Choice, Explanation, Option
from snapshotstore.analysis.why.consequences import contrast
from snapshotstore.analysis.why.headline import headline
from snapshotstore.analysis.why.question import stems
from snapshotstore.errors import StepNotFound
from snapshotstore.records.summary import DecisionRecord, Summary
from snapshotstore.records.times import spell_moment

if TYPE_CHECKING:
    from snapshotstore.store import Store


def choice_of(step: int, kind: Any, decision: Any) -> Choice:
    """From a decision step, an entry of the log, or the little that a summary keeps."""
    options = options_of(getattr(decision, "options", None))
    options.pop(clip(decision.choice, 60), None)
    evidence = getattr(decision, "evidence", ())
    return Choice(
        step=step,
        kind=clip(kind, 60),
        choice=decision.choice,
        reason=decision.reason,
        confidence=decision.confidence if type(decision.confidence) in (int, float) else None,
        rejected=[Option(name, score) for name, score in options.items()],
        evidence=[number for number in evidence if type(number) is int] if type(evidence) is list else [],
        context=getattr(decision, "context", None),
    )


def find_in_remains(store: "Store", run: Summary, log: list[DecisionRecord] | None) -> list[Finding]:
    """The findings that outlive the steps: stale memory and uncertain decisions."""
    kept = log or run.decisions
    decisions = [(each.step, each.kind, each.choice, each.confidence, getattr(each, "options", None)) for each in kept]
    return ranked([*stale_reads(store, run, run.memory), *uncertain_decisions(decisions)])


def explain_remains(
    store: "Store", run: Summary, log: list[DecisionRecord] | None, answer: Explanation, step: int | None
) -> Explanation:
    if step is not None and not 1 <= step <= run.steps:
        raise StepNotFound(f"run {run.id[:12]} had no step {step}; it had {run.steps}")
    answer.basis, answer.step = "decisions" if log else "summary", step
    answer.findings = find_in_remains(store, run, log)
    choices = [choice_of(each.step, each.kind, each) for each in log or run.decisions] if run.decision_count else []
    first_uses = {} if run.decision_count else {each.choice: each.step for each in run.decisions}
    for name, count in run.tools.items():
        if (effect := call_effect(name, config=store.config.tools)).changes:
            steps = [first_uses[name]] if name in first_uses else []
            answer.changes.append(Change(steps, f"{name}, called {count}×; its arguments and outcome expired", effect))
    if answer.question is not None:
        wanted = set(stems(answer.question))
        texts = {each.step: f"{each.kind} {each.choice} {each.reason or ''}" for each in choices}
        texts |= {number: name for name, number in first_uses.items()}
        fit, best = max(((len(wanted & set(stems(text))), number) for number, text in texts.items()), default=(0, 0))
        answer.step = step = best if fit else None
    answer.decisions = choices if step is None else [each for each in choices if each.step <= step][-1:]
    answer.contrast = contrast(store, run, step)
    gone = f"The steps expired at {spell_moment(run.deadlines.full)}, so no value can be traced"
    if log:
        answer.limits.append(f"{gone}. The decision log is kept until {spell_moment(run.deadlines.decisions)}.")
    else:
        answer.limits.append(f"{gone}. Only the summary remains.")
    relevant = [finding for finding in answer.findings if step is None or finding.step <= step]
    used = next((name for name, number in first_uses.items() if number == step), None)
    if answer.question is not None and step is None:
        answer.headline = "Nothing that remains of the run fits the question."
    elif relevant or answer.decisions or answer.contrast:
        answer.headline = headline(answer, relevant, went_wrong=verdict(run) == "bad")
    elif used:
        answer.headline = f"Step {step} called {used}. The summary does not hold why."
    else:
        calls = ", ".join(f"{name} (first at step {number})" for name, number in first_uses.items())
        answer.headline = "The agent recorded no decision" + (f" up to step {step}" if step else "")
        answer.headline += ", so the summary does not hold why." + (f" It called {calls}." if calls else "")
    return answer
