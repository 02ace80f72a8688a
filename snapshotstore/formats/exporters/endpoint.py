"""Posts OTLP requests to a receiver, by the retry rules of OTLP over HTTP."""

import contextlib
import gzip
import http.client
import re
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from urllib.parse import urlsplit

from snapshotstore.errors import InvalidInput, MissingExtra, SnapshotStoreError

_PROTOBUF = "application/x-protobuf"
_RETRIED = (429, 502, 503, 504)
_PAUSES = (0.5, 2, 8)
_LONGEST_PAUSE = 60
_TIMEOUT_SECONDS = 30
_ADVICE = {401: "check --header", 403: "check --header", 404: "check the address", 413: "raise its size limit"}


class ExportRefused(SnapshotStoreError):
    pass


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would hand the headers, which hold credentials, to another host."""

    def redirect_request(self, *_: object) -> None:
        return None


class Endpoint:
    def __init__(self, url: str, headers: Mapping[str, str] | None = None) -> None:
        try:
            address = urlsplit(url.strip())
            fine = address.scheme in ("http", "https") and address.hostname and address.port != 0
        except ValueError:
            fine = False
        if not fine or address.username or not re.fullmatch("[!-~]+", url.strip()):
            raise InvalidInput("the endpoint must be like https://host:4318, with any credentials in --header")
        for name, value in (headers or {}).items():
            if not (re.fullmatch(r"[A-Za-z0-9_.-]+", name) and re.fullmatch("[ -~]*", value)):
                raise InvalidInput("a header's name must be one word, and its value one line of ASCII")
        path = address.path.rstrip("/")
        address = address._replace(path=path if path.endswith("/traces") else f"{path}/v1/traces")
        self._url, self.location = address.geturl(), address._replace(query="", fragment="").geturl()
        self._headers = {"User-Agent": "snapshotstore", **(headers or {})}
        self._headers |= {"Content-Type": _PROTOBUF, "Content-Encoding": "gzip"}
        self._open = urllib.request.build_opener(_NoRedirects).open

    def post(self, request: bytes) -> None:
        """Raises `ExportRefused` unless every span was taken."""
        message = urllib.request.Request(self._url, gzip.compress(request, 3), self._headers)
        for pause in (*_PAUSES, None):
            try:
                with self._open(message, timeout=_TIMEOUT_SECONDS) as response:
                    return self._check(response.headers.get_content_type(), response.read(2**16))
            except urllib.error.HTTPError as error:
                with error:
                    if pause is None or error.code not in _RETRIED:
                        raise ExportRefused(self._refusal(error)) from None
                asked = error.headers.get("Retry-After", "")
                time.sleep(min(int(asked), _LONGEST_PAUSE) if asked.isdecimal() else pause)
            except (OSError, http.client.HTTPException) as error:
                cause = getattr(error, "reason", error)
                if pause is None or not isinstance(cause, ConnectionResetError | BrokenPipeError):
                    raise ExportRefused(f"cannot reach {self.location}: {cause}; check the address") from None
                time.sleep(pause)

    def _refusal(self, error: urllib.error.HTTPError) -> str:
        said = " ".join(re.findall(r"[ -~]{4,}", error.read(300).decode("latin-1")))
        advice = "give the address that it redirects to" if error.code < 400 else _ADVICE.get(error.code, "see its log")
        return f"{self.location} answered {error.code}{f' ({said})' if said else ''}; {advice}"

    def _check(self, media_type: str, body: bytes) -> None:
        try:
            from google.protobuf.message import DecodeError
            from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
        except ImportError:
            raise MissingExtra("sending OTLP", "otel") from None
        if media_type == "text/html":
            raise ExportRefused(f"{self.location} answered with a web page; give the address of its OTLP receiver")
        with contextlib.suppress(DecodeError):  # some receivers answer in JSON whatever they were sent
            if (partial := ExportTraceServiceResponse.FromString(body).partial_success).rejected_spans:
                cause = partial.error_message or "it gave no cause"
                raise ExportRefused(f"{self.location} rejected {partial.rejected_spans} spans ({cause}); see its log")
