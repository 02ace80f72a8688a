"""Does `diff` name the change that sets a bad trial apart from a good one of the same task?

The truth is read from the corpus's raw messages with a list of the tools that write, which the product never sees.
"""

import json
import re
import tempfile
import time
from collections import Counter, defaultdict
from itertools import combinations, product

from benchmarks.corpus import corpora, parser, print_table, record_live
from snapshotstore import Store, diff

WRITERS = "book_.*|cancel_.*|update_.*|send_certificate"


def changes(source, writers):
    """The calls to writing tools that did not fail."""
    made, calls = Counter(), {}
    for message in source["messages"]:
        calls |= {call["id"]: call["function"] for call in message.get("tool_calls") or []}
        if message["role"] == "tool" and not message["content"].startswith("Error"):
            call = calls[message["tool_call_id"]]
            if re.fullmatch(writers, call["name"]):
                made[signature(call["name"], json.loads(call["arguments"]))] += 1
    return made


def signature(name, arguments):
    return name, json.dumps(arguments, sort_keys=True)


def record_model_calls(store, source):
    history = []
    with store.run("task") as run:
        for message in source["messages"]:
            if message["role"] == "assistant":
                run.model_call(model=source["model"], messages=history, tools=source["tools"], response=message)
            history.append(message)
    return run.id


SHAPES = {
    "recorded": record_live,
    "model calls only": record_model_calls,
    "saved": lambda store, source: store.save("task", source["messages"], tools=source["tools"]),
}


def names_a_real_change(row, only_a, only_b):
    sides = ((row.a, only_a), (row.b, only_b)) if row else ()
    return any(call and not call.failed and signature(call.name, call.arguments) in only for call, only in sides)


def trials(runs):
    """The good and the bad trials of each task that has several."""
    tasks = defaultdict(lambda: ([], []))
    for source in runs:
        tasks[re.sub(r"-trial\d+$", "", source["id"])][source["outcome"] != "success"].append(source)
    return [(good, bad) for good, bad in tasks.values() if len(good) + len(bad) > 1]


def measure(store, runs, record, writers=WRITERS):
    counts = Counter()
    for good, bad in trials(runs):
        ids = {source["id"]: record(store, source) for source in good + bad}
        store.flush()
        for group, pairs in (("mixed", product(good, bad)), ("good", combinations(good, 2))):
            for a, b in pairs:
                made_a, made_b = changes(a, writers), changes(b, writers)
                found = diff(store, ids[a["id"]], ids[b["id"]])
                if made_a == made_b:
                    counts[f"{group} alike"] += 1
                    counts[f"{group} flagged"] += found.consequential is not None
                elif group == "mixed":
                    counts["pairs"] += 1
                    counts["named"] += names_a_real_change(found.consequential, made_a - made_b, made_b - made_a)
                    counts["first"] += names_a_real_change(found.first, made_a - made_b, made_b - made_a)
    return counts


def long_run(store, calls, every):
    with store.run("long") as run:
        for number in range(calls):
            run.tool_call("get_page", {"page": number + (number % every == 0) * calls}, result=f"page {number}")
    return run.id


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--writers", default=WRITERS, help="a regular expression for the tools that write")
    options = arguments.parse_args()
    rows, times = [], []
    with tempfile.TemporaryDirectory() as home, Store(home) as store:
        for (name, runs), (shape, record) in product(corpora(options.corpus).items(), SHAPES.items()):
            if (counts := measure(store, runs, record, options.writers))["pairs"]:
                shares = [("named", "pairs"), ("first", "pairs"), ("good flagged", "good alike")]
                rows.append([name, shape, *(f"{counts[part]} of {counts[whole]}" for part, whole in shares)])
        for calls in (1_000, 10_000, 50_000):
            a, b = long_run(store, calls, 7), long_run(store, calls, 11)
            store.flush()
            began = time.process_time()
            diff(store, a, b)
            times.append([f"{calls:,}", f"{(time.process_time() - began) / calls * 1e6:.0f}"])
    headings = ["Consequential divergence is a differing change", "First divergence is", "Good pairs flagged"]
    print_table(["Corpus", "Shape", *headings], rows)
    print()
    print_table(["Calls in each run", "CPU µs per call"], times)


if __name__ == "__main__":
    main()
