"""The snapshot object: a header that zstd skips, then frames for the body, the decision log and the summary."""

import hashlib
import io
import struct
import threading
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import IO, NamedTuple

import zstandard
from msgspec import convert, structs, to_builtins

from snapshotstore.errors import DamagedSnapshot, LimitExceeded, NewerFormat
from snapshotstore.records.body import FORMAT, Body, Chunks
from snapshotstore.records.jsonio import dumps, loads
from snapshotstore.records.summary import Deadlines, DecisionRecord, Summary, Tier
from snapshotstore.records.times import from_micros, to_micros

_MAGIC = 0x184D2A5E
# magic, length of the rest, format, key id, three deadlines, then the sizes of the summary and the decision log
_HEADER = struct.Struct("<IIHIqqqII")
MAX_FRAME_BYTES = 2**30
MAX_BODY_BYTES = 5 * 2**30
# The zstd level for a body of up to so many bytes. Level 6 is within 3% of level 9, in two thirds of its time.
_LEVELS = ((2**15, 9), (2**25, 6), (MAX_BODY_BYTES, 3))
_PACKED = ("choice", "options", "reason", "context")
_codecs = threading.local()

ReadAt = Callable[[int, int], bytes]


def _compress(data: bytes, level: int = _LEVELS[0][1]) -> bytes:
    if (compressor := getattr(_codecs, f"level{level}", None)) is None:
        compressor = zstandard.ZstdCompressor(level=level, write_checksum=True)
        setattr(_codecs, f"level{level}", compressor)
    return compressor.compress(data)


def _decompress(frame: bytes) -> bytes:
    if not hasattr(_codecs, "decompressor"):
        _codecs.decompressor = zstandard.ZstdDecompressor()
    try:
        parameters = zstandard.get_frame_parameters(frame)
        # zstandard trusts a declared size, so the limit is checked here.
        if parameters.content_size > MAX_FRAME_BYTES or not parameters.has_checksum:
            raise DamagedSnapshot(f"a frame lacks its checksum or is over the limit of {MAX_FRAME_BYTES >> 20} MiB")
        data: bytes = _codecs.decompressor.decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise DamagedSnapshot(f"a frame is cut short or altered ({error})") from None
    return data


def _header(deadlines: Deadlines, body_sizes: list[int], decisions: bytes, summary: bytes) -> bytes:
    moments = map(to_micros, structs.astuple(deadlines))
    length = _HEADER.size - 8 + 4 * len(body_sizes)
    fixed = _HEADER.pack(_MAGIC, length, FORMAT, 0, *moments, len(summary), len(decisions))
    return fixed + struct.pack(f"<{len(body_sizes)}I", *body_sizes)


def _summary_frame(summary: Summary) -> bytes:
    stored = structs.replace(summary, tier="full", hold=None, label=None, note=None)
    if stored.correlation_id == stored.id:
        stored.correlation_id = ""
    return _compress(b'{"t":"summary",' + dumps(stored)[1:] + b"\n")


def _decisions_frame(body: Body, log: list[DecisionRecord]) -> bytes:
    """With the shared values that it needs, each once, since a context is often the same large thing again."""
    if not log:
        return b""
    stored = [{name: body.record(entry.step).get(name) for name in _PACKED} for entry in log]
    lines, stored = body.excerpt(stored)
    for entry, packed in zip(log, stored, strict=True):
        plain = to_builtins(structs.replace(entry, **dict.fromkeys(_PACKED)))
        lines.append({"t": "logged", **plain, **{name: node for name, node in packed.items() if node is not None}})
    return _compress(b"".join(dumps(line) + b"\n" for line in lines))


def write_snapshot(out: IO[bytes], body: Body, summary: Summary, log: list[DecisionRecord]) -> None:
    """Writes a whole snapshot to the start of `out`, and sets `summary.body_hash`."""
    chunks = body.chunks
    digest, sizes = hashlib.sha256(), []
    level = next(level for most, level in _LEVELS if body.size <= most)
    out.seek(_HEADER.size + 4 * len(chunks))
    for read in chunks:
        digest.update(data := read())
        sizes.append(out.write(_compress(data, level)))
    summary.body_hash = "sha256:" + digest.hexdigest()
    decisions, ending = _decisions_frame(body, log), _summary_frame(summary)
    out.write(decisions + ending)
    out.seek(0)
    out.write(_header(summary.deadlines, sizes, decisions, ending))
    out.seek(0)


