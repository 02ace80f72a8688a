"""An ASGI middleware that makes each HTTP request a run."""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs

from snapshotstore.capture import scopes
from snapshotstore.capture.correlation import trace_id_in
from snapshotstore.capture.run import Run
from snapshotstore.records.packing import Premasked

if TYPE_CHECKING:
    from snapshotstore.store import Store

log = logging.getLogger("snapshotstore")
Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Describe = Callable[[Scope], Mapping[str, Any] | None]
_FORM = "application/x-www-form-urlencoded"


class RecordingMiddleware:
    """`describe(scope)` gives a request's own options for `Store.run`, or None to leave it unrecorded.

    `options`, such as `name` or `loop_limit`, go to `Store.run` for every request.
    """

    def __init__(
        self,
        app: Callable[..., Awaitable[None]],
        store: Store,
        *,
        describe: Describe | None = None,
        header: str = "x-snapstore-run-id",
        max_body: int = 2**20,
        **options: Any,
    ) -> None:
        store.check_run_options(options, also=("name",))
        self.app, self._store, self._describe, self._options = app, store, describe, options
        self._header, self._max_body = header.lower().encode("ascii"), max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or (options := self._options_for(scope)) is None:
            return await self.app(scope, receive, send)
        headers = _headers(scope["headers"])
        exchange = _Exchange(_outside_the_run(receive), _outside_the_run(send), self._header, self._max_body)
        request = {"method": scope["method"], "path": scope["path"]}
        if query := scope.get("query_string"):
            request["query"] = _form(query.decode(errors="replace"))
        request |= await exchange.read_ahead(headers)
        given: dict[str, Any] = {"input": request, "correlation_id": trace_id_in(headers.get("traceparent")), **options}
        exchange.run = self._store.run(given.pop("name"), **given)
        try:
            with exchange.run.active():
                await self.app(scope, exchange.receive, exchange.send)
        except BaseException as error:
            exchange.end(error)
            raise
        exchange.end(None)

    def _options_for(self, scope: Scope) -> dict[str, Any] | None:
        try:
            if (own := self._describe(scope) if self._describe else {}) is None:
                return None
            self._store.check_run_options(own, also=("name",))
        except Exception as error:
            log.warning("`describe` failed with %s, so a request is recorded without it", type(error).__name__)
            own = {}
        options = {**self._options, **own}
        return options | {"name": options.get("name") or f"{scope['method']} {_route(scope, self.app)}"}


