"""Sends a recorded request to an ASGI application, between its start-up and its shutdown."""

import asyncio
import contextlib
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, urlencode

from snapshotstore.capture.asgi import Message, response_output
from snapshotstore.errors import InvalidInput
from snapshotstore.records.snapshot import Snapshot

_VERSIONS = {"version": "3.0", "spec_version": "2.3"}
_SHUTDOWN_SECONDS = 10


def is_application(function: Any, run: Snapshot) -> bool:
    try:
        parameters = list(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # not callable, which is reported later, or built in
        return False
    if parameters != ["scope", "receive", "send"]:
        return False
    if not (isinstance(request := run.plain.input, dict) and request.keys() >= {"method", "path"}):
        raise InvalidInput(f"run {run.id[:12]} is not a web request; give the function that takes its input")
    if request.get("body_omitted"):
        raise InvalidInput("the request's body was not recorded: it was binary, compressed, or longer than max_body")
    return True


class Application:
    def __init__(self, app: Callable[..., Any], run: Snapshot, headers: Mapping[str, str]) -> None:
        self._app, self._state = app, dict[str, Any]()
        self._headers = dict(run.plain.extra.get("headers", {})) | {name.lower(): headers[name] for name in headers}
        self._to_app, self._from_app = asyncio.Queue[Message](), asyncio.Queue[Message]()

    async def start(self) -> None:
        self._lifespan = asyncio.create_task(self._live())
        await self._to_app.put({"type": "lifespan.startup"})
        if (reply := await self._from_app.get())["type"] == "lifespan.startup.failed":
            cause = str(reply.get("message", "")).strip().rpartition("\n")[2]
            raise InvalidInput(f"the application's start-up failed: {cause}")

    async def _live(self) -> None:
        # By ASGI's rules, an application that raises here without having answered has no lifespan.
        with contextlib.suppress(Exception):
            scope = {"type": "lifespan", "asgi": _VERSIONS, "state": self._state}
            await self._app(scope, self._to_app.get, self._from_app.put)
        await self._from_app.put({"type": "lifespan.over"})

    async def stop(self) -> None:
        await self._to_app.put({"type": "lifespan.shutdown"})
        await asyncio.wait([self._lifespan], timeout=_SHUTDOWN_SECONDS)

    def _body(self, request: dict[str, Any]) -> tuple[bytes, dict[str, str]]:
        if "body" not in request:
            return b"", {}
        body = request["body"]
        kind = self._headers.get("content-type", "text/plain" if isinstance(body, str) else "application/json")
        if "urlencoded" in kind:
            body = urlencode(body, doseq=True)
        elif "json" in kind:
            body = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
        data = body.encode(errors="backslashreplace")
        return data, {"content-type": kind, "content-length": str(len(data))}

    async def __call__(self, request: dict[str, Any]) -> Any:
        body, described = self._body(request)
        headers = {"host": "localhost"} | self._headers | described
        scope = {"type": "http", "asgi": _VERSIONS, "http_version": "1.1", "scheme": "http", "root_path": ""}
        scope |= {"method": request["method"], "path": request["path"], "state": dict(self._state)}
        raw: dict[str, Any] = {
            "raw_path": quote(request["path"]).encode(),
            "query_string": urlencode(request.get("query", {}), doseq=True).encode(),
            "headers": [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()],
            "client": ("127.0.0.1", 0),
            "server": ("localhost", 80),
        }
        incoming, sent = asyncio.Queue[Message](), list[Message]()
        incoming.put_nowait({"type": "http.request", "body": body})

        async def send(message: Message) -> None:
            sent.append(message)
            if message["type"] == "http.response.body" and not message.get("more_body"):
                incoming.put_nowait({"type": "http.disconnect"})

        await self._app(scope | raw, incoming.get, send)
        return response_output(sent)
