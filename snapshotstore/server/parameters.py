"""What routes are given: the store, and the filters that choose runs."""

import re
from itertools import islice
from typing import Annotated, Literal, NamedTuple

from fastapi import Depends, Path, Query
from msgspec import structs
from starlette.requests import HTTPConnection

from snapshotstore.analysis.sessions import family
from snapshotstore.errors import InvalidInput, RunNotFound
from snapshotstore.records.filters import RunFilter
from snapshotstore.records.summary import STATUSES, Summary
from snapshotstore.records.times import from_micros, to_micros
from snapshotstore.storage.catalog.index import Position
from snapshotstore.store import Store

_CURSOR = r"(-?\d{1,16})\.(-?\d{1,16})\.([0-9a-f]{32})"
_TIME = "An age such as 2h, or an ISO 8601 time, UTC by default."


async def _store(connection: HTTPConnection) -> Store:
    store: Store = connection.app.state.store
    return store


TheStore = Annotated[Store, Depends(_store)]
RunId = Annotated[str, Path(description="A run's id, a unique prefix of it, or `last`.")]
Level = Literal["debug", "info", "warn", "error"]


def _run_filter(
    store: TheStore,
    name: str | None = None,
    status: Annotated[str | None, Query(json_schema_extra={"enum": list(STATUSES)})] = None,
    session_id: str | None = None,
    parent_run_id: str | None = None,
    correlation_id: str | None = None,
    label: str | None = None,
    tag: Annotated[list[str] | None, Query(description="KEY=VALUE. May be repeated.")] = None,
    since: Annotated[str | None, Query(description=_TIME)] = None,
    until: Annotated[str | None, Query(description=_TIME)] = None,
) -> RunFilter:
    """An empty value, as a form sends it, is no condition."""
    tags: dict[str, str] = {}
    for pair in filter(None, tag or ()):
        key, equals, value = pair.partition("=")
        if not equals or tags.setdefault(key, value) != value:
            raise InvalidInput(f"tag {pair!r}: write KEY=VALUE, with each key once")
    given = {"name": name, "status": status, "label": label, "correlation_id": correlation_id}
    given |= {"session": session_id, "since": since, "until": until}
    given["parent_id"] = parent_run_id and store.reader.resolve(parent_run_id)
    return store.filter(tags=tags, **{key: value or None for key, value in given.items()})


Wanted = Annotated[RunFilter, Depends(_run_filter)]


class RunPage(NamedTuple):
    runs: list[Summary]
    cursor: str | None
    """Gives the next page, if there is one."""


def _position(cursor: str) -> Position:
    if not (match := re.fullmatch(_CURSOR, cursor, re.ASCII)):
        raise InvalidInput("that is not a cursor; pass the last page's X-Next-Cursor unchanged")
    return from_micros(int(match[1])), from_micros(int(match[2])), match[3]


def run_page(
    store: Store,
    wanted: RunFilter,
    limit: int,
    cursor: str | None,
    family_session: str | None = None,
    run_id: str | None = None,
) -> RunPage:
    before = _position(cursor) if cursor else None
    if family_session or run_id:
        runs = _named(store, run_id) if run_id else []
        if family_session:
            wanted, named = structs.replace(wanted, session=None), {run.id for run in runs}
            runs = [run for run in family(store, family_session) if not run_id or run.id in named]
        runs = [run for run in runs if wanted.matches(run) and (not before or run.position < before)]
        runs.sort(key=lambda run: run.position, reverse=True)
    else:
        runs = list(islice(store.find(wanted, before=before, page=limit + 1), limit + 1))
    if len(runs) <= limit:
        return RunPage(runs, None)
    started, created, last = runs[limit - 1].position
    return RunPage(runs[:limit], f"{to_micros(started)}.{to_micros(created)}.{last}")


def _named(store: Store, run_id: str) -> list[Summary]:
    try:
        return [store.summary(run_id)]
    except RunNotFound:
        return []
