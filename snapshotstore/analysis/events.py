"""Diagnostic events, from inside runs and outside them: the stored ones, and new ones as they are recorded."""

import contextlib
import heapq
import json
import logging
import threading
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import chain
from typing import Any

from msgspec import Struct, field, structs

from snapshotstore.errors import DamagedSnapshot, InvalidInput, RunNotFound, SnapshotExpired, StoreUnavailable
from snapshotstore.records.filters import RunFilter
from snapshotstore.records.steps import LEVELS, EventStep
from snapshotstore.records.summary import Summary
from snapshotstore.records.times import utc_now
from snapshotstore.storage.tailing import EventTail
from snapshotstore.store import Store

log = logging.getLogger("snapshotstore")
CHANNELS = ("agent.state", "rpc", "message", "schedule", "lifecycle", "workflow", "mcp")
POLL_SECONDS = 0.15
# How far another host's clock may be behind, and how long its catalog transaction may take.
_LISTING_SLACK = timedelta(seconds=15)
_MOST_WAITING = 10_000


class Event(Struct):
    id: str
    at: datetime
    level: str
    channel: str
    summary: str
    data: Any
    run_id: str | None
    """None, like `step` and `name`, for an event outside any run."""
    step: int | None
    name: str | None
    session: str | None


class EventFilter(Struct, frozen=True, kw_only=True):
    runs: RunFilter = field(default_factory=RunFilter)
    """Its `since` and `until` apply to the events' own times."""
    run_id: str | None = None
    channels: tuple[str, ...] = ()
    levels: tuple[str, ...] = ()
    text: str | None = None
    """Looked for in the summary and the data, in any case."""

    def __post_init__(self) -> None:
        if unknown := set(self.levels) - set(LEVELS):
            raise InvalidInput(f"{unknown.pop()!r} is not a level; use one of {', '.join(LEVELS)}")

    @property
    def owners(self) -> RunFilter:
        return structs.replace(self.runs, since=None, until=None, diagnostics=True)

    def matches(self, event: Event) -> bool:
        return (
            self.run_id in (None, event.run_id)
            and (not self.channels or event.channel in self.channels)
            and (not self.levels or event.level in self.levels)
            and (self.runs.since is None or event.at >= self.runs.since)
            and (self.runs.until is None or event.at < self.runs.until)
            and (not self.text or any(self.text.casefold() in _text(part).casefold() for part in _searched(event)))
        )


def levels_from(lowest: str | None) -> tuple[str, ...]:
    """A level and those above it."""
    if lowest is None:
        return ()
    return LEVELS[LEVELS.index(lowest) :] if lowest in LEVELS else (lowest,)


def _searched(event: Event) -> list[Any]:
    return [event.summary] if event.data is None else [event.summary, event.data]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _event(run: Summary, number: int, at: datetime | None, level: Any, channel: Any, summary: Any, data: Any) -> Event:
    run_id, step, name = (None, None, None) if run.diagnostics else (run.id, number, run.name)
    words = _text(level or "info"), _text(channel or ""), _text(summary or "")
    return Event(f"{run.id}-{number}", at or run.started, *words, data, run_id, step, name, run.session)


def _stored_events(store: Store, run_id: str) -> list[Event]:
    snapshot = store.load(run_id).plain
    return [
        _event(snapshot.summary, step.number, step.started, step.level, step.channel, step.summary, step.data)
        for step in snapshot.steps.of(EventStep)
    ]


def _kept_events(store: Store, run_id: str) -> list[Event]:
    try:
        return _stored_events(store, run_id)
    except (RunNotFound, SnapshotExpired):
        return []
    except DamagedSnapshot as error:
        log.warning("its events are left out: %s", error)
        return []


def events(store: Store, wanted: EventFilter | None = None, *, limit: int = 50) -> list[Event]:
    """The latest events, newest first. Only the runs that can hold one of them are opened."""
    wanted, now = wanted or EventFilter(), store.now()
    if wanted.run_id:
        return [event for event in reversed(_stored_events(store, wanted.run_id)) if wanted.matches(event)][:limit]
    owners, since, until = wanted.owners, wanted.runs.since, wanted.runs.until
    local = [(None, run) for run in store.reader.unsealed() if run.events and owners.matches(run)]
    latest: list[tuple[datetime, str, int, Event]] = []
    opened: set[str] = set()
    for bound, run in chain(local, store.vault.catalog.runs.with_events(owners)):
        floor = latest[0][0] if len(latest) == limit else since
        if floor and bound and bound < floor:
            break
        outside = (floor and run.ended and run.ended < floor) or (until and run.started >= until)
        lacking = wanted.levels == ("error",) and not run.error_events
        if outside or lacking or run.id in opened or run.tier_at(now) != "full":
            continue
        opened.add(run.id)
        for order, event in enumerate(filter(wanted.matches, _kept_events(store, run.id))):
            (heapq.heappushpop if len(latest) == limit else heapq.heappush)(latest, (event.at, run.id, order, event))
    return [entry[-1] for entry in sorted(latest, reverse=True)]


