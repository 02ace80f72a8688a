"""One way to use the official MCP client, in its first version and in its second."""

import contextlib
import os
import sys

import mcp

MODES = ["session", "auto", "legacy"] if hasattr(mcp, "Client") else ["session"]
ProtocolError = getattr(mcp, "MCPError", None) or mcp.McpError


@contextlib.asynccontextmanager
async def connect(arguments, mode):
    server = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    if mode == "session":
        async with mcp.stdio_client(server) as streams, mcp.ClientSession(*streams) as session:
            await session.initialize()
            yield session
    else:
        async with mcp.Client(server, mode=mode) as client:
            yield client


def wire(result):
    return result.model_dump(by_alias=True, mode="json")
