"""Turns arriving spans into runs.

A trace's spans are kept inside its run, so they are masked, made durable, expired and erased as the run is, with or
without a server. Spans that come later are merged with them into a new run, which supersedes the old.
"""

import contextlib
import json
import re
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import Any

import msgspec
from msgspec import Struct, field, structs

from snapshotstore.errors import DamagedSnapshot, InvalidInput, RunNotFound, SnapshotExpired, StoreUnavailable
from snapshotstore.formats.importers import genai
from snapshotstore.formats.importers.common import content_id, word
from snapshotstore.formats.importers.otlp import Span, trace_drafts, traces
from snapshotstore.records.drafts import RunDraft, StepDraft
from snapshotstore.records.filters import RunFilter
from snapshotstore.records.masking import MASK, Masker
from snapshotstore.records.packing import MASKED, Named, Packer, Prepacked
from snapshotstore.records.times import from_micros
from snapshotstore.records.unpacking import simplify, unpack
from snapshotstore.retention.intake import supersede
from snapshotstore.storage.tombstones import Tombstone, Tombstones
from snapshotstore.store import Store

MOST_SPANS = 100_000
STEM = 20
"""The runs that one trace makes as it grows share so many digits of their ids."""
_LOCK_SECONDS = 8
_NO_SUMMARY = {"decisions": "0s", "summary_after_downgrade": "0s"}
_IDS = re.compile(r"(?!0{32})[0-9a-f]{32} (?!0{16})[0-9a-f]{16}")
# A user's own masking pattern, such as one for card numbers, must not make two traces look alike.
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")
_JSON_KEY = re.compile(r'"([\w.-]{3,80})"\s*:')
Refusals = dict[str, str]
"""Why, by trace id."""


class Receipt(Struct):
    rejected: int = 0
    reasons: set[str] = field(default_factory=set)


class Ingest:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: list[tuple[list[Span], Future[Refusals]]] = []
        self._queueing, self._writing = threading.Lock(), threading.Lock()

    def accept(self, spans: list[Span]) -> Receipt:
        """Returns once the spans are in the archive. Requests that wait together are written together."""
        self._store.vault.archive.require_writable()
        valid = [span for span in spans if _IDS.fullmatch(f"{span.trace_id} {span.span_id}")]
        receipt = Receipt(len(spans) - len(valid))
        if receipt.rejected:
            receipt.reasons.add("a trace id must be 16 bytes and a span id 8, not all zero")
        if not valid:
            return receipt
        done: Future[Refusals] = Future()
        with self._queueing:
            self._waiting.append((valid, done))
        with self._writing:
            if not done.done():
                self._write_waiting()
        refusals = done.result()
        refused = [refusals[span.trace_id] for span in valid if span.trace_id in refusals]
        return Receipt(receipt.rejected + len(refused), receipt.reasons.union(refused))

    def _write_waiting(self) -> None:
        with self._queueing:
            batch, self._waiting = self._waiting, []
        try:
            with _alone(self._store):
                refusals = _store_traces(self._store, traces(span for spans, _ in batch for span in spans))
        except Exception as error:
            for _, done in batch:
                done.set_exception(error)
        else:
            for _, done in batch:
                done.set_result(refusals)