class _Progress(Struct):
    tail: EventTail | None = None
    step: int = 0
    """The last event that was read."""
    count: int = 0
    settled: bool = False
    noticed: float = 0


class Follower:
    """Each `poll` gives the events recorded since the one before: from this home's journals as they are written,
    and from any other home that shares the catalog once their run is sealed."""

    def __init__(self, store: Store, wanted: EventFilter | None = None) -> None:
        self._store, self._wanted = store, wanted or EventFilter()
        self.since, self._listed_since = store.now(), utc_now()
        self._runs: dict[str, _Progress] = {}
        self._waiting: list[tuple[Summary, Event]] = []
        self._failing: set[str] = set()
        self._from_sources: dict[tuple[object, ...], str] = {}

    def poll(self) -> list[Event]:
        """While the archive is down, events wait, since an erasure could not be ruled out."""
        # A journal is removed only after it is indexed, so in this order no run slips between the two.
        for run_id in self._store.vault.journals.ids():
            self._read_journal(run_id)
        ready: list[Event] = []
        with self._tolerating("events of sealed runs"):
            self._read_catalog()
        with self._tolerating("events"):
            ready = self._release()
        del self._waiting[:-_MOST_WAITING]
        return ready

    @contextlib.contextmanager
    def _tolerating(self, what: str) -> Iterator[None]:
        try:
            yield
        except StoreUnavailable as error:
            if what not in self._failing:
                log.warning("%s wait: %s", what, error)
            self._failing.add(what)
        else:
            self._failing.discard(what)

    def _progress(self, run_id: str) -> _Progress:
        progress = self._runs.setdefault(run_id, _Progress())
        progress.noticed = time.monotonic()
        return progress

    def _read_journal(self, run_id: str) -> None:
        progress, journal = self._progress(run_id), self._store.vault.journals.open(run_id)
        tail = progress.tail = progress.tail or EventTail()
        if journal is None or journal.size == tail.offset:
            return
        try:
            if lines := [line for line in tail.advance(journal) if line["n"] > progress.step]:
                run = tail.summary()
                progress.step, progress.count = lines[-1]["n"], progress.count + len(lines)
                if not journal.is_live() and (ended := self._store.reader.journalled(run_id)):
                    run = ended.summary
                for line in lines:
                    at = run.started + timedelta(microseconds=line.get("at", 0))
                    self._offer(
                        run, _event(run, line["n"], at, *map(line.get, ("level", "channel", "summary", "data")))
                    )
        except DamagedSnapshot as error:
            log.debug("cannot follow run %s: %s", run_id[:12], error)

    def _read_catalog(self) -> None:
        index, looked, began = self._store.vault.catalog.runs, utc_now(), time.monotonic()
        for run_id in index.ids_with_events(self._listed_since - _LISTING_SLACK):
            progress = self._progress(run_id)
            if progress.settled or (run := index.get(run_id)) is None:
                continue
            if run.events > progress.count and (run.ended or run.started) >= self.since:
                for event in _kept_events(self._store, run_id)[progress.count :]:
                    self._offer(run, event)
            progress.tail, progress.settled, progress.step = None, True, run.steps
        self._listed_since = looked
        oldest = began - _LISTING_SLACK.total_seconds()
        self._runs = {run_id: progress for run_id, progress in self._runs.items() if progress.noticed >= oldest}

    def _offer(self, run: Summary, event: Event) -> None:
        if event.at >= self.since and self._wanted.owners.matches(run) and self._wanted.matches(event):
            # A source that grows makes a new run, which repeats the events of the run that it supersedes.
            key, first = (run.source, event.at, event.channel, event.summary), self._from_sources
            if not run.source or first.setdefault(key, run.id) == run.id:
                self._waiting.append((run, event))
            if len(first) > _MOST_WAITING:
                del first[next(iter(first))]

    def _release(self) -> list[Event]:
        if not self._waiting:
            return []
        tombstones, now = self._store.reader.tombstones(), self._store.now()
        runs = {run.id: run for run, _ in self._waiting}
        kept = {run.id for run in runs.values() if run.tier_at(now) == "full" and not tombstones.covering(run)}
        ready = [event for run, event in self._waiting if run.id in kept]
        self._waiting.clear()
        return sorted(ready, key=lambda event: event.at)


def follow(
    store: Store, wanted: EventFilter | None = None, *, backlog: int = 0, stop: threading.Event | None = None
) -> Iterator[Event]:
    """The last `backlog` events and then each new one, oldest first, until `stop` is set."""
    wanted, stop = wanted or EventFilter(), stop or threading.Event()
    follower = Follower(store, wanted)

    def stream() -> Iterator[Event]:
        if backlog:
            until = min(follower.since, wanted.runs.until or follower.since)
            earlier = structs.replace(wanted, runs=structs.replace(wanted.runs, until=until))
            yield from reversed(events(store, earlier, limit=backlog))
        while not stop.is_set():
            yield from follower.poll()
            stop.wait(POLL_SECONDS)

    return stream()
