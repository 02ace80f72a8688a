"""Masks credentials in text and in named fields."""

import re
from collections.abc import Iterable

from snapshotstore.records.credentials import FIELD_NAMES, HEADER_NAMES, VARIABLE, Finder, secret_span

MASK = "[masked]"


def _fold(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


_HEADERS = frozenset(map(_fold, HEADER_NAMES))


class Masker:
    """Masking twice gives what masking once does, so a masked record can be compared with a live value."""

    def __init__(
        self,
        patterns: Iterable[str] = (),
        fields: Iterable[str] = (),
        allow_patterns: Iterable[str] = (),
        allow_fields: Iterable[str] = (),
    ) -> None:
        self._allowed_fields = {_fold(name) for name in allow_fields}
        own_names = [name.lower() for name in fields if _fold(name) not in self._allowed_fields]
        names = [name for name in FIELD_NAMES if _fold(name) not in self._allowed_fields] + own_names
        self._fields, self._finder = frozenset(map(_fold, names)), Finder(names, own_names)
        self._custom = [re.compile(pattern) for pattern in patterns]
        self._allowed = [re.compile(pattern) for pattern in allow_patterns]
        self._learned: tuple[str, ...] = ()
        # Short strings already found harmless, which packers skip.
        self.clean_texts: set[str] = set()
        self.clean_keys: set[str] = set()

    def is_secret_field(self, name: str) -> bool:
        if (folded := _fold(name)) in self._fields:
            return True
        return name.isupper() and folded not in self._allowed_fields and bool(re.search(VARIABLE + "$", name))

    def is_secret_header(self, name: str, value: str) -> bool:
        """For a pair, which may as well be two names of columns or of headers."""
        folded = _fold(name)
        return folded in _HEADERS and folded in self._fields and bool(re.search("[0-9 =]|[A-Za-z]{20}", value))

    def learn(self, secret: str) -> None:
        """Masks this very text too. Only the latest are kept, since a gateway may see any number of bad keys."""
        if secret not in self._learned and not self.is_allowed(secret):
            self._learned = (secret, *self._learned[:63])
            self.clean_texts.clear()

    def is_allowed(self, secret: str) -> bool:
        return any(pattern.fullmatch(secret) for pattern in self._allowed)

    def text(self, text: str) -> str:
        """`text` with its credentials masked: the same object if it has none."""
        masked = text
        for secret in self._learned:
            masked = masked.replace(secret, MASK)
        for pattern in self._finder.candidates(text):
            masked = pattern.sub(lambda match: self._replaced(match, secret_span(match)), masked)
        for pattern in self._custom:
            group = "secret" if "secret" in pattern.groupindex else 0
            masked = pattern.sub(lambda match: self._replaced(match, match.span(group)), masked)  # noqa: B023
        return text if masked == text else masked

    def _replaced(self, match: re.Match[str], span: tuple[int, int] | None) -> str:
        text = match.string
        if span is None or span[0] == span[1] or self.is_allowed(text[span[0] : span[1]]):
            return match[0]
        quote = match["quote"] if match.lastgroup == "number" else ""  # so that JSON stays JSON
        return f"{text[match.start() : span[0]]}{quote}{MASK}{quote}{text[span[1] : match.end()]}"
