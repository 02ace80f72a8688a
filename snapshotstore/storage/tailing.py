"""Reads the events that are appended to a journal, without reading again what came before."""

from typing import Any

from snapshotstore.errors import DamagedSnapshot
from snapshotstore.records.body import Body
from snapshotstore.records.jsonio import load_lines
from snapshotstore.records.summarising import summarise
from snapshotstore.records.summary import Summary
from snapshotstore.records.unpacking import simplify, unpack
from snapshotstore.storage.journal import JournalReader


class EventTail:
    """It keeps no file open between two looks, so it never keeps a deleted journal's bytes alive."""

    def __init__(self) -> None:
        self.offset = 0
        self._heading = b""
        self._values: list[tuple[int, int]] = []

    def summary(self) -> Summary:
        """Only what names the run: its header and tags, without counts or an ending."""
        return summarise(Body([lambda: self._heading]), live=True)[0]

    def advance(self, journal: JournalReader) -> list[dict[str, Any]]:
        """The new event lines, as JSON data."""
        if journal.size < self.offset:  # a failed append was cut back
            self.offset, self._heading, self._values = 0, b"", []
        found, position = [], self.offset
        for read in journal.chunks(self.offset):
            for line in read().split(b"\n")[:-1]:
                if line.startswith(b'{"t":"data"'):
                    self._values.append((position, position + len(line)))
                elif line.startswith(b'{"t":"event"'):
                    found.append(line)
                elif position == 0 or line.startswith(b'{"t":"tags"'):
                    self._heading += line + b"\n"
                position += len(line) + 1
        self.offset = position
        whole: list[Body] = []

        def value(number: int) -> Any:
            [line] = load_lines(journal.read(*self._values[number]))
            if "from" not in line:
                return unpack(line["v"], value, simplify)
            whole[:] = whole or [journal.body().view(plain=True)]
            return whole[0].value(number)

        try:
            return [unpack(line, value, simplify) for line in load_lines(b"\n".join(found))]
        except (ValueError, LookupError, TypeError) as error:
            raise DamagedSnapshot(f"its lines cannot be read ({error})") from error
