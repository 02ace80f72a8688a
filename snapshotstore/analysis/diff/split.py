"""Many runs of one task: what the bad ones do that the good ones do not, and the other way round."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from msgspec import structs

from snapshotstore.analysis.actions import clip
from snapshotstore.analysis.diff.moves import Move, moves_of, spelled, summary_of
from snapshotstore.analysis.diff.types import Call, Parting, Split
from snapshotstore.analysis.verdicts import verdict
from snapshotstore.config import ToolsConfig
from snapshotstore.errors import InvalidInput
from snapshotstore.records.snapshot import Snapshot
from snapshotstore.records.summary import Summary

_LEAST_SEPARATION = 0.3
_LISTED = 12


def split_runs(runs: Sequence[Snapshot | Summary], config: ToolsConfig | None = None) -> Split:
    verdicts = {summary_of(run).id: verdict(summary_of(run)) for run in runs}
    good, bad, unknown = ([key for key, said in verdicts.items() if said == v] for v in ("good", "bad", "unknown"))
    if not good or not bad:
        raise InvalidInput(
            f"{len(good)} of these runs went well and {len(bad)} badly, and the comparison needs one of each; "
            "add runs, or mark one with `snapstore label ID wrong`"
        )
    judged = [run for run in runs if verdicts[summary_of(run).id] != "unknown"]
    examples: dict[Hashable, tuple[Call, str]] = {}
    steps: dict[Hashable, dict[str, dict[str, int]]] = defaultdict(lambda: {"good": {}, "bad": {}})
    for run, moves in zip(judged, moves_of(judged, config)[0], strict=True):
        run_id = summary_of(run).id
        for move in moves:
            for trait, call, words in _traits(move):
                examples.setdefault(trait, (call, words))
                steps[trait][verdicts[run_id]].setdefault(run_id, move.call.step)
    partings: dict[Hashable, Parting] = {}
    for trait, did in steps.items():
        lead = len(did["good"]) / len(good) - len(did["bad"]) / len(bad)
        if abs(lead) >= _LEAST_SEPARATION:
            call, words = examples[trait]
            shares = f"{len(did['good'])} of {len(good)} good runs, {len(did['bad'])} of {len(bad)} bad ones"
            parting = Parting(
                call=call,
                typical_of="good" if lead > 0 else "bad",
                good=did["good"],
                bad=did["bad"],
                separation=round(abs(lead), 3),
                message=f"{words}: {shares}",
            )
            # Traits of the very same steps say one thing, and the first is the broadest.
            partings.setdefault((call.kind, call.name, *did["good"].items(), *did["bad"].items()), parting)
    ranked = sorted(partings.values(), key=lambda each: (-each.separation, not each.call.changes, each.call.step))
    whole = all(isinstance(run, Snapshot) for run in judged)
    return Split(
        depth="steps" if whole else "summaries", good=good, bad=bad, left_out=unknown, partings=ranked[:_LISTED]
    )


def _traits(move: Move) -> Iterator[tuple[Hashable, Call, str]]:
    """That the call was made at all, that it was made so, and each of its arguments."""
    call, bare, failed = move.call, structs.replace(move.call, arguments=None), " failed" * move.call.failed
    yield (move.name, failed), bare, spelled(bare) + failed
    if call.kind == "memory_read":
        version = clip(move.result["version"], 40)
        yield (move.name, "version", version), call, f"{spelled(call)} at version {version}"
    elif move.values and not failed:
        yield move.key, call, spelled(call)
        if call.changes and len(move.values) > 1:
            for path, value in sorted(move.values, key=lambda pair: pair[0]):
                if value != "<text>":
                    shown = clip(value[0] if isinstance(value, tuple) else value, 40)
                    yield (move.name, "field", path, value), call, f"{spelled(bare)} with {path.lstrip('.')} = {shown}"
