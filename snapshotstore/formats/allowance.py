"""The memory that importing one file may take. A few kilobytes can unpack to JSON that parses to gigabytes."""

import os
import resource
import sys
from pathlib import Path

from snapshotstore.errors import LimitExceeded

MAX_MEMORY_BYTES = 2**30
# About what Python takes for the value that each mark opens or ends.
_COSTS = {b"{": 250, b"[": 90, b",": 40, b'"': 20}
_DEAREST = max(_COSTS.values())
_REAL_COST_OF_A_BYTE = 16  # in lists and objects; real runs are far below it
_BLOCK = 2**20
_UNMEASURED_BYTES = 2**24
_STATUS = Path("/proc/self/statm")


def _too_much() -> LimitExceeded:
    return LimitExceeded(
        f"it needs more than the limit of {MAX_MEMORY_BYTES >> 20:,} MiB of memory for one file; "
        "split it, or write one run on each line"
    )


class Allowance:
    """Memory is measured, since only the importer knows what it keeps. A parse cannot be stopped, so it is foreseen."""

    def __init__(self) -> None:
        self._start, self._unmeasured, self._excess = _resident(), 0, 0

    def survey(self, block: bytes) -> None:
        """Refuses text that is little but brackets, before any is parsed, and whether or not it is inside strings."""
        cost = sum(block.count(mark) * _COSTS[mark] for mark in (b"{", b"["))
        self._excess += max(cost - len(block) * _REAL_COST_OF_A_BYTE, 0)
        if self._excess > MAX_MEMORY_BYTES:
            raise _too_much()

    def spend(self, size: int) -> None:
        """Notes that about `size` bytes may have been taken, and now and then looks."""
        self._unmeasured += size
        if self._unmeasured > _UNMEASURED_BYTES:
            self._unmeasured = 0
            if self._left() < 0:
                raise _too_much()

    def admit(self, text: bytes) -> None:
        """Before JSON is parsed."""
        if (most := len(text) * _DEAREST) > MAX_MEMORY_BYTES // 8:
            left = self._left() - len(text)
            if _cost(text) > left and _cost_outside_strings(text, left) > left:
                raise _too_much()
        self.spend(most)

    def _left(self) -> int:
        return MAX_MEMORY_BYTES - (_resident() - self._start)


def _resident() -> int:
    if sys.platform == "linux" and _STATUS.exists():
        return int(_STATUS.read_bytes().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _cost(text: bytes) -> int:
    return sum(text.count(mark) * cost for mark, cost in _COSTS.items())


def _cost_outside_strings(text: bytes, enough: int) -> int:
    """With the dearest of the long strings, since one may hold JSON that is parsed in its turn."""
    total = string = dearest = inside = 0
    carried = b""
    for start in range(0, len(text), _BLOCK):
        block = (carried + text[start : start + _BLOCK]).replace(b"\\\\", b"").replace(b'\\"', b"")
        carried = b"\\" if block.endswith(b"\\") else b""
        parts = block.split(b'"')
        total += _cost(b"".join(parts[inside::2])) + (len(parts) - 1) * _COSTS[b'"']
        string = string + _cost(block) if inside and len(parts) == 1 else 0
        dearest, inside = max(dearest, string), (inside + len(parts) - 1) % 2
        if total + dearest > enough:
            break
    return total + dearest
