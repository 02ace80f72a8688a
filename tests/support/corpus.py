"""The real runs in ../shared, and recording them as a live agent would."""

import functools
import io
import json
from pathlib import Path

import pytest
import zstandard

SHARED = Path(__file__).parents[3] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is not here")


@functools.cache
def corpus(name):
    """The runs of "coding" or "support". Do not change them."""
    with (SHARED / "data" / "runs" / f"{name}.jsonl.zst").open("rb") as file:
        return [json.loads(line) for line in io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(file))]


def record_live(store, source, name="task", **options):
    """Each model call gets the whole history so far."""
    history, calls = [], {}
    with store.run(name, **options) as run:
        for message in source["messages"]:
            if message["role"] == "assistant":
                run.model_call(model=source["model"], messages=history, tools=source["tools"], response=message)
                calls = {call["id"]: call["function"] for call in message.get("tool_calls") or []}
            elif message["role"] == "tool":
                call = calls[message["tool_call_id"]]
                run.tool_call(call["name"], json.loads(call["arguments"]), result=message["content"])
            history.append(message)
    return run.id
