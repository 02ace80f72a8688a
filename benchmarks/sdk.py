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

import httpx2
import openai

import snapshotstore
from benchmarks.corpus import corpora, parser, print_table

ROUNDS = 3
_PIECE = 16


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


def agent_loop(client, source, stream=False):
    """The model's turns come from `client`, and the other turns from the run, through a wrapped tool."""
    history, calls, last = [], {}, None
    options = {"model": source["model"], "stream": stream} | ({"tools": source["tools"]} if source["tools"] else {})
    for message in source["messages"]:
        if message["role"] == "assistant":
            answer = client.chat.completions.create(messages=history, **options)
            if stream:
                last = "".join(chunk.choices[0].delta.content or "" for chunk in answer if chunk.choices)
            else:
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


def measure(store, runs, stream, clock):
    """Seconds for each way of playing the runs: the median of each run's rounds, which alternate."""
    bodies = [replies(source, stream) for source in runs]
    totals = dict.fromkeys(("loopback", "recording", "memory", "rerun"), 0.0)
    with loopback_client([body for each in bodies for body in each * (2 * ROUNDS)], stream) as client:
        for source, own in zip(runs, bodies, strict=True):
            times = {name: [] for name in totals}

            def timed(name, work, *arguments, times=times):
                began = clock()
                result = work(*arguments)
                times[name].append(clock() - began)
                return result

            def recording(source=source):
                with store.run("sdk") as run:
                    run.finish(agent_loop(client, wrapped(source), stream))
                return run.id

            def again(source=source):
                return agent_loop(client, wrapped(source), stream)

            for _ in range(ROUNDS):
                timed("loopback", agent_loop, client, bare(source), stream)
                run_id = timed("recording", recording)
                store.flush()
                timed("memory", agent_loop, memory_client(iter(own), stream), bare(source), stream)
                verdict = timed("rerun", snapshotstore.rerun, store, run_id, again)
                if not verdict.identical:
                    raise SystemExit(f"{source['id']}: {verdict}")
            for name in totals:
                totals[name] += statistics.median(times[name])
    return totals, sum(map(len, bodies))


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--runs", type=int, default=20, help="of each corpus")
    arguments.add_argument("--cpu", action="store_true", help="count the agent's CPU time, for a busy machine")
    options = arguments.parse_args()
    snapshotstore.instrument()
    rows = []
    with tempfile.TemporaryDirectory() as home, snapshotstore.Store(home) as store:
        for name, runs in corpora(options.corpus).items():
            for stream in (False, True):
                clock = time.thread_time if options.cpu else time.perf_counter
                took, calls = measure(store, runs[: options.runs], stream, clock)
                each = {way: f"{seconds / calls * 1000:.2f}" for way, seconds in took.items()}
                added, ratio = took["recording"] / took["loopback"] - 1, took["rerun"] / took["memory"]
                rows.append(
                    [
                        *(name + (", streamed" if stream else ""), calls, each["loopback"], f"{added:+.1%}"),
                        *(each["memory"], f"{ratio:.2f}", f"{calls / took['rerun']:.0f}"),
                    ]
                )
    headings = ["Runs", "Calls", "Loopback ms", "Recording adds", "In memory ms", "Rerun ratio", "Rerun calls/s"]
    print_table(headings, rows)


if __name__ == "__main__":
    main()
