"""Refuses Python's own side effects while code is rerun. It catches mistakes, and is not a sandbox."""

import contextlib
import functools
import os
import shlex
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any, NoReturn
from urllib.parse import unquote, urlsplit

from snapshotstore.capture.run import current_run
from snapshotstore.capture.scopes import innermost_scope
from snapshotstore.errors import InvalidInput

Allow = str | Iterable[str]
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
_DEVICES = ("/dev/null", "/dev/tty", "/dev/stdout", "/dev/stderr")
# The store's own work, the standard library looking at the machine, and the tools that a developer runs code under.
_EXEMPT = ("snapshotstore.storage.", "snapshotstore.store.", "platform.", "uuid.", "ctypes.util.", "pdb.", "coverage.")
_NEVER_EXEMPT = ("snapshotstore.retention.marks.", "snapshotstore.retention.erasure.")


def _calling_modules() -> Iterator[str]:
    """From the caller outwards, as far as where the rerun began."""
    frame: FrameType | None = sys._getframe()
    while frame and (name := f"{frame.f_globals.get('__name__')}.") != "snapshotstore.execution.driving.":
        yield name
        frame = frame.f_back


def carries_run() -> bool:
    """Whether the caller was handed its run, as tasks are, and does not just share the process with it."""
    return innermost_scope().run is not None


class Guard:
    """`allow` has "network", "subprocess" and "write", each alone or with a host, a program or a folder after ":"."""

    def __init__(self, allow: Allow, refuse: Callable[[str, str], NoReturn], trusted: tuple[str, ...] = ()) -> None:
        self._refuse, self._trusted = refuse, trusted
        self._allowed: dict[str, set[str]] = {"network": set(), "subprocess": set(), "write": set()}
        for item in [allow] if isinstance(allow, str) else allow:
            kind, _, target = item.partition(":")
            if kind not in self._allowed:
                raise InvalidInput(f"cannot allow {item!r}; give network[:HOST], subprocess[:PROGRAM] or write[:PATH]")
            self.allow(kind, target)
        self._resolved: set[str] = set()
        self.bystanders: set[threading.Thread] = set()
        """Threads that were running before the code was called, and those that they start."""

    def in_bystander(self) -> bool:
        return not carries_run() and threading.current_thread() in self.bystanders

    def starting(self, thread: threading.Thread) -> None:
        if self.in_bystander():
            self.bystanders.add(thread)

    def allow(self, kind: str, target: str) -> None:
        self._allowed[kind].add(os.path.realpath(os.path.expanduser(target)) if target and kind == "write" else target)

    def _check(self, kind: str, target: str, action: str) -> None:
        thread = threading.current_thread()
        if "" in self._allowed[kind] or thread.name.startswith("snapstore-") or hasattr(thread, "pydev_do_not_trace"):
            return
        modules = list(_calling_modules())
        if any(name.startswith(self._trusted) for name in modules):
            return self.allow(kind, target) if kind == "network" else None  # other tasks make the connection
        if any(name.startswith(_NEVER_EXEMPT) for name in modules) or not any(m.startswith(_EXEMPT) for m in modules):
            self._refuse(action, f"{kind}:{target}" if target else kind)

    def network(self, host: Any, port: Any, action: str | None = None) -> None:
        hosts, host = self._allowed["network"], os.fsdecode(host)
        if not {host, f"{host}:{port}"} & hosts:
            self._check("network", host, action or f"reach {host}" + (f":{port}" if port else ""))
        if port and host not in self._resolved and {host, f"{host}:{port}"} & hosts:
            self._resolved.add(host)
            with contextlib.suppress(OSError):  # a connection names the address, and not the host
                hosts.update(f"{found[4][0]}:{port}" for found in socket.getaddrinfo(host, port))

    def address(self, address: Any) -> None:
        if isinstance(address, tuple):
            self.network(str(address[0]), address[1])
        elif address:  # a socket pair, such as an event loop wakes itself with, has none
            self.network(address, None)

    def subprocess(self, command: Any) -> None:
        given = [command] if isinstance(command, str | bytes | os.PathLike) else command
        words = list(map(os.fsdecode, given)) or [""]
        program = os.path.basename(words[0])
        if program not in self._allowed["subprocess"]:
            self._check("subprocess", program, f"start {shlex.join(words)[:200]}")

    def write(self, path: Any, folder: int | None = None, action: str = "write") -> None:
        if isinstance(path, int) or (path := os.fsdecode(path)) in _DEVICES or "__pycache__" in path:
            return
        if folder is not None and folder >= 0 and "shutil." in _calling_modules():
            return  # a part of `rmtree`, which was checked as a whole
        real = os.path.realpath(path)
        if not any(place and os.path.commonpath((real, place)) == place for place in tuple(self._allowed["write"])):
            self._check("write", real, f"{action} {real}")

    def database(self, name: Any) -> None:
        """SQLite writes from C, where nothing is seen, so a database is refused unless it is opened read-only."""
        path = os.fsdecode(name)
        if path.startswith("file:"):
            address = urlsplit(path)
            path = "" if {"mode=ro", "mode=memory"} & set(address.query.split("&")) else unquote(address.path)
        if path not in ("", ":memory:"):
            self.write(path, action="open the database")


