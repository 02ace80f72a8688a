"""Sends a recorded request to an ASGI application, between its start-up and its shutdown."""

import asyncio
import contextlib
import inspect
import json
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlencode

from snapshotstore.capture.asgi.messages import Message
from snapshotstore.capture.asgi.response import CHANNEL, Response
from snapshotstore.errors import InvalidInput
from snapshotstore.execution.results import Divergence
from snapshotstore.execution.session import Session
from snapshotstore.records.snapshot import Snapshot

_VERSIONS = {"version": "3.0", "spec_version": "2.3"}
_SHUTDOWN_SECONDS = 10
_REFUSALS = (401, 403)
_NEW_EACH_TIME = re.compile(r"id|created(_at)?|timestamp|obfuscation|(message|run|request|response|trace)(_id|Id)")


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
    def __init__(self, app: Callable[..., Any], session: Session) -> None:
        self._app, self._session, self._state = app, session, dict[str, Any]()
        self._run, given = session.setup.family.root.plain, session.setup.headers or {}
        self._headers = dict(self._run.extra.get("headers", {})) | {name.lower(): given[name] for name in given}
        self._response = Response(session.comparer.masker)
        self._to_app, self._from_app = asyncio.Queue[Message](), asyncio.Queue[Message]()

    async def start(self) -> None:
        self._lifespan = asyncio.create_task(self._live())
        await self._to_app.put({"type": "lifespan.startup"})
        if (reply := await self._from_app.get())["type"] == "lifespan.startup.failed":
            lines = str(reply.get("message", "")).strip().split("\n")  # usually a traceback
            cause = next((line for line in reversed(lines) if re.match(r"[\w.]+: ", line)), lines[-1])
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
        scope |= {name: value for name, value in self._run.extra.items() if name in ("scheme", "root_path")}
        raw: dict[str, Any] = {
            "raw_path": quote(request["path"]).encode(),
            "query_string": urlencode(request.get("query", {}), doseq=True).encode(),
            "headers": [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()],
            "client": ("127.0.0.1", 0),
            "server": ("localhost", 80),
        }
        incoming = asyncio.Queue[Message]()
        incoming.put_nowait({"type": "http.request", "body": body})

        async def send(message: Message) -> None:
            self._response.add(message)
            if self._response.is_complete:
                incoming.put_nowait({"type": "http.disconnect"})

        try:
            await self._app(scope | raw, incoming.get, send)
        except BaseException:
            self._session.go_on()  # a framework makes errors of its own out of being stopped
            raise
        return self._response.outcome().output

    def judged(self, divergence: Divergence | None) -> Divergence | None:
        """A rerun's verdict, with what is known of the response besides the run's output."""
        if "headers" in self._run.extra:
            divergence = divergence or self._other_events()
        elif divergence and self._is_stream_kept_as_sent(divergence):
            divergence = self._changed("output", self._run.output, self._response.as_sent())
        recorded = self._run.output.get("status") if isinstance(self._run.output, dict) else None
        if divergence and self._response.status in _REFUSALS and recorded not in _REFUSALS:
            divergence.hint = (
                f"The application answered {self._response.status}. Credentials and cookies are not recorded: "
                "give them with --header 'Authorization: Bearer ...' (headers={...})."
            )
        return divergence

    def _is_stream_kept_as_sent(self, divergence: Divergence) -> bool:
        """Runs that have no headers also have a stream's body as their output, and not its text."""
        is_output = (divergence.kind, divergence.field, divergence.run_id) == ("output", "output", self._run.id)
        return is_output and isinstance(self._run.output, dict) and "status" in self._run.output

    def _other_events(self) -> Divergence | None:
        if self._session.has_stopped or self._run.status != "success" or not isinstance(self._run.output, str):
            return None
        kept = (step.data for step in self._run.steps if step.kind == "event" and step.channel == CHANNEL)
        recorded = next((data for data in kept if isinstance(data, dict) and "events" in data), None)
        if recorded is None:
            return None
        actual = self._session.comparer.plain(self._response.outcome().besides)
        return self._changed("output.events", _compared_events(recorded), _compared_events(actual))

    def _changed(self, field: str, recorded: Any, actual: Any) -> Divergence | None:
        found = self._session.comparer.value(field, recorded, actual)
        return found and self._session.script.changed("output", len(self._run.steps) + 1, "the response", found)


def _compared_events(besides: dict[str, Any] | None) -> list[Any]:
    """Those that are not text, in no order, since parallel work sends them. Pings depend on time alone."""
    events = [each for each in (besides or {}).get("events", ()) if isinstance(each, dict) and "pieces" not in each]
    sent = [
        _steady([each.get("event"), each["data"]]) for each in events if "data" in each and each.get("event") != "ping"
    ]
    return sorted(sent, key=str)


def _steady(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _steady(item) for name, item in value.items() if not _NEW_EACH_TIME.fullmatch(name)}
    return list(map(_steady, value)) if isinstance(value, list) else value
