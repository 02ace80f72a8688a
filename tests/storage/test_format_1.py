"""A store that format 1 wrote must open, whole, in every later release. Never rewrite `format_1/`."""

import math
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from snapshotstore import RunNotFound, SnapshotExpired
from tests.conftest import Clock

HISTORY = [
    {"role": "system", "content": "You handle refunds. " * 120},
    {"role": "user", "content": "Refund order 4412."},
    {"role": "assistant", "content": "Looking it up."},
    {"role": "user", "content": "Thank you."},
]
ODD = {
    "big": 2**64,
    (3, 4): b"\x00\xff",
    "text": "a\x00\ud800",
    "far": math.inf,
    "when": datetime(2027, 1, 2, tzinfo=UTC),
}


@pytest.fixture(params=["with its catalog", "reindexed"])
def stored(request, make_store, home):
    shutil.copytree(Path(__file__).parent / "format_1", home)
    if request.param == "reindexed":
        (home / "catalog.db").unlink()
    store = make_store(clock=Clock(datetime(2027, 1, 6, 12, tzinfo=UTC)))
    assert request.param == "with its catalog" or store.reindex().ok
    return store, {run.name: run for run in store.runs()}


def test_the_listing(stored):
    _, runs = stored
    assert {name: (run.status, run.tier, run.held, run.label) for name, run in runs.items()} == {
        "whole": ("success", "full", False, "wrong"),
        "held": ("success", "full", True, None),
        "downgraded": ("success", "decisions", False, None),
        "summary only": ("success", "summary", False, None),
        "interrupted": ("interrupted", "full", False, None),
        "still a journal": ("interrupted", "full", False, None),
    }


@pytest.mark.parametrize("name", ["whole", "held"])
def test_a_whole_run(stored, name):
    store, runs = stored
    snapshot = store.load(runs[name].id)
    first, tool, memory, second, decision, event, checkpoint, artifact = snapshot.steps
    assert (snapshot.input, snapshot.output, runs[name].tags) == ("Refund order 4412.", "Refunded.", {"customer": "42"})
    assert (first.messages, first.response, first.tokens.input) == (HISTORY[:2], HISTORY[2], 900)
    assert (second.messages, second.tools) == (HISTORY, [{"name": "get_order"}])
    assert (tool.arguments, tool.result, tool.masked) == ({"id": 4412, "api_key": "[masked]"}, ODD, True)
    assert (memory.version, decision.context, event.summary) == ("v3", HISTORY * 2, "connected")
    assert (checkpoint.state, artifact.content) == ({"messages": HISTORY * 3}, HISTORY[0]["content"] + "and more")


def test_a_downgraded_run(stored):
    store, runs = stored
    with pytest.raises(SnapshotExpired) as expired:
        store.load(runs["downgraded"].id)
    assert [(entry.choice, entry.context) for entry in expired.value.decisions] == [("refund", HISTORY * 2)]
    assert store.verify(runs["summary only"].id, output="Refunded.").ok


@pytest.mark.parametrize("name", ["interrupted", "still a journal"])
def test_an_interrupted_run(stored, name):
    store, runs = stored
    assert [(step.name, step.finished) for step in store.load(runs[name].id).steps] == [
        ("done", True),
        ("awaited", False),
    ]


def test_its_tombstone_holds_and_it_checks_clean(stored):
    store, _ = stored
    [tombstone] = store.reader.tombstones().all
    with pytest.raises(RunNotFound):
        store.load(tombstone.run_id)
    assert store.sweep().sealed == 1
    assert store.check(full=True).problems == []
