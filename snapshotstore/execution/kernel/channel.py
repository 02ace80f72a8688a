"""Short messages between the code's process and its warden."""

import contextlib
import json
import socket
import threading
from typing import Any


class Channel:
    def __init__(self, end: socket.socket) -> None:
        self.end, self._unread, self._lock = end, b"", threading.Lock()

    def send(self, *message: Any, wait: bool = True) -> None:
        # The other side has gone, or has not read thousands of earlier refusals.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError, BlockingIOError):
            self.end.send(json.dumps(message).encode() + b"\n", 0 if wait else socket.MSG_DONTWAIT)

    def receive(self) -> list[list[Any]]:
        """What has arrived. It does not wait."""
        with self._lock:
            with contextlib.suppress(BlockingIOError, ConnectionResetError):
                while data := self.end.recv(2**16, socket.MSG_DONTWAIT):
                    self._unread += data
            *lines, self._unread = self._unread.split(b"\n")
        return [json.loads(line) for line in lines]