def summary_object(summary: Summary) -> bytes:
    """For a run whose own object is too damaged to copy from."""
    frame = _summary_frame(summary)
    return _header(summary.deadlines, [], b"", frame) + frame


class _Span(NamedTuple):
    start: int
    length: int


class StoredObject:
    """Reads only the frames that are asked for."""

    def __init__(self, read_at: ReadAt) -> None:
        self._read_at = read_at
        fixed = read_at(0, _HEADER.size)
        if len(fixed) < _HEADER.size or not is_snapshot(fixed):
            raise DamagedSnapshot("it does not start with a snapshot's header")
        _, length, version, key_id, *moments, summary_size, decisions_size = _HEADER.unpack(fixed)
        if version > FORMAT or key_id:
            raise NewerFormat(f"it is in format {version}, newer than this program reads; upgrade snapshotstore")
        try:
            frames = (length + 8 - _HEADER.size) // 4
            sizes = struct.unpack(f"<{frames}I", read_at(_HEADER.size, 4 * min(max(frames, 0), 2**16)))
            self.deadlines = Deadlines(*map(from_micros, moments))
        except (struct.error, OverflowError):
            raise DamagedSnapshot("its header is cut short or altered") from None
        sizes = (*sizes, decisions_size, summary_size)
        if max(sizes) > MAX_FRAME_BYTES:
            raise DamagedSnapshot("its header is altered")
        *self._body, self._decisions, self._summary = map(_Span, accumulate(sizes, initial=length + 8), sizes)
        self.size = self._summary.start + self._summary.length
        self.tier: Tier = "full" if self._body else "decisions" if decisions_size else "summary"

    @classmethod
    def of(cls, file: IO[bytes]) -> "StoredObject":
        """Takes over `file`."""
        return cls(_OpenFile(file).read_at)

    def _data(self, span: _Span) -> bytes:
        return _decompress(self._read_at(*span))

    def summary(self) -> Summary:
        try:
            summary = loads(self._data(self._summary), Summary)
        except ValueError as error:
            raise DamagedSnapshot(f"its summary cannot be read ({error})") from None
        summary.tier = self.tier
        return summary

    def decisions(self) -> list[DecisionRecord]:
        if not self._decisions.length:
            return []
        log = Body([lambda: b'{"t":"run","started":0}\n', partial(self._data, self._decisions)]).view(plain=True)
        return [convert(log.decode(line), DecisionRecord) for line in log.notes("logged")]

    def chunks(self) -> Chunks:
        if len(self._body) > MAX_BODY_BYTES // MAX_FRAME_BYTES and self._declared_size() > MAX_BODY_BYTES:
            raise LimitExceeded(f"the snapshot unpacks to more than the limit of {MAX_BODY_BYTES >> 30} GiB")
        return [partial(self._data, span) for span in self._body]

    def _declared_size(self) -> int:
        try:
            return sum(zstandard.frame_content_size(self._read_at(span.start, 18)) for span in self._body)
        except zstandard.ZstdError as error:
            raise DamagedSnapshot(f"a frame is altered ({error})") from None

    def body(self) -> Body:
        return Body(self.chunks())

    def body_hash(self) -> str:
        digest = hashlib.sha256()
        for read in self.chunks():
            digest.update(read())
        return "sha256:" + digest.hexdigest()

    def downgraded(self, tier: Tier) -> bytes:
        """The object for a lower tier: the same frames, fewer of them."""
        decisions = self._read_at(*self._decisions) if tier == "decisions" else b""
        summary = self._read_at(*self._summary)
        return _header(self.deadlines, [], decisions, summary) + decisions + summary


def is_snapshot(start: bytes) -> bool:
    return start[:4] == _MAGIC.to_bytes(4, "little")


class _OpenFile:
    """A small file is read at once. A large one stays open, and closes with the last reader."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()
        if file.seek(0, io.SEEK_END) <= 2**22:
            with file:
                file.seek(0)
                self._file = io.BytesIO(file.read())

    def __del__(self) -> None:
        self._file.close()

    def read_at(self, start: int, length: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(length)
