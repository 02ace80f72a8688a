"""The official MCP client. Every request is a step, so that a rerun needs no server."""

import contextlib
import functools
import sys
from collections.abc import AsyncIterator
from typing import Any

from snapshotstore.capture.calls import Watcher, watched
from snapshotstore.capture.instrument.hooks import Patch, hooked_run, settings
from snapshotstore.capture.run import Run, current_run
from snapshotstore.capture.watchers import UNWATCHED, StepWatcher, is_same_call
from snapshotstore.capture.writer import Fields
from snapshotstore.providers.messages import content_text
from snapshotstore.providers.shapes import mapping

_HANDSHAKES = ("initialize", "server/discover")


class _ToolWatcher(StepWatcher):
    def returned(self, result: Any) -> None:
        if mapping(result).get("isError"):
            self.ending["error"] = content_text(result.get("content")) or "the tool reported an error"
        super().returned(result)


def _watch(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Watcher:
    if (run := hooked_run()) is None:
        return UNWATCHED
    method, params = args[1], {name: value for name, value in (args[2] or {}).items() if name != "_meta"}
    fields: Fields = {"extra": {"via": "mcp"}}
    if method == "tools/call":
        fields |= {"name": params.get("name"), "arguments": params.get("arguments") or {}}
        return UNWATCHED if is_same_call(run, fields) else _ToolWatcher(run, "tool", fields)
    # A handshake's arguments only describe the client.
    fields |= {"name": f"mcp {method}", "arguments": None if method in _HANDSHAKES else params or None}
    return StepWatcher(run, "value", fields)


def _tell(session: Any, what: str, error: BaseException | None = None) -> None:
    run: Run | None = hooked_run()
    if emit := run.event if run else settings.emit:
        name = getattr(session.server_info, "name", None)
        data = {"server": name, "protocol": session.protocol_version} | ({"error": error} if error else {})
        emit(
            "mcp", f"server {name} {what}" if name else f"server {what}", level="error" if error else "info", data=data
        )


def _serverless() -> bool:
    """A fork connects for real, since it will need the server."""
    director = current_run().director
    return director is not None and director.instrumented and not director.records


def _session(module: Any) -> None:
    session = module.ClientSession
    adopt, leave, notify = session.adopt, session.__aexit__, session._notify_raw

    @functools.wraps(adopt)
    def adopted(self: Any, *args: Any, **kwargs: Any) -> None:
        adopt(self, *args, **kwargs)
        _tell(self, "connected")

    @functools.wraps(leave)
    async def left(self: Any, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        if self.protocol_version is None:
            _tell(self, "did not connect", error)
        else:
            _tell(self, "disconnected", error if isinstance(error, module.MCPError) else None)
        return await leave(self, kind, error, traceback)

    @functools.wraps(notify)
    async def notified(self: Any, *args: Any, **kwargs: Any) -> None:
        if not _serverless():
            await notify(self, *args, **kwargs)

    session._run_middleware = watched(session._run_middleware, _watch)
    session.adopt, session.__aexit__, session._notify_raw = adopted, left, notified


@contextlib.asynccontextmanager
async def _silent_streams() -> AsyncIterator[Any]:
    import anyio

    incoming, read = anyio.create_memory_object_stream[Any](0)
    write, outgoing = anyio.create_memory_object_stream[Any](float("inf"))
    with incoming, read, write, outgoing:
        yield read, write


def _stdio(module: Any) -> None:
    original = module.stdio_client

    @functools.wraps(original)
    @contextlib.asynccontextmanager
    async def stdio_client(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with _silent_streams() if _serverless() else original(*args, **kwargs) as streams:
            yield streams

    # It has often been imported by name already.
    for holder in list(sys.modules.values()):
        if getattr(holder, "__dict__", {}).get("stdio_client") is original:
            holder.stdio_client = stdio_client  # type: ignore[attr-defined]


PATCHES: dict[str, Patch] = {"mcp.client.session": _session, "mcp.client.stdio": _stdio}
