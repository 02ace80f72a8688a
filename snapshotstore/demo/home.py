"""The demo's own store, out of reach of the user's settings."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import platformdirs

AGENT = "snapshotstore.demo.agent:handle_ticket"
_PREFIX = "SNAPSTORE_"


def demo_home() -> Path:
    return platformdirs.user_cache_path("snapshotstore") / "demo"


@contextlib.contextmanager
def isolated() -> Iterator[Path]:
    """In this block, and in the processes that it starts, the only setting is the demo's home."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(_PREFIX)}
    os.environ["SNAPSTORE_HOME"] = str(home := demo_home())
    try:
        yield home
    finally:
        del os.environ["SNAPSTORE_HOME"]
        os.environ.update(hidden)


@contextlib.contextmanager
def emptied(home: Path) -> Iterator[None]:
    """Removes the last demo's runs. A second demo waits until this block ends."""
    home.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with home.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if home.exists():
            shutil.rmtree(home)
        yield
