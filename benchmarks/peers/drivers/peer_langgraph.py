"""LangGraph with SqliteSaver: one superstep per step, the context (messages and tools) as graph state.

DeltaChannel with no snapshots is its smallest form. "control" is the same graph with no checkpointer.
"""

import itertools
import json
import sqlite3
from typing import Annotated, TypedDict

import workload
from harness import Peer
from langchain_core.messages import convert_to_openai_messages
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph


def concat(state, writes):
    return state + [item for write in writes for item in write]


def config(thread):
    return {"configurable": {"thread_id": thread}, "recursion_limit": 10_000}


class Driver(Peer):
    def open_writer(self):
        def delta():
            return Annotated[list, DeltaChannel(concat, snapshot_frequency=5000)]

        builder = StateGraph(TypedDict("State", {"messages": delta(), "tools": delta()}))
        builder.add_node("step", self.node)
        builder.add_edge(START, "step")
        builder.add_conditional_edges("step", lambda _: "step" if self.chunks else END)
        self.db = sqlite3.connect(self.store / "checkpoints.db", check_same_thread=False)
        saver = SqliteSaver(self.db)
        saver.setup()
        self.graph = builder.compile(checkpointer=None if self.variant == "control" else saver)

    open_reader = open_writer

    def node(self, state):
        if self.started:  # the previous superstep is over once the graph calls us again
            self.meter.step()
        self.started = True
        return {"messages": self.chunks.pop(0)}

    def record(self, runs, meter):
        self.meter = meter
        for run in runs:
            # A step writes its output and the user messages after it, so the state before each step is its input.
            cuts = [s["i"] for s in run["steps"]] + [None]
            self.chunks = [run["messages"][a:b] for a, b in itertools.pairwise(cuts)]
            self.started = False
            meter.handle(run["id"], run["id"])
            # Given dicts, DeltaChannel takes the tools for messages and raises.
            tools = [json.dumps(t) for t in run["tools"] or []]
            self.graph.invoke({"messages": run["messages"][: cuts[0]], "tools": tools}, config(run["id"]))
            meter.step()

    def close(self):
        self.db.close()

    def load(self, handle):
        """The last state only: each step's input is a prefix of it."""
        return self.graph.get_state(config(handle)).values

    def decode(self, loaded):
        messages = [m if isinstance(m, dict) else convert_to_openai_messages(m) for m in loaded["messages"]]
        return list(workload.steps(messages, [json.loads(t) for t in loaded["tools"]] or None))