def _outside_the_run(call: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """A server may start the connection's next request from inside this one's `send` or `receive`."""
    around = scopes.innermost_scope()

    async def outside(*message: Message) -> Any:
        entered = scopes.resume(around)
        try:
            return await call(*message)
        finally:
            entered.leave()

    return outside


class _Exchange:
    """One request's two channels. The application gets and sends exactly what it would have."""

    def __init__(self, receive: Receive, send: Send, header: bytes, max_body: int) -> None:
        self.run = Run()
        self._receive, self._send, self._header, self._max_body = receive, send, header, max_body
        self._unread: deque[Message] = deque()
        self._listening = self._size = self._chunks = 0
        self._status: int | None = None
        self._headers: dict[str, str] = {}
        self._body = bytearray()
        self._complete = self._disconnected = False

    async def read_ahead(self, headers: dict[str, str]) -> dict[str, Any]:
        """The body is the run's input, so it is read first, unless the client may be waiting for the application."""
        length = headers.get("content-length", "0")
        if length == "0" and "transfer-encoding" not in headers:
            return {}
        small = length.isdecimal() and len(length) < 19 and 0 < int(length) <= self._max_body
        if not (small and _is_text(headers)) or "expect" in headers:
            return {"body_omitted": True}
        while not self._unread or self._unread[-1].get("more_body"):
            self._unread.append(await self._next())
        return _described(b"".join(message.get("body", b"") for message in self._unread), headers)

    async def _next(self) -> Message:
        self._listening += 1
        try:
            message = await self._receive()
        finally:
            self._listening -= 1
        self._disconnected |= message["type"] == "http.disconnect" and not self._complete
        return message

    async def receive(self) -> Message:
        return self._unread.popleft() if self._unread else await self._next()

    async def _look_for_disconnect(self) -> None:
        """Servers drop what is sent to a client that has left, and tell only an application that listens."""
        if not (self._listening or self._disconnected):
            with contextlib.suppress(TimeoutError, RuntimeError):  # the latter outside asyncio
                async with asyncio.timeout(0):
                    self._unread.append(await self._next())

    async def send(self, message: Message) -> None:
        last = False
        if message["type"] == "http.response.start":
            headers = list(message.get("headers", ()))
            self._status, self._headers = message["status"], _headers(headers)
            added = [(self._header, self.run.id.encode())] if self.run.recording else []
            message = {**message, "headers": headers + added}
        elif message["type"] in ("http.response.body", "http.response.pathsend", "http.response.zerocopysend"):
            self._size += len(chunk := message.get("body", b""))
            if self._size <= self._max_body:
                self._body += chunk
                self._chunks += bool(chunk)
            if last := not message.get("more_body"):
                await self._look_for_disconnect()
        self._complete |= last
        try:
            await self._send(message)
        except OSError:
            self._disconnected = True
            raise
        if last:  # The run stays open for background tasks, but a crash from here on no longer interrupts it.
            self._finish()

    def _output(self) -> dict[str, Any] | None:
        try:
            return self._response()
        except Exception as error:
            self.run.lost("the response", error)
            return None

    def _response(self) -> dict[str, Any] | None:
        if self._status is None:
            return None
        if self._size > self._max_body or (self._size and not _is_text(self._headers)):
            return {"status": self._status, "body_omitted": True}
        output = {"status": self._status, **_described(bytes(self._body), self._headers)}
        if type(body := output.get("body")) is str and self._chunks > 1 and self.run.recorder:
            # Lines of JSON spell a text out as events do, but only here is it known that they are a stream.
            [masked] = self.run.recorder.masker.pieces([body])
            output["body"] = body if masked is body else Premasked(masked)
        return output

    def _finish(self, error: BaseException | None = None) -> None:
        if self._disconnected:
            self.run.finish(None if self.run.finished else self._output(), "cancelled", error=error)
        elif not self.run.finished:
            self.run.finish(self._output(), "success" if self._complete and (self._status or 0) < 400 else "failure")

    def end(self, error: BaseException | None) -> None:
        if error is None or self._disconnected:
            if self.run.recording and (error or not self._complete):
                self._finish(error)
            self.run.end()
        else:
            self.run.end(error, output=None if self.run.finished else self._output())


def response_output(messages: list[Message]) -> dict[str, Any] | None:
    """A run's output, from all that an application sent."""
    if not messages:
        return None
    headers, body = _headers(messages[0].get("headers", ())), b"".join(each.get("body", b"") for each in messages)
    return {"status": messages[0]["status"], **(_described(body, headers) if _is_text(headers) else {})}


def _headers(pairs: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    return {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in pairs}


def _media_type(headers: dict[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def _is_text(headers: dict[str, str]) -> bool:
    """Anything else could hold credentials that masking cannot see."""
    kind = _media_type(headers)
    return "content-encoding" not in headers and (kind.startswith("text/") or kind.endswith(("json", "xml", _FORM)))


def _form(text: str) -> dict[str, Any]:
    return {name: each[0] if len(each) == 1 else each for name, each in parse_qs(text, keep_blank_values=True).items()}


def _described(body: bytes, headers: dict[str, str]) -> dict[str, Any]:
    """Parsed where it has fields, so that they are masked by name."""
    text, kind = body.decode(errors="backslashreplace"), _media_type(headers)
    if kind.endswith("json"):
        with contextlib.suppress(ValueError, RecursionError):
            return {"body": json.loads(text)}
    return {"body": _form(text) if kind == _FORM else text} if body else {}


def _route(scope: Scope, app: object) -> str:
    """A name outlives its run, so it is the route's template or the first segment, never a path with ids in it."""
    with contextlib.suppress(AttributeError, TypeError, LookupError):  # not every framework's routes are Starlette's
        for route in getattr(scope.get("app", app), "routes", ()):
            if route.matches(dict(scope))[0].name == "FULL":
                return str(route.path) or "/"
    first, more, _ = scope["path"].removeprefix("/").partition("/")
    return f"/{first}{'/*' if more else ''}"