def _both(guard: Guard, source: Any, target: Any, *_: Any) -> None:
    guard.write(source, action="move")
    guard.write(target)


_EVENTS: dict[str, Callable[..., Any]] = {
    "open": lambda guard, path, mode, flags: flags & _WRITING and guard.write(path),
    "os.mkdir": lambda guard, path, mode, folder: os.path.isdir(path) or guard.write(path, folder, "create"),
    "os.rename": _both,
    "sqlite3.connect": Guard.database,
    "socket.getaddrinfo": lambda guard, host, port, *_: host and guard.network(host, port),
    "subprocess.Popen": lambda guard, program, command, *_: guard.subprocess(command),
    "os.system": lambda guard, line: guard.subprocess(["sh", "-c", line]),
    "os.spawn": lambda guard, mode, path, *_: guard.subprocess(path),
    "os.truncate": lambda guard, path, _: guard.write(path),
    **dict.fromkeys(("os.exec", "os.posix_spawn"), lambda guard, path, *_: guard.subprocess(path)),
    **dict.fromkeys(("os.fork", "os.forkpty"), lambda guard: guard.subprocess("python")),
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), lambda guard, _, to: guard.address(to)),
    **dict.fromkeys(("socket.gethostbyname", "socket.gethostbyaddr"), lambda guard, host: guard.network(host, None)),
    **dict.fromkeys(("os.link", "os.symlink"), lambda guard, source, path, *_: guard.write(path)),
    **dict.fromkeys(("os.chmod", "os.chown", "os.utime"), lambda guard, path, *_: guard.write(path, action="change")),
    **dict.fromkeys(
        ("os.remove", "os.rmdir", "shutil.rmtree"), lambda guard, path, folder: guard.write(path, folder, "delete")
    ),
}


def _in_force() -> Guard | None:
    director: Any = current_run().director
    return director.guard if director and director.offline else None


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and (guard := _in_force()):
        _EVENTS[event](guard, *arguments)


@functools.cache
def _listen() -> None:
    sys.addaudithook(_audit)


def _sending(guard: Guard, connection: socket.socket) -> None:
    with contextlib.suppress(OSError):  # it is not connected, and the send itself will say so
        guard.address(connection.getpeername())


def _checked(original: Any, check: Callable[[Guard, Any], None]) -> Any:
    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if guard := _in_force():
            check(guard, self)
        return original(self, *args, **kwargs)

    return method


# These raise no audit event: a connection that was open before, a process that is spawned, and a `Thread`.
_UNAUDITED: list[tuple[type, str, Callable[[Guard, Any], None]]] = [
    (threading.Thread, "start", Guard.starting),
    *((socket.socket, name, _sending) for name in ("send", "sendall", "sendfile", "sendmsg")),
    *((ssl.SSLSocket, name, _sending) for name in ("send", "write")),
    (BaseProcess, "start", lambda guard, _: guard.subprocess("python")),
]


@contextlib.contextmanager
def guarding() -> Iterator[None]:
    _listen()
    with contextlib.ExitStack() as undo:
        for owner, name, check in _UNAUDITED:
            if name in vars(owner):
                undo.callback(setattr, owner, name, vars(owner)[name])
            else:
                undo.callback(delattr, owner, name)
            setattr(owner, name, _checked(getattr(owner, name), check))
        yield
