"""Finds the first field in which a live call differs from a recorded one. Live values are masked first."""

import difflib
import functools
import json
import re
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from snapshotstore.capture.shadow import unchanged
from snapshotstore.capture.writer import Fields
from snapshotstore.errors import InvalidInput
from snapshotstore.records.masking import Masker
from snapshotstore.records.packing import Packer, type_name
from snapshotstore.records.unpacking import Lossy, simplify, unpack

Ignore = str | re.Pattern[str] | Iterable[str | re.Pattern[str]]
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?(?:Z|[+-]\d\d:?\d\d)?"
_DAY = (
    r"\d{4}[-/]\d\d[-/]\d\d|\d\d?[/.]\d\d?[/.]\d{4}"
    rf"|{_MONTH} +\d\d?(?:st|nd|rd|th)?(?:,? \d{{4}})?|\d\d? {_MONTH} \d{{4}}"
)
_WEEKDAY = r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?\b"
VOLATILE = {
    "uuids": re.compile(r"(?i)(?<![0-9a-f])[0-9a-f]{8}(-?)(?:[0-9a-f]{4}\1){3}[0-9a-f]{12}(?![0-9a-f])"),
    "dates": re.compile(
        rf"(?<![A-Za-z0-9])(?:(?:{_WEEKDAY},? )?(?:{_DAY})(?:[T ]{_CLOCK})?|{_CLOCK}|{_WEEKDAY}"
        r"|1[6-9]\d{8}(?:\d{3})?(?:\.\d+)?)(?!\d)"
    ),
}
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]+(?=>)")
_ROOTS = (
    *("model", "system", "messages", "tools", "params", "arguments", "result", "value", "choice"),
    *("input", "output", "error", "status"),
)
_WIDTH, _LINES = 160, 12


class _Absent:
    def __repr__(self) -> str:
        return "(absent)"


ABSENT = _Absent()


class Difference(NamedTuple):
    path: str
    recorded: Any
    actual: Any

    def volatile(self) -> list[str]:
        """The kinds of value that account for the whole difference."""
        if not all(type(value) in (str, int, float) for value in self[1:]):
            return []
        for names in (["uuids"], ["dates"], ["uuids", "dates"]):
            patterns = [VOLATILE[name] for name in names]
            if _blurred(str(self.recorded), patterns) == _blurred(str(self.actual), patterns):
                return names if str(self.recorded) != str(self.actual) else []
        return []

    def closeness(self) -> tuple[int, float]:
        message = re.match(r"messages\[(\d+)", self.path)
        texts = (str(self.recorded)[:500], str(self.actual)[:500])
        return int(message[1]) if message else 0, difflib.SequenceMatcher(None, *texts).ratio()

    def diff(self) -> str:
        """Only the lines that changed, and of a long line only the part around the change."""
        quoted = type(self.recorded) is not type(self.actual) or str(self.recorded).split() == str(self.actual).split()
        old, new = (_shown(value, quoted).split("\n") for value in self[1:])
        start = _shared(old, new)
        old, new = old[start:], new[start:]
        end = _shared(old[::-1], new[::-1])
        old, new = old[: len(old) - end], new[: len(new) - end]
        skip = max(_shared(old[0], new[0]) - _WIDTH // 3, 0) if old and new else 0
        lines = []
        for sign, side in (("-", old), ("+", new)):
            for index, line in enumerate(side[:_LINES]):
                line = "…" + line[skip:] if skip and not index and len(line) > _WIDTH else line
                lines.append(f"{sign} {line[:_WIDTH]}{'…' if len(line) > _WIDTH else ''}")
            lines += [f"{sign} … {len(side) - _LINES} more lines"] if len(side) > _LINES else []
        return "\n".join(lines)


def _shared(old: Sequence[str], new: Sequence[str]) -> int:
    """How many items both start with."""
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(old), len(new)))


def _shown(value: Any, quoted: bool) -> str:
    if value is ABSENT:
        return repr(value)
    return value if type(value) is str and not quoted else json.dumps(value, ensure_ascii=False)


def _blurred(text: str, patterns: Iterable[re.Pattern[str]]) -> str:
    for pattern in patterns:
        text = pattern.sub("\0", text)
    return text


def _simplify(tag: str, node: dict[str, Any]) -> Any:
    if node.get("type") == type_name(Lossy):  # served from the record, and passed on
        return str(Lossy(**node["v"]))
    return simplify(tag, node)


