"""Runs inside a peer's venv: `harness.py {serve,record,read} SPEC_JSON`. Started by the package above.

To add a peer, write peer_NAME.py with a `Driver(Peer)` and add a row to PEERS there.
"""

import contextlib
import importlib
import json
import os
import socket
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

import workload


class Peer:
    """A recorder. Implement run() and step(), or record() if the peer owns the agent loop."""

    kinds = ("model", "tool")

    def __init__(self, spec):
        self.spec, self.variant = spec, spec["variant"]
        self.store = Path(spec["dir"]) / "store"  # what is counted as bytes on disk
        self.url = f"http://127.0.0.1:{spec['port']}"

    def open_writer(self):
        """Untimed: imports, schema creation."""

    def run(self, run):
        """Context manager around one run; may yield the handle that load() needs."""
        return contextlib.nullcontext()

    def step(self, step):
        raise NotImplementedError

    def record(self, runs, meter):
        for run in runs:
            with self.run(run) as handle:
                meter.handle(run["id"], handle or run["id"])
                for step in run["steps"]:
                    self.step(step)
                    meter.step()
            meter.settle()

    def close(self):
        """Timed: return only when everything is stored and queryable."""

    def open_reader(self):
        """Untimed."""

    def load(self, handle):
        """Timed: one whole run in the peer's own form."""
        raise NotImplementedError

    def decode(self, loaded):
        """Untimed: that form as workload steps."""
        return loaded


class Meter:
    """Wall and CPU time of the agent's thread per step, opening and closing the run included."""

    def __init__(self):
        self.wall, self.cpu, self.handles = [], [], {}
        self._lap()

    def _lap(self):
        now, then = (time.perf_counter(), time.thread_time()), getattr(self, "_mark", (0, 0))
        self._mark = now
        return now[0] - then[0], now[1] - then[1]

    def handle(self, run_id, handle):
        self.handles[run_id] = handle

    def step(self):
        wall, cpu = self._lap()
        self.wall.append(wall)
        self.cpu.append(cpu)

    def settle(self):
        wall, cpu = self._lap()
        if self.wall:
            self.wall[-1] += wall
            self.cpu[-1] += cpu


def loopback_only(log):
    """Behind the opt-out variables, a second guard: refuse and log any other host."""

    def check(host):
        if host not in ("127.0.0.1", "::1", "localhost", b"127.0.0.1", b"localhost"):
            with open(log, "a") as f:
                f.write(f"{os.getcwd()} {host!r}\n")
            raise OSError(f"benchmark is loopback only: {host!r}")

    def guard(method):
        def guarded(self, address):
            if self.family in (socket.AF_INET, socket.AF_INET6):
                check(address[0])
            return method(self, address)

        return guarded

    resolve = socket.getaddrinfo
    socket.getaddrinfo = lambda host, *a, **k: check(host) or resolve(host, *a, **k)
    for name in ("connect", "connect_ex", "bind"):
        setattr(socket.socket, name, guard(getattr(socket.socket, name)))


def serve_http(port, answer):
    """A loopback server for mocks: answer(headers, body) -> (content type, bytes)."""
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self):
            kind, body = answer(self.headers, self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


def record(peer, runs, spec):
    peer.open_writer()
    began = time.perf_counter()
    meter = Meter()
    peer.record(runs, meter)
    peer.close()
    return {
        "handles": meter.handles,
        "steps_per_s": len(meter.wall) / (time.perf_counter() - began),
        "step_ms": 1e3 * statistics.fmean(meter.wall),
        "step_cpu_ms": 1e3 * statistics.fmean(meter.cpu),
    }


def read(peer, runs, spec):
    """In a fresh process: load every run, time that, and compare it with the corpus."""
    peer.open_reader()
    total, seconds = Counter(), []
    for run in runs:
        began = time.perf_counter()
        loaded = peer.load(spec["handles"][run["id"]])
        seconds.append(time.perf_counter() - began)
        wanted = [step for step in run["steps"] if step["kind"] in peer.kinds]
        total.update(workload.compare(wanted, peer.decode(loaded) if loaded else []))
    return {**total, "load_ms": 1e3 * statistics.median(seconds)}


def main(action, spec):
    loopback_only(os.environ["PEERS_REFUSED_LOG"])
    module = importlib.import_module(f"peer_{spec['module']}")
    if action == "serve":
        return module.serve(module.Driver(spec))
    runs = workload.load(spec["corpus"])
    result = {"record": record, "read": read}[action](module.Driver(spec), runs, spec)
    (Path(spec["dir"]) / f"{action}.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
