"""A view of a store in which one session is all there is.

The limit is set in the reader, under every question, so that nothing an answer says can come from another session.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator
from typing import Any

from msgspec import structs

from snapshotstore.errors import AmbiguousId, InvalidInput, RunNotFound
from snapshotstore.records.filters import RunFilter
from snapshotstore.records.masking import MASK
from snapshotstore.records.snapshot import Snapshot
from snapshotstore.records.summary import Summary
from snapshotstore.storage.reading import Found, Reader
from snapshotstore.storage.vault import Vault
from snapshotstore.store import Store

_ID_LENGTH = 32


class SessionReader(Reader):
    """A run of another session gets the same answer as one that never was."""

    def __init__(self, vault: Vault, session: str) -> None:
        super().__init__(vault)
        self._session = session

    def unsealed(self) -> list[Summary]:
        return [run for run in super().unsealed() if run.session == self._session]

    def find(self, wanted: RunFilter, **paging: Any) -> Iterator[Summary]:
        if wanted.session not in (None, self._session):
            return iter(())
        return map(self._without_strangers, super().find(structs.replace(wanted, session=self._session), **paging))

    def locate(self, run_id: str, *, whole: bool = False) -> Found | None:
        found = super().locate(run_id, whole=whole)
        if found is None or found.summary.session != self._session:
            return None
        return found._replace(summary=self._without_strangers(found.summary))

    def resolve(self, reference: str) -> str:
        prefix = str(reference).strip().lower()
        if len(prefix) == _ID_LENGTH and prefix.isalnum() and self._is_own(prefix):
            return prefix
        runs = self.find(RunFilter()) if 0 < len(prefix) < _ID_LENGTH else ()
        if prefix == "last":
            latest = max(runs, key=lambda run: (run.parent_id is None, run.created or run.started), default=None)
            matches = [latest.id] if latest else []
        else:
            matches = [run.id for run in runs if run.id.startswith(prefix)]
        if len(matches) > 1:
            raise AmbiguousId(f"{reference!r} starts several run ids; give more of the id")
        if not matches:
            raise self._not_found(reference)
        return matches[0]

    def _not_found(self, reference: str) -> RunNotFound:
        return RunNotFound(f"no run {reference!r} in this session; list_agent_runs lists the runs that are kept")

    def _is_own(self, run_id: str) -> bool:
        # Journals come first, so that a run that is being sealed is not missed.
        if any(run.id == run_id for run in self.unsealed()):
            return True
        listed = self._vault.catalog.runs.get(run_id)
        return listed is not None and listed.session == self._session

    def _without_strangers(self, run: Summary) -> Summary:
        if not (strangers := {run_id for run_id in run.ancestors if not self._is_own(run_id)}):
            return run
        links = {name: None for name in ("parent_id", "forked_from") if getattr(run, name) in strangers}
        ancestors = tuple(run_id for run_id in run.ancestors if run_id not in strangers)
        return structs.replace(run, ancestors=ancestors, correlation_id=run.id, **links)


def confined(store: Store, session: str) -> Store:
    """For reading only. It shares the store's connections, so close the store and not the view."""
    if session is None or not str(session).strip():
        raise InvalidInput("the session to confine the tools to is empty; name one, or leave it out to allow every run")
    recorded = store.filter(session=session).session or ""
    if MASK in recorded:
        raise InvalidInput("this session's name is masked as a credential, so others may share it; use another name")

    def open_by_id(reference: str | os.PathLike[str]) -> Snapshot:
        return view.load(str(reference))

    view = copy.copy(store)
    view.reader = SessionReader(store.vault, recorded)
    view.open = open_by_id  # type: ignore[method-assign]
    return view
