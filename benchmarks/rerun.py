"""How a rerun's time grows with the run: `python -m benchmarks.rerun`."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import snapshotstore

SIZES = (1_000, 10_000)


@snapshotstore.model
def ask(messages: list[Any]) -> dict[str, str]:
    return {"role": "assistant", "content": f"Next, look up {messages[-1]['content'][-12:]}."}


@snapshotstore.tool
def look_up(number: int) -> str:
    return f"The order is on its way, and follows order {number:08}."


def tools_alone(steps: int) -> None:
    for number in range(steps):
        look_up(number)


def conversation(steps: int, window: int | None = None) -> None:
    history = [{"role": "user", "content": "Where are my orders?"}]
    for number in range(steps // 2):
        history += [ask(history[-window:] if window else history), {"role": "user", "content": look_up(number)}]


AGENTS: dict[str, Callable[[int], None]] = {
    "tool calls alone": tools_alone,
    "the last 40 messages": partial(conversation, window=40),
    "the whole history": conversation,
}


def seconds(store: snapshotstore.Store, agent: Callable[[int], None], steps: int) -> float:
    with store.run("agent", input=steps) as run:
        agent(steps)
    store.flush()
    times = []
    for _ in range(3):
        began = time.process_time()
        assert snapshotstore.rerun(store, run.id, agent).identical
        times.append(time.process_time() - began)
    return min(times)


def main() -> None:
    with tempfile.TemporaryDirectory() as home, snapshotstore.Store(home) as store:
        for name, agent in AGENTS.items():
            small, large = (seconds(store, agent, steps) for steps in SIZES)
            print(f"{name}: {small * 1000:.0f} ms, then {large * 1000:.0f} ms: {large / small:.1f} times")


if __name__ == "__main__":
    main()
