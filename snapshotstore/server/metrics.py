"""Health, and the store's state in Prometheus's text format. No label holds recorded text."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from snapshotstore.analysis.alerts import current_alerts
from snapshotstore.errors import SnapshotStoreError, StoreUnavailable
from snapshotstore.jobs import all_jobs
from snapshotstore.retention.schedule import job_statuses
from snapshotstore.server.answers import answer, gives
from snapshotstore.server.parameters import TheStore
from snapshotstore.store import Store

router = APIRouter(tags=["monitoring"])
_HEALTH_SECONDS = 2


class Traffic:
    """Counted since the server started."""

    def __init__(self) -> None:
        self.responses: Counter[int] = Counter()
        self.spans: Counter[str] = Counter(accepted=0, rejected=0)


def _is_up(store: Store) -> bool:
    try:
        store.vault.catalog.runs.next_due()
        store.vault.objects.identity()
        store.vault.confirm_archive()
    except (SnapshotStoreError, OSError):
        return False
    return True


def _family(name: str, meaning: str, values: float | Mapping[str, float], label: str = "") -> Iterator[str]:
    name = f"snapstore_{name}"
    yield f"# HELP {name} {meaning}\n# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}\n"
    if isinstance(values, Mapping):
        yield from (f'{name}{{{label}="{key}"}} {value}\n' for key, value in values.items())
    else:
        yield f"{name} {values}\n"


def _of_store(store: Store) -> Iterator[str]:
    stats = store.stats()
    late = (store.now() - stats.overdue_since).total_seconds() if stats.overdue_since else 0
    yield from _family("runs", "Stored runs.", {tier.tier: tier.runs for tier in stats.tiers}, "tier")
    yield from _family("bytes", "Stored bytes.", {tier.tier: tier.bytes for tier in stats.tiers}, "tier")
    yield from _family("held_runs", "Runs under a hold.", stats.held)
    yield from _family("overdue_runs", "Runs past a deadline that no sweep has reached.", stats.overdue)
    yield from _family("overdue_event_records", "The same, of events outside runs.", stats.overdue_event_records)
    yield from _family("overdue_seconds", "How long the most overdue run has waited.", late)
    yield from _family("running_runs", "Open runs in this home.", stats.running)
    yield from _family("waiting_runs", "Ended runs in this home that are not yet in the archive.", len(stats.waiting))
    yield from _family("alerts_firing", "Alerts that fire.", sum(a.state == "firing" for a in current_alerts(store)))
    latest = {job.job: job.last for job in job_statuses(store.vault, all_jobs(store)) if job.last}
    started = {job: run.started.timestamp() for job, run in latest.items()}
    failed = {job: int(run.outcome in ("failed", "died")) for job, run in latest.items()}
    yield from _family("job_last_start_timestamp_seconds", "When each job last started.", started, "job_name")
    yield from _family("job_last_failed", "Whether each job's last run failed.", failed, "job_name")


def _exposition(store: Store, traffic: Traffic, followers: int) -> str:
    try:
        lines = list(_of_store(store)) if _is_up(store) else []
    except StoreUnavailable:
        lines = []
    responses = {str(status): count for status, count in sorted(dict(traffic.responses).items())}
    lines += _family("store_up", "Whether the catalog and the archive answered.", int(bool(lines)))
    lines += _family("http_responses_total", "HTTP responses.", responses, "code")
    lines += _family("spans_total", "Spans sent over OTLP.", dict(traffic.spans), "outcome")
    lines += _family("event_followers", "Open WebSockets.", followers)
    return "".join(lines)


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(request: Request, store: TheStore) -> Response:
    """In Prometheus's text format."""
    state = request.app.state
    return Response(_exposition(store, state.traffic, len(state.hub.clients)), media_type="text/plain; version=0.0.4")


@router.get("/health", responses=gives(dict[str, str]), openapi_extra={"security": []})
def health(request: Request, store: TheStore) -> Response:
    """Needs no token, so it names no cause, and asks the store at most every two seconds."""
    checked, healthy = request.app.state.health
    if checked is None or time.monotonic() - checked > _HEALTH_SECONDS:
        request.app.state.health = time.monotonic(), healthy
        request.app.state.health = time.monotonic(), (healthy := _is_up(store))
    if not healthy:
        raise StoreUnavailable("the archive or the catalog does not answer; `snapstore check` names the cause")
    return answer({"status": "ok"})
