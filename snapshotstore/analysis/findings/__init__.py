"""What in a run deserves a look, found by rules that do not depend on any tool's name."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from snapshotstore.analysis.findings.checks import skipped_checks
from snapshotstore.analysis.findings.churn import churn
from snapshotstore.analysis.findings.claims import false_successes
from snapshotstore.analysis.findings.decisions import uncertain_decisions
from snapshotstore.analysis.findings.finding import KINDS, SEVERITIES, Finding
from snapshotstore.analysis.findings.grounding import dropped_results, ungrounded_values
from snapshotstore.analysis.findings.memory import memory_uses, stale_reads
from snapshotstore.analysis.findings.repetition import loops, stalls
from snapshotstore.analysis.findings.unused import unused_results
from snapshotstore.analysis.provenance.tracing import Tracer
from snapshotstore.analysis.story import Story
from snapshotstore.records.snapshot import Snapshot

if TYPE_CHECKING:
    from snapshotstore.store import Store

__all__ = ["Finding", "find", "find_in", "ranked"]


def find(store: "Store | None", snapshot: Snapshot) -> list[Finding]:
    """The most telling first. Without a store, other runs and the `[tools]` configuration are left out."""
    return find_in(Tracer(Story(snapshot, store.config.tools if store else None), store))


def find_in(tracer: Tracer) -> list[Finding]:
    story = tracer.story
    decisions = [(each.number, each.name, each.choice, each.confidence, each.options) for each in story.decisions]
    return ranked(
        [
            *stale_reads(tracer.store, story.snapshot.summary, memory_uses(story)),
            *skipped_checks(story),
            *false_successes(story),
            *ungrounded_values(tracer),
            *dropped_results(story),
            *(finding for finding, _ in loops(story)),
            *uncertain_decisions(decisions),
            *stalls(story),
            *churn(story),
            *unused_results(tracer),
        ]
    )


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """By severity. Within one, kinds take turns, so that many findings of one kind hide no other."""
    counts: Counter[tuple[str, str]] = Counter()
    keyed = []
    for finding in findings:
        counts[finding.severity, finding.kind] += 1
        turn = counts[finding.severity, finding.kind]
        # A low finding of a weighty kind is one that was explained away, such as a guessed path that was right.
        order = KINDS.index(finding.kind) * (-1 if finding.severity == "low" else 1)
        keyed.append(((SEVERITIES.index(finding.severity), turn, order), finding))
    return [finding for _, finding in sorted(keyed, key=lambda pair: pair[0])]
