"""The hook in httpx and httpx2. It sits above every transport, so it also covers clients that already exist."""

import functools
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

from snapshotstore.capture.correlation import traceparent_for
from snapshotstore.capture.directing import Answer
from snapshotstore.capture.instrument.exchange import Exchange, describe
from snapshotstore.capture.instrument.hooks import Patch, hooked_run
from snapshotstore.capture.instrument.lookups import Lookup
from snapshotstore.capture.instrument.traffic import traffic_of
from snapshotstore.capture.run import Run, current_run
from snapshotstore.errors import LoopDetected
from snapshotstore.providers.wire import recognise, with_model
from snapshotstore.records.jsonio import dumps

_IN_PROCESS = ("MockTransport", "ASGITransport", "WSGITransport", "_TestClientTransport")


class _Tee:
    """Passes each chunk on as it arrives. Some SDKs close a stream before its end, so closing finishes it too."""

    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._stream, self._exchange = stream, exchange

    def __iter__(self) -> Iterator[bytes]:
        exchange = self._exchange
        try:
            for chunk in self._stream:
                exchange.received(chunk)
                yield chunk
        except BaseException as error:
            exchange.finish(error)
            raise
        exchange.finish(ended=True)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        exchange, chunks = self._exchange, aiter(self._stream)
        try:
            async for chunk in chunks:
                exchange.received(chunk)
                yield chunk
        except BaseException as error:
            exchange.finish(error)
            if isinstance(error, GeneratorExit) and hasattr(chunks, "aclose"):
                await chunks.aclose()
            raise
        exchange.finish(ended=True)

    def close(self) -> None:
        self._exchange.finish()
        self._stream.close()

    async def aclose(self) -> None:
        self._exchange.finish()
        await self._stream.aclose()


class _Served:
    def __init__(self, answer: Answer) -> None:
        self._answer = answer

    def __iter__(self) -> Iterator[bytes]:
        yield self._answer.result
        self._answer.conclude()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._answer.result
        await self._answer.conclude_async()


@functools.cache
def _stream_class(behaviour: type, library: Any) -> type:
    """httpx checks a stream's class, and each of the two libraries has its own."""
    return type(behaviour.__name__, (behaviour, library.SyncByteStream, library.AsyncByteStream), {})


class _Call:
    """One request on its way through the hook."""

    def __init__(self, library: Any, transport: Any, request: Any) -> None:
        self.request, self._library = request, library
        self.answer: Answer | None = None
        self.exchange: Exchange | None = None
        url, run = request.url, hooked_run()
        if (header := traceparent_for(url)) and "traceparent" not in request.headers:
            request.headers["traceparent"] = header
        is_model_call = run is not None and self._begin(run)
        self.lookup = Lookup.of(run, library, request) if run and not is_model_call else None
        is_step = is_model_call or self.lookup
        if not is_step and (director := current_run().director) and type(transport).__name__ not in _IN_PROCESS:
            port = url.port or (443 if url.scheme == "https" else 80)
            director.reaching(url.host, port, f"{request.method} {_address(url)}")

    def _begin(self, run: Run) -> bool:
        request, url = self.request, _address(self.request.url)
        if (api := recognise(request.method, url)) is None:
            return False
        try:
            body = traffic_of(run).requests.parse(request.content, api.messages_key)
        except (ValueError, RuntimeError):  # not JSON, or an upload that is still to be read
            return False
        if not api.accepts(body):
            return False
        fields = describe(api, url, body)
        if director := run.director:
            self.answer = director.answer(run, "model", fields)
            if self.answer is None and (model := director.other_model()):
                address, body = with_model(str(request.url), body, model)
                headers = [pair for pair in request.headers.raw if pair[0].lower() != b"content-length"]
                self.request = self._library.Request(
                    "POST", address, headers=headers, content=dumps(body), extensions=request.extensions
                )
                fields = describe(api, _address(self.request.url), body)
        if run.recorder:
            try:
                replayed = self.answer.number if self.answer else None
                self.exchange = Exchange(run, api, fields, self._library, request, replayed)
            except LoopDetected:
                raise
            except Exception as error:
                run.lost("a model call", error)
        return True

    def served(self, answer: Answer) -> Any:
        stream = _stream_class(_Served, self._library)(answer)
        return self._library.Response(answer.status, headers=answer.headers, stream=stream)

    def responded(self, response: Any) -> Any:
        if self.exchange:
            self.exchange.responded(response)
            if not response.is_closed:
                response.stream = _stream_class(_Tee, self._library)(response.stream, self.exchange)
        return response

    def failed(self, error: BaseException) -> None:
        if self.exchange:
            self.exchange.finish(error)


def _address(url: Any) -> str:
    """Without the query and the user, where credentials travel."""
    address = str(url).partition("?")[0].partition("#")[0]
    return re.sub("//[^/]*@", "//", address, count=1) if "@" in address else address


class _Transport:
    def __init__(self, transport: Any, library: Any) -> None:
        self._transport, self._library = transport, library

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def handle_request(self, request: Any) -> Any:
        call = _Call(self._library, self._transport, request)
        if call.lookup:
            return call.lookup.send(self._transport)
        try:
            if (answer := call.answer) is None:
                return call.responded(self._transport.handle_request(call.request))
            answer.wait()
            answer.on_serve()
            if answer.status is None:
                answer.conclude()
            return call.responded(call.served(answer))
        except BaseException as error:
            call.failed(error)
            raise

    async def handle_async_request(self, request: Any) -> Any:
        call = _Call(self._library, self._transport, request)
        if call.lookup:
            return await call.lookup.send_async(self._transport)
        try:
            if (answer := call.answer) is None:
                return call.responded(await self._transport.handle_async_request(call.request))
            await answer.wait_async()
            answer.on_serve()
            if answer.status is None:
                await answer.conclude_async()
            return call.responded(call.served(answer))
        except BaseException as error:
            call.failed(error)
            raise


def _hook(client: Any, library: Any) -> None:
    original = client._transport_for_url
    if hasattr(original, "snapshotstore"):  # after `alias_httpx()` the two libraries are one
        return

    @functools.wraps(original)
    def transport_for_url(self: Any, url: Any) -> Any:
        transport, run = original(self, url), current_run()
        return _Transport(transport, library) if run.recorder or run.director else transport

    transport_for_url.snapshotstore = True  # type: ignore[attr-defined]
    client._transport_for_url = transport_for_url


def _patch(library: Any) -> None:
    _hook(library.Client, library)
    _hook(library.AsyncClient, library)


PATCHES: dict[str, Patch] = {"httpx": _patch, "httpx2": _patch}
