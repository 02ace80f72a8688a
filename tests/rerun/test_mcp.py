import sys

import mcp
import pytest

from snapshotstore import fork, rerun

SERVER = """
import sys
from mcp.server import MCPServer
server = MCPServer("shop")
open(sys.argv[1], "a").write("started ")

@server.tool()
def get_order(order_id: int) -> str:
    if order_id < 0:
        raise ValueError("no such order")
    open(sys.argv[1], "a").write("called ")
    return "shipped"

server.run()
"""


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_calls_are_tool_steps_and_rerun_with_no_server(mode, store, record, instrumented, tmp_path):
    log = tmp_path / "log"

    async def agent(order=7):
        server = mcp.StdioServerParameters(command=sys.executable, args=["-c", SERVER, str(log)])
        async with mcp.Client(server, mode=mode) as client:
            names = [each.name for each in (await client.list_tools()).tools]
            good, bad = [await client.call_tool("get_order", {"order_id": each}) for each in (order, -1)]
            return names, good.content[0].text, bad.is_error

    snapshot = record(agent)
    assert snapshot.output == (["get_order"], "shipped", True)
    good, bad = (step for step in snapshot.steps if step.kind == "tool")
    assert (good.name, good.arguments, good.error, bool(bad.error)) == ("get_order", {"order_id": 7}, None, True)
    events = [(step.channel, step.summary) for step in snapshot.steps if step.kind == "event"]
    assert events == [("mcp", "server shop connected"), ("mcp", "server shop disconnected")]
    verdict = rerun(store, snapshot.id, agent)
    assert verdict.identical, verdict
    assert rerun(store, snapshot.id, lambda: agent(8)).divergence.step == good.number
    assert log.read_text() == "started called "
    if mode == "auto":
        assert fork(store, snapshot.id, agent, at=good.number, result="lost").output == (["get_order"], "lost", True)
        assert log.read_text() == "started called started "
