"""`snapstore alerts`."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import click

from snapshotstore.cli import text
from snapshotstore.cli.common import json_option, limit_option, print_json, with_store
from snapshotstore.errors import StoreUnavailable
from snapshotstore.store import Store

if TYPE_CHECKING:
    from snapshotstore.analysis.alerts import Alert

_BLOCKS = "▁▂▃▄▅▆▇█"
_RUNS_SHOWN, _POINTS_SHOWN = 4, 60


@click.command("alerts")
@click.option("--name", help="Alerts of this task.")
@click.option("--firing", is_flag=True, help="Leave out those that have resolved.")
@click.option("--send", is_flag=True, help="Also tell the log and the webhook, as the scheduled job does.")
@click.option("--check", is_flag=True, help="Exit with 1 if an alert is firing.")
@limit_option(20)
@json_option
@with_store
def alerts_command(
    store: Store, name: str | None, firing: bool, send: bool, check: bool, limit: int, as_json: bool
) -> int:
    """Test the latest runs against their baselines, and show the alerts, firing ones first.

    \b
    Example:
      snapstore alerts --name refund
    """
    from snapshotstore.analysis.alerts import current_alerts, evaluate
    from snapshotstore.jobs import alert_job

    name = store.filter(name=name).name
    sent = alert_job(store) if send else None
    if send:
        alerts = current_alerts(store, name=name, series=True, limit=limit + 1)
    else:
        alerts = evaluate(store, name=name, limit=limit + 1).alerts
    alerts = [alert for alert in alerts if alert.state == "firing" or not firing]
    if as_json:
        print_json(alerts[:limit])
    elif alerts:
        click.echo(render(alerts[:limit], store.now()))
        if len(alerts) > limit:
            click.echo(text.dim(f"These are the first {limit}; --limit shows more."), err=True)
    else:
        least = store.config.alerts.min_baseline + min(store.config.alerts.window, store.config.alerts.token_window)
        click.echo(f"No alerts. A task needs at least {least} runs before its drift can be told.", err=True)
    if sent and not sent.ok:
        raise StoreUnavailable(f"the webhook has not had every alert: {sent.undelivered}")
    return int(check and any(alert.state == "firing" for alert in alerts))


def render(alerts: Sequence[Alert], now: datetime) -> str:
    return "\n\n".join("\n".join(_lines(alert, now)) for alert in alerts)


def _lines(alert: Alert, now: datetime) -> list[str]:
    state = click.style(alert.state, fg="red" if alert.state == "firing" else "green", bold=True)
    times = f"{alert.id}, fired {text.relative(alert.fired, now)}"
    times += f", {alert.resolution} {text.relative(alert.resolved, now)}" if alert.resolved else ""
    runs = " ".join(run_id[: text.SHORT_ID] for run_id in alert.runs[:_RUNS_SHOWN])
    runs += f" and {len(alert.runs) - _RUNS_SHOWN} more" if len(alert.runs) > _RUNS_SHOWN else ""
    lines = [f"{state}  {text.one_line(alert.message)}", text.dim(f"  {times}"), f"  runs: {runs}"]
    levels = [point.level for point in alert.series]
    if levels and alert.kind not in ("stopped", "hanging") and (spread := max(levels) - min(levels)):
        shown = levels[:: -(-len(levels) // _POINTS_SHOWN)]
        lines.append("  " + "".join(_BLOCKS[round((level - min(levels)) / spread * 7)] for level in shown))
    return lines
