"""Runs the rules over a text. Searching for their literal parts first is many times as fast as running them all."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

from stringzilla import contains, find, translate

from snapshotstore.records.masking import assignments, shapes
from snapshotstore.records.masking.edits import Edit
from snapshotstore.records.masking.names import Secrecy
from snapshotstore.records.masking.patterns import START, byte_regex
from snapshotstore.records.masking.places import PLACES, at_place
from snapshotstore.records.masking.private_keys import private_keys
from snapshotstore.records.masking.tables import kubernetes_secrets

_PARTS = tuple(part.encode() for part in dict.fromkeys((*assignments.HINTS, *PLACES)))
_EQUALS, _AT = b"=@"
_NEED_AT = (b"@tcp", b"jdbc:oracle", b"sqlplus")
# The parts worth looking for, by whether the text has those two signs.
_BY_SIGNS = [
    [
        tuple(part for part in _PARTS if (equals or _EQUALS not in part) and (at or part not in _NEED_AT))
        for at in (0, 1)
    ]
    for equals in (0, 1)
]
_SHORTEST, _SHORTEST_KEY, _LONGEST_WORD = 8, 19, 64
_PRIVATE_KEY = "key(?:(?<=private key)(?: block)? ?----|-file-[23]:)"
_LOWER = bytes(range(256)).lower()


@cache
def _any_hint(part: bytes) -> Callable[[bytes, int], re.Match[bytes] | None]:
    """All its hints start with the part, which lets the search skip from one occurrence to the next."""
    name = part.decode()
    hints = [place.hint for place in PLACES.get(name, ())]
    hints += [assignments.HINTS[name]] if name in assignments.HINTS else []
    hints += {"key": [_PRIVATE_KEY], "secret": ["secret(?<=kind: secret)"]}.get(name, [])
    rests = "|".join(f"(?:{hint.removeprefix(name.replace('(', '[(]'))})" for hint in hints)
    return byte_regex(f"{re.escape(name)}(?:{rests})").search


class Finder:
    def __init__(self, judge: assignments.Judge, own_names: Iterable[str]) -> None:
        self._judge = judge
        words = [re.split("[-_]", name.lower()) for name in own_names]
        self._own_endings = {parts[-1] for parts in words}
        spelled = "|".join("[-_]?".join(map(re.escape, parts)) for parts in words)
        self._own = re.compile(rf"{START}(?<!_)(?i:{spelled})(?!\w)") if words else None

    def edits(self, text: str) -> list[Edit]:
        found: list[Edit] = []
        if len(text) >= _SHORTEST:
            data = text.encode("latin-1", "replace")  # one byte for each character, so that places carry over
            if len(data) >= _SHORTEST_KEY:
                found = shapes.keys(text, data)
            if len(data) >= _LONGEST_WORD or not text.isidentifier():
                lower = translate(data, _LOWER)
                for part in filter(partial(contains, lower), _BY_SIGNS[_EQUALS in data][_AT in data]):
                    if hit := _any_hint(part)(lower, find(lower, part)):
                        found += self._near(text, lower, part.decode(), hit.start())
        if self._own and any(map(text.lower().__contains__, self._own_endings)):
            for name in self._own.finditer(text):
                lead = text[max(name.start() - 1, 0) : name.start()]
                found += assignments.value_after(text, name.end(), Secrecy.ALL, name[0], lead)
        return found

    def _near(self, text: str, lower: bytes, part: str, first: int) -> Iterator[Edit]:
        if part == "key" and (contains(lower, b"private key") or contains(lower, b"putty-user-key")):
            yield from (Edit(*span) for span in private_keys(text))
        if part == "secret":
            yield from kubernetes_secrets(text)
        if part in assignments.HINTS:
            search, place = byte_regex(assignments.HINTS[part]).search, first
            while name := search(lower, place):
                edits = list(assignments.assigned(text, name.end(), self._judge))
                # A long value is not read again for each name inside it.
                is_long = len(edits) == 1 and edits[0].start - name.end() < _SHORTEST
                place = edits[0].end if is_long else name.end()
                yield from edits
        for rule in PLACES.get(part, ()):
            search, place = byte_regex(rule.hint).search, first
            while hit := search(lower, place):
                spans = list(at_place(text, hit.start(), rule))
                place = max(spans[0][1] if spans else 0, hit.start() + 1)
                yield from (Edit(*span) for span in spans)
