"""The shared workload: corpus runs, the steps a live agent would record, and the completeness check."""

import collections
import hashlib
import json


def load(path):
    """The runs of a plain JSON Lines corpus, each with its precomputed "steps"."""
    with open(path) as file:
        runs = [json.loads(line) for line in file]
    for run in runs:
        run["steps"] = list(steps(run["messages"], run["tools"]))
    return runs


def steps(messages, tools):
    """One model step per assistant message (input = all before it), one tool step per tool message."""
    calls = {}
    for i, m in enumerate(messages):
        if m["role"] == "assistant":
            calls = {c["id"]: c["function"] for c in m.get("tool_calls") or []}
            yield {"kind": "model", "i": i, "input": {"messages": messages[:i], "tools": tools}, "output": m}
        elif m["role"] == "tool":
            call = calls[m["tool_call_id"]]
            yield {
                "kind": "tool",
                "i": i,
                "output": m["content"],
                "input": {"name": call["name"], "arguments": call["arguments"]},
            }


def _parsed(arguments):
    return json.loads(arguments) if isinstance(arguments, str) else arguments


def _message(m):
    calls = [(c["id"], c["function"]["name"], _parsed(c["function"]["arguments"])) for c in m.get("tool_calls") or []]
    return m["role"], m.get("content") or "", m.get("tool_call_id"), calls


def _meaning(step):
    """A step without formatting: argument whitespace, null versus "", tool schema details."""
    given, got = step["input"], step["output"]
    if step["kind"] == "tool":
        return given["name"], _parsed(given["arguments"]), got
    tools = [
        (t["function"]["name"], t["function"]["description"], sorted(t["function"]["parameters"]["properties"]))
        for t in given.get("tools") or []
    ]
    return [_message(m) for m in given["messages"]], tools, _message(got)


def _exact(step):
    return step["kind"], step["input"], step["output"]


def compare(expected, stored):
    """Count the expected steps found in `stored`: equal as JSON values, and equal in meaning."""

    def bag(items, key):
        return collections.Counter(hashlib.sha1(json.dumps(key(s), sort_keys=True).encode()).digest() for s in items)

    def found(key):
        return sum((bag(expected, key) & bag(stored, key)).values())

    exact = found(_exact)
    return {
        "expected": len(expected),
        "stored": len(stored),
        "exact": exact,
        "equivalent": exact if exact == len(expected) else found(_meaning),
    }
