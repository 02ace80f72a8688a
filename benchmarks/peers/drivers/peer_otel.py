"""opentelemetry-sdk: default BatchSpanProcessor, one JSON line per span in one file, messages as JSON attributes."""

import contextlib
import json

from harness import Peer


class Driver(Peer):
    def open_writer(self):
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

        self.file = open(self.store / "spans.jsonl", "a")  # noqa: SIM115 - closed in close()
        exporter = ConsoleSpanExporter(out=self.file, formatter=lambda span: span.to_json(indent=None) + "\n")
        self.provider = TracerProvider()
        self.provider.add_span_processor(BatchSpanProcessor(exporter))
        self.tracer = self.provider.get_tracer("agent")

    @contextlib.contextmanager
    def run(self, run):
        with self.tracer.start_as_current_span("run", attributes={"run.id": run["id"], "model": run["model"]}) as span:
            yield f"{span.get_span_context().trace_id:032x}"

    def step(self, step):
        with self.tracer.start_as_current_span(step["kind"]) as span:
            span.set_attribute("input", json.dumps(step["input"]))
            span.set_attribute("output", json.dumps(step["output"]))

    def close(self):
        self.provider.shutdown()
        self.file.close()

    def load(self, handle):
        """There is no index, so this scans the file."""
        needle = handle.encode()
        with open(self.store / "spans.jsonl", "rb", buffering=1 << 20) as f:
            spans = [json.loads(line) for line in f if needle in line[:200] and line.endswith(b"\n")]
        return [
            {"kind": s["name"], **{k: json.loads(v) for k, v in s["attributes"].items()}}
            for s in spans
            if s["name"] != "run"
        ]
