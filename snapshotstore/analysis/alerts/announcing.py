"""Tells the log and the webhook of each firing and each resolution, once."""

from __future__ import annotations

import logging
import time
from datetime import timedelta
from typing import TYPE_CHECKING

from msgspec import structs

from snapshotstore.analysis.alerts.describing import describe
from snapshotstore.analysis.alerts.state import State
from snapshotstore.analysis.alerts.types import Alert, AlertReport
from snapshotstore.config import AlertsConfig
from snapshotstore.records.jsonio import to_json

if TYPE_CHECKING:
    from snapshotstore.store import Store

log = logging.getLogger("snapshotstore")
_NEWS_FOR = timedelta(days=1)
_LONGEST_PAUSE = 30


def announce(store: Store, state: State, report: AlertReport) -> None:
    """What the webhook does not take stays due for a day. A failure ends this round, which keeps the order."""
    config = store.config.alerts
    for incident in sorted(state.incidents, key=lambda each: each.fired):
        stages = 2 if incident.resolved else 1
        due = min(incident.logged, incident.sent if config.webhook_url else stages) < stages
        if not due or store.now() - incident.noticed > _NEWS_FOR or not (alert := describe(store, state, incident)):
            continue
        news = [structs.replace(alert, state="firing", resolved=None, resolution=None), alert][:stages]
        for each in news[incident.logged :]:
            firing = each.state == "firing"
            log.log(logging.WARNING if firing else logging.INFO, "alert %s %s: %r", each.id, each.state, each.message)
            # An event outlives an erasure of the runs, so it names neither task nor tag.
            store.notify("warn" if firing else "info", f"alert {each.id} {each.state}: {each.kind}")
        incident.logged = stages
        for each in news[incident.sent :] if config.webhook_url else ():
            report.undelivered = report.undelivered or _deliver(config, each)
            if report.ok:
                incident.sent, report.sent = incident.sent + 1, report.sent + 1
                state.save()
    state.save()


def _deliver(config: AlertsConfig, alert: Alert) -> str | None:
    """Returns why it failed. That never holds the address, which is often a secret."""
    from http.client import HTTPException
    from urllib.error import HTTPError, URLError
    from urllib.request import HTTPRedirectHandler, Request, build_opener

    class NoRedirects(HTTPRedirectHandler):
        """A redirected POST becomes a GET, whose success would mean nothing."""

        def redirect_request(self, *_: object) -> None:
            return None

    # Chat services read <...> in `text` as a mention or a link.
    text = f"[{alert.state}] {alert.message}".replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    headers = {"Content-Type": "application/json", "Idempotency-Key": f"{alert.id}-{alert.state}"}
    request = Request(str(config.webhook_url), to_json({"text": text, "alert": alert}).encode(), headers)
    problem, pause = None, 0.0
    for attempt in range(config.webhook_attempts):
        time.sleep(min(pause, _LONGEST_PAUSE))
        pause = config.webhook_pause * 2**attempt
        try:
            build_opener(NoRedirects).open(request, timeout=config.webhook_timeout).close()
            return None
        except HTTPError as error:
            error.close()
            problem = f"it answered {error.code}"
            if error.code < 500 and error.code not in (408, 429):
                return f"{problem}; check alerts.webhook_url"
            if (wait := error.headers.get("Retry-After", "")).isdecimal():
                pause = max(pause, int(wait))
        except (OSError, HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else error
            problem = f"it could not be reached ({type(cause).__name__})"
    return problem
