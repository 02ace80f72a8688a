"""Where the marks of a chart go, in percent of its width and height."""

from typing import NamedTuple

from snapshotstore.analysis.alerts import Alert, Point
from snapshotstore.analysis.ledger import StepCost

_MOST_BARS = 240


class Dot(NamedTuple):
    x: float
    y: float
    level: float
    point: Point


class AlertChart(NamedTuple):
    dots: list[Dot]
    top: float
    baseline: float
    threshold: float
    fired: float | None


def alert_chart(alert: Alert) -> AlertChart | None:
    """Runs are spaced evenly, since the windows that an alert compares are counted in runs."""
    if len(points := alert.series) < 2:
        return None
    top = max(alert.threshold, alert.baseline, *(max(point.value, point.level) for point in points)) or 1

    def height(value: float) -> float:
        return round(100 - 100 * max(value, 0) / top, 2)

    dots = [
        Dot(round(100 * index / (len(points) - 1), 2), height(point.value), height(point.level), point)
        for index, point in enumerate(points)
    ]
    fired = next((dot.x for dot in reversed(dots) if dot.point.at <= alert.fired), None)
    return AlertChart(dots, top, height(alert.baseline), height(alert.threshold), fired)


def token_bars(steps: list[StepCost]) -> list[StepCost]:
    """The model calls. Of a long run, the largest in each stretch, so that no spike is lost."""
    calls = [step for step in steps if step.kind == "model"]
    stretch = -(-len(calls) // _MOST_BARS) or 1
    return [
        max(calls[start : start + stretch], key=lambda call: call.input_tokens + call.output_tokens)
        for start in range(0, len(calls), stretch)
    ]
