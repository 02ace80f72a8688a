"""snapshotstore with its defaults, through the public names."""

import contextlib

from harness import Peer

import snapshotstore


class Driver(Peer):
    def open_writer(self):
        self.db = snapshotstore.Store(self.store)
        self.db.runs(limit=1)

    open_reader = open_writer

    @contextlib.contextmanager
    def run(self, run):
        self.model = run["model"]
        with self.db.run("bench") as self.current:
            yield self.current.id

    def step(self, step):
        given = step["input"]
        if step["kind"] == "model":
            self.current.model_call(model=self.model, response=step["output"], **given)
        else:
            self.current.tool_call(given["name"], given["arguments"], result=step["output"])

    def close(self):
        self.db.flush()
        self.db.close()

    def load(self, handle):
        """Steps are lazy, so building every one of them is part of the timed load."""
        return [
            {"kind": "model", "input": {"messages": list(s.messages), "tools": s.tools}, "output": s.response}
            if s.kind == "model"
            else {"kind": "tool", "input": {"name": s.name, "arguments": s.arguments}, "output": s.result}
            for s in self.db.load(handle).steps
            if s.kind in ("model", "tool")
        ]
