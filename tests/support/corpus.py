"""The real runs in ../shared."""

import functools
from pathlib import Path

import pytest

from benchmarks.corpus import read, record_live

__all__ = ["SHARED", "corpus", "needs_shared", "record_live"]

SHARED = Path(__file__).parents[3] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is not here")


@functools.cache
def corpus(name):
    """The runs of "coding" or "support". Do not change them."""
    return read(SHARED / "data" / "runs" / f"{name}.jsonl.zst")
