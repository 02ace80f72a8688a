"""vcrpy around the openai SDK and a fake loopback OpenAI server; one YAML cassette per run.

It sees HTTP only, so tool steps are not recorded. "control": the same SDK calls with no cassette.
"""

import contextlib
import json

import workload
from harness import Peer, serve_http


def serve(peer):
    runs = {r["id"]: r for r in workload.load(peer.spec["corpus"])}

    def answer(headers, body):
        request = json.loads(body)
        message = runs[headers["X-Run"]]["messages"][len(request["messages"])]
        reply = {
            "id": "chatcmpl-0",
            "object": "chat.completion",
            "created": 0,
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        }
        return "application/json", json.dumps(reply).encode()

    serve_http(peer.spec["port"], answer)


class Driver(Peer):
    kinds = ("model",)

    def open_writer(self):
        import openai
        import vcr

        self.vcr = vcr
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="dummy", max_retries=0)
        _ = self.client.chat.completions  # imported lazily; keep that out of the first step

    open_reader = open_writer

    def path(self, run_id):
        return self.store / f"{run_id}.yaml"

    def call(self, run, step):
        given = {k: v for k, v in step["input"].items() if v}
        return self.client.chat.completions.create(model=run["model"], extra_headers={"X-Run": run["id"]}, **given)

    def record(self, runs, meter):
        for run in runs:
            meter.handle(run["id"], run["id"])
            with contextlib.nullcontext() if self.variant == "control" else self.vcr.use_cassette(self.path(run["id"])):
                for step in (s for s in run["steps"] if s["kind"] == "model"):
                    self.call(run, step)
                    meter.step()
            meter.settle()

    def load(self, handle):
        if self.path(handle).exists():
            cassette = self.vcr.cassette.Cassette.load(path=str(self.path(handle)))
            return [
                (json.loads(request.body), json.loads(response["body"]["string"]))
                for request, response in cassette.data
            ]

    def decode(self, loaded):
        return [
            {
                "kind": "model",
                "input": {"messages": q["messages"], "tools": q.get("tools")},
                "output": a["choices"][0]["message"],
            }
            for q, a in loaded
        ]
