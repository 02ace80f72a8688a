"""The cells under a secret's name in a table: CSV, Markdown, or what a database prints."""

from collections.abc import Iterator

from snapshotstore.records.masking.edits import Edit
from snapshotstore.records.masking.names import Secrecy
from snapshotstore.records.masking.patterns import regex
from snapshotstore.records.masking.values import is_code, is_secret

_WIDEST = 1000
_HEADING = r"""[ "]{0,40}+(?:[A-Za-z_#][\w .#()-]{0,40}+"? {0,40})?"""
_SECRET_HEADING = r"(?i)(?:key|token|secret|pass|pw|auth|cookie|cred|_pat|psk|mnemonic)[a-z]{0,9}\b"


def column_below(text: str, end: int, secrecy: Secrecy) -> Iterator[Edit]:
    """`end` is where a name ends that may be a column's heading."""
    if not regex(r'"? {0,80}[,|\t\r\n]').match(text, end):
        return
    low = max(end - 300, 0)
    start, place = text.rfind("\n", low, end) + 1, text.find("\n", end, end + 300)
    if place < 0 or (low and not start):
        return
    header = text[start:place].rstrip("\r")
    mark = next((mark for mark in "|\t," if mark in header), None)
    if (
        mark is None
        or (mark == "," and regex(r"^ |, |,$").search(header))
        or not all(map(regex(_HEADING).fullmatch, header.split(mark)))
    ):
        return
    column, width = text.count(mark, start, end), header.count(mark)
    while row := regex(rf"\n([^\r\n]{{1,{_WIDEST}}}+)\r?").match(text, place):
        cells, place = row[1].split(mark), row.end()
        if not row[1].strip("-+|=: "):
            continue
        if len(cells) != width + 1:
            return
        value = cells[column].strip(' "`')
        if is_secret(secrecy, value) and not is_code(value):
            at = row.start(1) + sum(map(len, cells[:column])) + column + cells[column].index(value)
            yield Edit(at, at + len(value))
        if regex(_SECRET_HEADING).search(row[1]) and all(map(regex(_HEADING).fullmatch, cells)):
            return  # This row is read as a heading in its turn, and no row may be read twice for each above it.
