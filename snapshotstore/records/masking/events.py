"""The texts that a recorded stream spells out piece by piece: server-sent events, or lines of JSON."""

from collections.abc import Iterable

from snapshotstore.records.masking.edits import Span
from snapshotstore.records.masking.patterns import regex

_LINE = r"(?m)^(?:data: ?|(?P<kind>[0-9a-z]:(?=[\"{\[]))|(?=[{\"]))(?P<payload>[^\r\n]*+)"
# A string that lacks its closing quote is where the stream was cut.
_STRING = r'"(?P<text>(?:[^"\\]++|\\.)*+)(?:"(?P<named> ?:)?|\\?$)'
_INDEX = r'index" ?: ?([0-9]+)'


def spelled_texts(text: str) -> Iterable[list[Span]]:
    """For each text, where its pieces are. They stay escaped, which the rules allow for."""
    texts: dict[tuple[str | None, ...], list[Span]] = {}
    for line in regex(_LINE).finditer(text):
        payload, offset = line["payload"], line.start("payload")
        is_json = regex(r'\[?\{ ?"|\["|".*"$').match(payload) or line["kind"]
        if not is_json:
            if payload != "[DONE]":
                texts.setdefault((), []).append(line.span("payload"))
            continue
        name, indexes = None, regex(_INDEX).findall(payload)[:4]
        channel = (line["kind"], " ".join(indexes))
        for string in regex(_STRING).finditer(payload):
            if string["named"]:
                name = string["text"]
            else:
                texts.setdefault((*channel, name), []).append(
                    (offset + string.start("text"), offset + string.end("text"))
                )
    return (spans for spans in texts.values() if len(spans) > 1)