class Comparer:
    """`ignore` has "dates", "uuids", fields such as "messages[*].name", and patterns, compiled or as "re:..."."""

    def __init__(self, masker: Masker, ignore: Ignore) -> None:
        self.masker, self._mask = masker, functools.lru_cache(maxsize=1024)(masker.text)
        self._patterns, paths = [_ADDRESS], []
        for item in [ignore] if isinstance(ignore, str | re.Pattern) else ignore:
            if isinstance(item, re.Pattern) or item.startswith("re:"):
                self._patterns.append(item if isinstance(item, re.Pattern) else _compiled(item[3:]))
            elif item in VOLATILE:
                self._patterns.insert(0 if item == "uuids" else len(self._patterns), VOLATILE[item])
            elif re.split(r"[.\[]", item)[0] in _ROOTS:
                paths.append(re.escape(item).replace(r"\*", r"[^.\[\]]*"))
            else:
                raise InvalidInput(
                    f"cannot ignore {item!r}; give dates, uuids, re:PATTERN, or a field such as messages[0].content"
                )
        self._ignored = re.compile("|".join(paths) or "(?!)").fullmatch

    def plain(self, value: Any) -> Any:
        """A live value as `Snapshot.plain` would give it."""
        return unpack(Packer(self.masker, self._mask).pack(value), lambda _: None, _simplify)

    def value(self, path: str, recorded: Any, live: Any) -> Difference | None:
        if not live and type(live) in (dict, type(None)) and recorded == live:
            return None
        return self._walk(path, recorded, self.plain(live))

    def call(self, step: Any, fields: Fields, *, served: bool) -> Difference | None:
        """`step` is of `Snapshot.plain`. A call that is not `served` has really run, so its result counts too."""
        if step.kind == "model":
            return self._model(step, fields)
        if step.kind in ("tool", "value"):
            found = self.value("arguments", step.arguments, fields.get("arguments"))
            return found or (None if served else self.value("result", step.result, fields.get("result")))
        name = "choice" if step.kind == "decision" else "value"
        return None if served else self.value(name, getattr(step, name), fields.get(name))

    def _model(self, step: Any, fields: Fields) -> Difference | None:
        if fields.get("model") is not None and (found := self._quick("model", step.model, fields["model"])):
            return found
        found = self._quick("system", step.system, fields.get("system")) or self._messages(step, fields.get("messages"))
        found = found or self._quick("tools", step.tools, fields.get("tools"))
        found = found or self.value("params", step.params or {}, fields.get("params") or {})
        if not found and "http" in fields and step.streamed != bool(fields["streamed"]):
            return Difference("stream", step.streamed, not step.streamed)
        return found

    def _quick(self, path: str, recorded: Any, live: Any) -> Difference | None:
        """For what is resent with every call. Unlike `value`, it takes 1, 1.0 and True for the same."""
        return None if unchanged(recorded, live) else self.value(path, recorded, live)

    def _messages(self, step: Any, live: Any) -> Difference | None:
        recorded = step.messages
        if type(live) is not list:
            live = list(live) if isinstance(live, list | tuple | deque) else [] if live is None else [live]
        if unchanged(recorded, live) or self._ignored("messages"):
            return None
        for index, (old, new) in enumerate(zip(recorded, live, strict=False)):
            if found := self._quick(f"messages[{index}]", old, new):
                return found
        shared = min(len(recorded), len(live))
        return self._surplus("messages", shared, recorded[shared:], self.plain(live[shared:]))

    def _surplus(self, path: str, start: int, old: list[Any], new: list[Any]) -> Difference | None:
        for index, item in enumerate(old or new, start):
            if not self._ignored(place := f"{path}[{index}]"):
                return Difference(place, item, ABSENT) if old else Difference(place, ABSENT, item)
        return None

    def _walk(self, path: str, old: Any, new: Any) -> Difference | None:
        kind = type(old)
        if (kind is type(new) and kind not in (dict, list) and old == new) or self._ignored(path):
            return None
        if kind is type(new) is dict:
            is_error = old.keys() == {"type", "message", "traceback"}
            for key in ("type", "message") if is_error else old | new:
                if found := self._walk(f"{path}.{key}", old.get(key, ABSENT), new.get(key, ABSENT)):
                    return found
            return None
        if kind is type(new) is list:
            for index, pair in enumerate(zip(old, new, strict=False)):
                if found := self._walk(f"{path}[{index}]", *pair):
                    return found
            shared = min(len(old), len(new))
            return self._surplus(path, shared, old[shared:], new[shared:])
        comparable = kind is type(new) and kind in (str, int, float)
        if comparable and _blurred(str(old), self._patterns) == _blurred(str(new), self._patterns):
            return None
        return Difference(path, old, new)


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InvalidInput(f"cannot ignore {pattern!r}: it is not a regular expression ({error})") from None
