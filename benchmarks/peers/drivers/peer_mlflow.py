"""MLflow tracing straight to a sqlite:/// store (no server), with its default asynchronous logging."""

import contextlib

import mlflow
from harness import Peer


class Driver(Peer):
    def open_writer(self):
        mlflow.set_tracking_uri(f"sqlite:///{self.store}/mlflow.db")
        if not mlflow.get_experiment_by_name("bench"):
            mlflow.create_experiment("bench", artifact_location=(self.store / "artifacts").as_uri())
        mlflow.set_experiment("bench")

    open_reader = open_writer

    @contextlib.contextmanager
    def run(self, run):
        with mlflow.start_span("run", span_type="AGENT") as span:
            mlflow.update_current_trace(tags={"run_id": run["id"], "model": run["model"]})
            yield span.trace_id

    def step(self, step):
        with mlflow.start_span(step["kind"], span_type="CHAT_MODEL" if step["kind"] == "model" else "TOOL") as span:
            span.set_inputs(step["input"])
            span.set_outputs(step["output"])

    def close(self):
        mlflow.flush_trace_async_logging(terminate=True)

    def load(self, handle):
        trace = mlflow.get_trace(handle)
        spans = trace.data.spans if trace else []
        return [{"kind": s.name, "input": s.inputs, "output": s.outputs} for s in spans if s.name != "run"]
