"""The one sentence that an explanation leads with."""

from snapshotstore.analysis.actions import clip
from snapshotstore.analysis.findings.finding import Finding
from snapshotstore.analysis.provenance.evidence import Evidence
from snapshotstore.analysis.why.answer import Explanation
from snapshotstore.analysis.why.consequences import main_change

_WASTE = ("loop", "stalled", "churn")


def headline(answer: Explanation, relevant: list[Finding], *, went_wrong: bool, ending: str | None = None) -> str:
    """`ending` says how a run broke off. `relevant` are the findings that bear on the subject, ranked."""
    contrast, subject, top = answer.contrast, answer.subject, relevant[0] if relevant else None
    whole_run = subject is None or subject.kind == "answer"
    failure = next((each for each in answer.failures if each.late), None)
    if ending:
        return ending
    if top and top.severity == "high":
        return stated(top)
    if contrast and contrast.telling and went_wrong and (whole_run or contrast.step == answer.step):
        return f"A successful run ({contrast.run_id[:12]}) {contrast.lines[0]}"
    if top and top.severity == "medium" and (top.kind not in _WASTE or not failure):
        return stated(top)
    if subject and subject.failed:
        return f"Step {subject.step} failed: {subject.result}"
    if failure:
        what = f"{clip(failure.text, 90)} ({failure.failure})"
        return f"Step {failure.steps[-1]} failed and was never seen to succeed: {what}"
    amounts = (each for each in answer.evidence if each.shape == "number" and not (each.origin or each.too_short))
    if subject and subject.effect and subject.effect.changes and (amount := next(amounts, None)):
        claimed = f" but the model's own words at step {amount.claimed_at}" if amount.claimed_at else ""
        return f"Step {subject.step}: {amount.argument} = {amount.value} comes from nothing in the record{claimed}."
    if answer.decisions:
        decision = answer.decisions[-1]
        reason = f": {clip(decision.reason, 160)}" if decision.reason else ", and recorded no reason."
        return f'At step {decision.step} the agent decided {decision.kind} = "{clip(decision.choice, 60)}"{reason}'
    if (main := main_change(answer.changes)) and whole_run and answer.basis == "snapshot":
        which = "only change" if len(answer.changes) == 1 else f"main change, of {len(answer.changes)},"
        return f"The run's {which} was at step {main.steps[-1]}: {clip(main.text, 140)} (no rule finds a fault)"
    if whole_run and went_wrong and answer.basis == "snapshot" and answer.unused_tools:
        return f"No call up to the answer at step {answer.step} appears to have changed anything."
    if reasoning := next((quote for quote in answer.quotes if quote.kind in ("reasoning", "said")), None):
        return f'At step {reasoning.step} the model said: "{reasoning.text}"'
    traced = [each for each in answer.evidence if each.origin and not each.too_short]
    if traced:
        best = max(traced, key=lambda each: (each.shape in ("identifier", "path"), len(each.chain)))
        used = f"Step {answer.step} used" if answer.step else "The answer has"
        return f"{used} {clip(best.value, 60)} from {spell_origin(best)}{_root(best)}."
    return f"The record holds no reason for {f'step {answer.step}' if answer.step else 'this run'}."


def stated(finding: Finding) -> str:
    return f"Step {finding.step}: {finding.message}"


def spell_origin(evidence: Evidence) -> str:
    if evidence.origin is None:
        return "nowhere in the record"
    step = f"step {evidence.origin.step}" if evidence.origin.step else "the start"
    return f"{evidence.source} at {step}" + (f" of run {evidence.run_id[:12]}" if evidence.run_id else "")


def _root(evidence: Evidence) -> str:
    if not evidence.chain:
        return ""
    return f", which goes back to {clip(evidence.chain[-1].value, 60)} from {spell_origin(evidence.chain[-1])}"
