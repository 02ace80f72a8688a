"""A provider's calls that generate nothing and change nothing, such as embeddings. Each is a `value` step."""

import re
from typing import Any

from snapshotstore.capture.calls import watched
from snapshotstore.capture.instrument.echoes import mask_echoed_keys
from snapshotstore.capture.run import Run
from snapshotstore.capture.watchers import watch_step
from snapshotstore.providers.shapes import decode_json
from snapshotstore.records.jsonio import to_json

_PATH = re.compile(
    r"(?:/(embeddings|moderations)|/messages/(count_tokens)|/responses/(input_tokens)"
    r"|/[^/]+:(countTokens|embedContent|batchEmbedContents))$"
)
_INPUTS = {"input", "messages", "contents", "content", "requests", "generateContentRequest"}
_KEPT_HEADERS = ("content-type", "x-should-retry")


class Lookup:
    def __init__(self, run: Run, library: Any, request: Any, name: str, body: Any) -> None:
        self._run, self._library, self._request = run, library, request
        self._fields = {"name": name, "arguments": body, "extra": {"via": "http"}}
        self._live: Any = None

    @classmethod
    def of(cls, run: Run, library: Any, request: Any) -> "Lookup | None":
        if request.method != "POST" or not (match := _PATH.search(request.url.path)):
            return None
        try:
            body = decode_json(request.content)
        except (ValueError, RuntimeError):  # not JSON, or an upload that is still to be read
            return None
        if not (isinstance(body, dict) and body.keys() & _INPUTS):  # other services have such paths too
            return None
        return cls(run, library, request, match[match.lastindex or 0], body)

    def send(self, transport: Any) -> Any:
        def fetch() -> Any:
            response = transport.handle_request(self._request)
            try:
                return self._keep(response, b"" if response.is_closed else b"".join(response.stream))
            finally:
                response.stream.close()

        return self._response(self._as_step(fetch)())

    async def send_async(self, transport: Any) -> Any:
        async def fetch() -> Any:
            response = await transport.handle_async_request(self._request)
            try:
                return self._keep(response, b"" if response.is_closed else b"".join([c async for c in response.stream]))
            finally:
                await response.stream.aclose()

        return self._response(await self._as_step(fetch)())

    def _as_step(self, fetch: Any) -> Any:
        return watched(fetch, lambda *_: watch_step(self._run, "value", self._fields))

    def _keep(self, response: Any, raw: bytes) -> dict[str, Any]:
        """The agent gets the bytes as they came, and the record gets them decoded."""
        build, status = self._library.Response, response.status_code
        self._live = decoded = response
        if not response.is_closed:
            stream = self._library.ByteStream(raw)
            self._live = build(status, headers=response.headers, stream=stream, extensions=response.extensions)
            decoded = build(status, headers=response.headers, content=raw)
        if status >= 400:
            mask_echoed_keys(self._run, self._request, decoded.content)
        headers = {name: response.headers[name] for name in _KEPT_HEADERS if name in response.headers}
        return {"status": status, "headers": headers, "text": decoded.text}

    def _response(self, kept: Any) -> Any:
        if self._live is not None:
            return self._live
        if not (isinstance(kept, dict) and kept.keys() == {"status", "headers", "text"}):  # a fork gave the body alone
            text = kept if isinstance(kept, str) else to_json(kept)
            kept = {"status": 200, "headers": {"content-type": "application/json"}, "text": text}
        stream = self._library.ByteStream(kept["text"].encode())
        return self._library.Response(kept["status"], headers=kept["headers"], stream=stream)
