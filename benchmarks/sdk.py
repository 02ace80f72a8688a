"""What recording adds to a call of the `openai` client, and how long a rerun takes beside the client's own time.

An agent loop plays real runs. The provider answers at once, from another process on loopback or from memory.
"""

import contextlib
import json
import multiprocessing
import socket
import statistics
import tempfile
import time
from collections import Counter, defaultdict

import httpx2
import openai

import snapshotstore
from benchmarks.corpus import corpora, parser, print_table

ROUNDS = 3
_PIECE = 16
_UNTIMED = contextlib.nullcontext()


def reply(source, index, stream):
    """The body that answers with message `index` of a run."""
    message = source["messages"][index]
    head = {"id": f"chatcmpl-{index}", "created": 1, "model": source["model"]}
    usage = {"prompt_tokens": 100 * index, "completion_tokens": 50, "total_tokens": 100 * index + 50}
    if not stream:
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return json.dumps(head | {"object": "chat.completion", "choices": [choice], "usage": usage}).encode()
    text = message["content"] or ""
    deltas = [{"content": text[start : start + _PIECE]} for start in range(0, len(text), _PIECE)]
    deltas += [{"tool_calls": [call | {"index": n}]} for n, call in enumerate(message.get("tool_calls") or [])]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas] + [{"choices": [], "usage": usage}]
    events = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    return "".join(f"data: {event}\n\n" for event in (*events, "[DONE]")).encode()


def replies(source, stream):
    return [reply(source, n, stream) for n, message in enumerate(source["messages"]) if message["role"] == "assistant"]


def content_type(stream):
    return "text/event-stream" if stream else "application/json"


def memory_client(bodies, stream=False):
    """Gives `bodies`, an iterator, in order."""
    headers = {"content-type": content_type(stream)}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=headers, content=next(bodies)))
    return openai.OpenAI(api_key="none", base_url="http://127.0.0.1:9", http_client=httpx2.Client(transport=transport))


def agent_loop(client, source, stream=False, timer=_UNTIMED):
    """The model's turns come from `client`, and the other turns from the run, through a wrapped tool."""
    history, calls, last = [], {}, None
    options = {"model": source["model"], "stream": stream} | ({"tools": source["tools"]} if source["tools"] else {})
    for message in source["messages"]:
        if message["role"] == "assistant":
            with timer:
                answer = client.chat.completions.create(messages=history, **options)
                if stream:
                    last = "".join(chunk.choices[0].delta.content or "" for chunk in answer if chunk.choices)
            if not stream:
                message = answer.choices[0].message.to_dict()
                last = message["content"]
            calls = {call["id"]: call["function"] for call in message.get("tool_calls") or []}
        elif message["role"] == "tool":
            call = calls[message["tool_call_id"]]
            use = source["tool"](call["name"], message["content"])
            message = message | {"content": use(**json.loads(call["arguments"]))}
        history.append(message)
    return last


def with_tools(source, wrap):
    made, results = {}, []

    def tool(name, result):
        results[:] = [result]
        if name not in made:
            made[name] = wrap(name)(lambda **_: results[0])
        return made[name]

    return source | {"tool": tool}


def wrapped(source):
    return with_tools(source, lambda name: snapshotstore.tool(name=name))


def bare(source):
    return with_tools(source, lambda name: lambda function: function)


def _serve(listener, bodies, stream):
    """As little as a server can do, so that it hides none of the client's time."""
    head = f"HTTP/1.1 200 OK\r\ncontent-type: {content_type(stream)}\r\ncontent-length: %d\r\n\r\n".encode()
    bodies = iter(bodies)
    while True:
        connection = listener.accept()[0]
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection, connection.makefile("rb") as incoming:
            length = 0
            for line in incoming:
                if line.lower().startswith(b"content-length:"):
                    length = int(line[15:])
                elif line == b"\r\n":
                    incoming.read(length)
                    body = next(bodies)
                    connection.sendall(head % len(body) + body)


@contextlib.contextmanager
def loopback_client(bodies, stream):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = multiprocessing.get_context("spawn").Process(target=_serve, args=(listener, bodies, stream))
        server.start()
        try:
            with openai.OpenAI(api_key="none", base_url=f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
                yield client
        finally:
            server.terminate()


class Timer:
    def __init__(self, clock):
        self.clock, self.seconds = clock, 0.0

    def __enter__(self):
        self.seconds -= self.clock()

    def __exit__(self, *_):
        self.seconds += self.clock()


def one_round(store, client, source, bodies, stream, clock):
    """Seconds for each way of playing one run."""
    timers = defaultdict(lambda: Timer(clock))
    with timers["loop"]:
        agent_loop(client, bare(source), stream, timers["calls"])
    with timers["recorded loop"], store.run("sdk") as run:
        run.finish(agent_loop(client, wrapped(source), stream, timers["recorded calls"]))
    store.flush()
    in_memory = memory_client(iter(bodies), stream)
    with timers["memory"]:
        agent_loop(in_memory, bare(source), stream)
    with timers["rerun"]:
        verdict = snapshotstore.rerun(store, run.id, lambda: agent_loop(in_memory, wrapped(source), stream))
    if not verdict.identical:
        raise SystemExit(f"{source['id']}: {verdict}")
    return {name: timer.seconds for name, timer in timers.items()}


def measure(store, runs, stream, clock):
    """Milliseconds for each model call, from the median of each run's rounds."""
    bodies = [replies(source, stream) for source in runs]
    totals, calls = Counter(), sum(map(len, bodies))
    with loopback_client([body for each in bodies for body in each * (2 * ROUNDS)], stream) as client:
        for source, own in zip(runs, bodies, strict=True):
            rounds = [one_round(store, client, source, own, stream, clock) for _ in range(ROUNDS)]
            totals.update({name: statistics.median(each[name] for each in rounds) for name in rounds[0]})
    return {name: seconds / calls * 1000 for name, seconds in totals.items()}, calls


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--runs", type=int, default=20, help="of each corpus")
    arguments.add_argument("--cpu", action="store_true", help="count the agent's CPU time, for a busy machine")
    options = arguments.parse_args()
    clock = time.thread_time if options.cpu else time.perf_counter
    snapshotstore.instrument()
    rows = []
    with tempfile.TemporaryDirectory() as home, snapshotstore.Store(home) as store:
        for name, runs in corpora(options.corpus).items():
            for stream in (False, True):
                took, calls = measure(store, runs[: options.runs], stream, clock)
                added = [f"{took[f'recorded {part}'] / took[part] - 1:+.1%}" for part in ("calls", "loop")]
                rerun = [
                    f"{took['memory']:.2f}",
                    f"{took['rerun'] / took['memory']:.2f}",
                    f"{1000 / took['rerun']:.0f}",
                ]
                rows.append([name + ", streamed" * stream, calls, f"{took['calls']:.2f}", *added, *rerun])
    recording = ["Loopback ms", "Recording adds to a call", "With tools, opening and closing"]
    print_table(["Runs", "Calls", *recording, "In memory ms", "Rerun ratio", "Rerun calls/s"], rows)


if __name__ == "__main__":
    main()