@contextlib.contextmanager
def _alone(store: Store) -> Iterator[None]:
    """Two servers that extended one trace at once would each supersede the other's run."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with store.vault.catalog.database.lock("ingest") as got:
            if got:
                yield
                return
        time.sleep(0.02)
    raise StoreUnavailable("another server is busy storing spans in this catalog; send them again")


def _store_traces(store: Store, arrived: dict[str, list[Span]]) -> Refusals:
    refusals: Refusals = {}
    drafts: list[RunDraft] = []
    tombstones = Tombstones(store.vault.archive).all
    erased = {tombstone.run_id[:STEM] for tombstone in tombstones if tombstone.run_id}
    for trace_id, spans in arrived.items():
        try:
            if (draft := _next_state(store, trace_id, spans)) is None:
                continue
            if (draft.id or "")[:STEM] in erased or _began_before_erasure(store, draft, tombstones):
                raise InvalidInput("the trace's run was erased")
            drafts.append(draft)
        except SnapshotExpired:
            refusals[trace_id] = "the trace's run is past its deadline, so nothing can be added to it"
        except (InvalidInput, DamagedSnapshot) as error:
            refusals[trace_id] = str(error)
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
            # One sender's strange spans must not fail the other requests that are written with them.
            refusals[trace_id] = f"its attributes cannot be read as a run ({type(error).__name__})"

    def refuse(draft: RunDraft, error: InvalidInput) -> None:
        refusals[draft.correlation_id or ""] = str(error)

    by_id = {draft.id: draft for draft in drafts}
    added = store.add([draft for draft in drafts if not draft.hidden], on_invalid=refuse)
    if hidden := [draft for draft in drafts if draft.hidden]:
        added += store.add(hidden, retention=_NO_SUMMARY, on_invalid=refuse)
    for result in added:
        draft = by_id[result.run_id]
        if result.outcome == "erased":
            refusals[draft.correlation_id or ""] = "the trace's run was erased"
        elif result.outcome == "present":  # an earlier attempt stopped before it had ended the older states
            supersede(store.vault, result.run_id, draft.source or "")
    return refusals


def _began_before_erasure(store: Store, draft: RunDraft, tombstones: set[Tombstone]) -> bool:
    """An erased session or tag may be used again, but not by a trace that was under way at the time."""
    if not tombstones or draft.started is None:
        return False
    own = store.filter(session=draft.session, tags=draft.tags)
    facets = set(own.facets())
    return any(draft.started <= tombstone.at and facets.issuperset(tombstone.parts) for tombstone in tombstones)


def _next_state(store: Store, trace_id: str, arrived: list[Span]) -> RunDraft | None:
    """None if the stored run already has every span."""
    source = f"otlp-http:{trace_id.translate(_AS_LETTERS)}"
    spans, states, masked = dict[str, Span](), 0, False
    for run in list(store.find(RunFilter(source=source, diagnostics=True))):
        with contextlib.suppress(RunNotFound):
            body = store.load(run.id).body
            states += not run.held
            for line in body.notes("piece"):
                span = msgspec.convert(body.decode(line["v"]), Span)
                spans[span.span_id], masked = span, masked or "masked" in line
    known = len(spans)
    for span in arrived:
        spans.setdefault(span.span_id, span)
    if len(spans) == known and states < 2:
        return None
    if len(spans) > MOST_SPANS:
        raise InvalidInput(f"a trace can have at most {MOST_SPANS:,} spans; start a trace for each task")
    ordered = [spans[span_id] for span_id in sorted(spans)]
    draft = next(iter(trace_drafts(ordered)), None) or _placeholder(ordered)
    # From the ids alone, which masking leaves as they were, so that a repeated request makes the same run.
    draft.id = content_id(source)[:STEM] + content_id(sorted(spans))[STEM:]
    draft.source, draft.correlation_id = source, trace_id
    draft.pieces = (_piece(span, store.recording.recorder.masker) for span in ordered)
    if masked:
        draft.steps = _marked(draft.steps)
    return draft


def _placeholder(spans: list[Span]) -> RunDraft:
    """For a trace that so far has no model, tool or agent in it, and may never have."""
    session = next(filter(None, (word(genai.session_of(span)) for span in spans)), None)
    start = min(span.start for span in spans) // 1000
    started = from_micros(start) if start else None
    return RunDraft(name="spans", steps=(), hidden=True, session=session, started=started, imported_from="otlp")


def _marked(steps: Iterable[StepDraft]) -> Iterator[StepDraft]:
    """Spans that were masked when they first came give the writer nothing to notice."""
    for step in steps:
        if MASK in repr(step.fields):
            step.fields["masked"] = True
        yield step


def _piece(span: Span, masker: Masker) -> dict[str, Any]:
    events = [structs.asdict(event) | {"attributes": _exposed(event.attributes, masker)} for event in span.events]
    tables = {name: _exposed(getattr(span, name), masker) for name in ("attributes", "resource")}
    ids = {name: getattr(span, name) for name in ("trace_id", "span_id", "parent_id")}
    unmasked = {name: Prepacked(text, 0) for name, text in ids.items() if re.fullmatch("[0-9a-f]{16,32}", text)}
    return structs.asdict(span) | tables | unmasked | {"events": events}


def _exposed(value: Any, masker: Masker) -> Any:
    """Brings out the secret fields that the writer would not see: in a dotted name, or inside JSON text."""
    if isinstance(value, dict):
        return {
            name: Named(name.rpartition(".")[2], _exposed(item, masker)) if item is not None else None
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_exposed(item, masker) for item in value]
    if isinstance(value, str) and any(map(masker.is_secret_field, set(_JSON_KEY.findall(value)))):
        with contextlib.suppress(ValueError, RecursionError):
            packer = Packer(masker)
            cleaned = unpack(packer.pack(json.loads(value)), int, simplify)
            if packer.flags & MASKED:
                return Prepacked(json.dumps(cleaned, ensure_ascii=False), MASKED)
    return value
