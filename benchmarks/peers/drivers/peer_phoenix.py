"""Arize Phoenix: `phoenix serve` on loopback with SQLite, fed over OTLP/HTTP.

Batched, with JSON input and output attributes only, which is its leanest form.
"""

import contextlib
import json
import os
import sqlite3
import sys
import time

from harness import Peer

PROJECT = "bench"


def serve(peer):
    os.environ.update(
        PHOENIX_WORKING_DIR=str(peer.store), PHOENIX_HOST="127.0.0.1", PHOENIX_PORT=str(peer.spec["port"])
    )
    from phoenix.server.grpc_server import GrpcServer
    from phoenix.server.main import main

    async def stay_off(self):  # Phoenix binds gRPC to [::] whatever PHOENIX_HOST says, and only HTTP is used here
        pass

    GrpcServer.__aenter__ = stay_off
    sys.argv = ["phoenix", "serve"]
    main()


class Driver(Peer):
    def open_writer(self):
        from phoenix.otel import register

        self.sent = 0
        self.provider = register(
            endpoint=f"{self.url}/v1/traces", protocol="http/protobuf", project_name=PROJECT, batch=True, verbose=False
        )
        self.tracer = self.provider.get_tracer("agent")

    @contextlib.contextmanager
    def run(self, run):
        with self.tracer.start_as_current_span("run", openinference_span_kind="agent") as span:
            span.set_attribute("run.id", run["id"])
            yield f"{span.get_span_context().trace_id:032x}"
        self.sent += 1

    def step(self, step):
        is_model = step["kind"] == "model"
        with self.tracer.start_as_current_span(
            step["kind"], openinference_span_kind="llm" if is_model else "tool"
        ) as span:
            span.set_input(json.dumps(step["input"]), mime_type="application/json")
            span.set_output(json.dumps(step["output"]), mime_type="application/json")
        self.sent += 1

    def close(self):
        self.provider.force_flush(300_000)
        self.wait_for(self.sent)

    def wait_for(self, spans, patience=30):
        """The server acknowledges before it inserts, so watch its table until it is complete or stops growing."""
        seen, since = -1, time.monotonic()
        with contextlib.closing(sqlite3.connect(f"file:{self.store}/phoenix.db?mode=ro", uri=True)) as db:
            while time.monotonic() - since < patience:
                count = db.execute("select count(*) from spans").fetchone()[0]
                if count >= spans:
                    return
                if count != seen:
                    seen, since = count, time.monotonic()
                time.sleep(0.05)

    def open_reader(self):
        from phoenix.client import Client

        self.client = Client(base_url=self.url)

    def load(self, handle):
        return self.client.spans.get_spans(project_identifier=PROJECT, trace_ids=[handle], limit=10_000, timeout=120)

    def decode(self, loaded):
        return [
            {
                "kind": s["name"],
                "input": json.loads(s["attributes"]["input.value"]),
                "output": json.loads(s["attributes"]["output.value"]),
            }
            for s in sorted(loaded, key=lambda s: s["start_time"])
            if s["name"] != "run"
        ]
