"""Recorded decisions that could easily have gone another way."""

from collections.abc import Iterable, Iterator
from math import isfinite
from typing import Any

from snapshotstore.analysis.actions import clip
from snapshotstore.analysis.findings.finding import Finding

_LOW_CONFIDENCE = 0.6
_NEAR_TIE = 0.1


def options_of(options: Any) -> dict[str, Any]:
    """Each option's name, with its score if it has one."""
    if isinstance(options, dict):
        return {clip(name, 60): score for name, score in options.items()}
    return dict.fromkeys(clip(option, 60) for option in options) if isinstance(options, list) else {}


def _is_score(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300 and isfinite(value)


def uncertain_decisions(decisions: Iterable[tuple[int, Any, Any, Any, Any]]) -> Iterator[Finding]:
    """Takes each decision's step, kind, choice, confidence and options."""
    for step, kind, choice, confidence, options in decisions:
        scores = {name: score for name, score in options_of(options).items() if _is_score(score)}
        own, chose = scores.pop(clip(choice, 60), None), f'{clip(kind, 40)} chose "{clip(choice, 60)}"'
        rival = max(scores, key=scores.__getitem__, default=None)
        if own is not None and rival is not None:
            scale = max(abs(own), abs(scores[rival]), 1)
            if abs(own - scores[rival]) <= _NEAR_TIE * scale + 1e-9:
                message = f'{chose} ({own:g}) in a near tie with "{rival}" ({scores[rival]:g})'
                yield Finding("uncertain_decision", step, message, "medium")
                continue
            if 0 <= own < scores[rival] <= 1:
                message = f'{chose} ({own:g}) although "{rival}" scored higher ({scores[rival]:g})'
                yield Finding("uncertain_decision", step, message, "medium")
                continue
        if _is_score(confidence) and 0 <= confidence < _LOW_CONFIDENCE:
            yield Finding("uncertain_decision", step, f"{chose} with a confidence of only {confidence:g}", "medium")
