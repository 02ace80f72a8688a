"""Finds credentials in text and in named fields."""

import re
from collections.abc import Iterable
from functools import cached_property

from snapshotstore.records.jsonio import utf8

MASK = "[masked]"

# Each name ends in one of the stems, which is how long texts are searched quickly.
FIELD_NAMES = (
    *("api_key", "x_api_key", "x_goog_api_key", "secret_key", "private_key", "secret_access_key"),
    *("aws_secret_access_key", "openai_api_key", "anthropic_api_key", "authorization", "proxy_authorization"),
    *("password", "passwd", "passphrase", "secret", "client_secret", "api_secret", "cookie", "set_cookie"),
    *("access_token", "refresh_token", "id_token", "auth_token", "api_token", "bearer_token", "aws_session_token"),
)
_KEY_STEM = "key(?:(?<=[ites]key)|(?<=[ites][-_]key))"  # after api, secret, private or access; code is full of others
_STEMS = (_KEY_STEM, "token", "secret", "pass(?:word|wd|phrase)", "authorization", "cookie")

# A word start, which in escaped text may follow a written-out "\n" or "%20".
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
# Every token holds a run of at least _RUN letters, digits, dashes and underscores.
_TOKENS = (
    r"sk-(?=[\w-]*(?:[A-Za-z0-9]{20}|[A-Z0-9][A-Za-z]*[0-9]|[a-z][A-Z]))[\w-]{16,}",
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",
    r"(?:gh[pousr]|hf|gsk|npm|r8|whsec)_[A-Za-z0-9]{20,}",
    r"(?:xai|pplx|tvly(?:-dev|-prod)?)-[A-Za-z0-9]{20,}",
    r"(?:github_pat_|glpat-|pypi-AgE|lsv2_(?:pt|sk)_|GOCSPX-)[\w-]{20,}",
    r"xox[abeprs]-[0-9][A-Za-z0-9-]{14,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9])",
    r"AIza[\w-]{30,}",
    r"ya29\.[\w-]{20,}[\w.-]*",
    r"SG\.[\w-]{20,}\.[\w-]{20,}",
    r"eyJ[\w-]{10,2000}\.eyJ[\w-]{10,}\.[\w-]*",
)
_RUN = b"a" * 19
_TOKEN_CHARACTERS = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
_SHAPE = bytes(97 if byte in _TOKEN_CHARACTERS else 32 for byte in range(256))
_TOKEN_HINT = re.compile(
    rb"sk[-_]|rk_|gh[pousr]_|hf_|npm_|r8_|whsec_|xai-|pplx-|tvly-|github_pat|glpat-|pypi-|lsv2_|GOCSPX|xox"
    rb"|AKIA|ASIA|AIza|ya29\.|SG\.|eyJ"
)
_NOT_PLACEHOLDER = r"(?![$<{%*]|\[masked\])"
# What example code puts where a secret would go. Masking it would protect nothing, and would alter the code.
_STAND_IN = re.compile(
    r"(?:(?:secret|password|passwd|pass|key|token|api|test|dummy|fake|example|your|my|some|old|new|here|foo|bar)"
    r"[-_ ]?)+|\.\.\.|…"
)
_SHORT = 64


class _Rule:
    """A pattern whose group `secret` is masked, and what lower-cased text must hold for it to match."""

    def __init__(self, pattern: str, hint: str = "") -> None:
        self.source, self.hint = pattern, re.compile(hint.encode()).search

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.source, re.ASCII)


_TOKEN_RULE = _Rule(f"{_START}(?P<secret>{'|'.join(_TOKENS)})")
_FIXED_RULES = (
    _Rule(
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?P<secret>(?:[\w+/=\s\\:,.]|-(?!----)){16,})",
        "private key(?: block)?-----",
    ),
    _Rule(
        rf"{_START}(?i:bearer) (?=[\w.~+/-]{{0,200}}(?:[0-9]|[a-z][A-Z]|[A-Za-z]{{24}}))(?P<secret>[\w.~+/-]{{12,}}=*)",
        "bearer ",
    ),
    _Rule(rf"://[^\s:/@\"']{{0,100}}:{_NOT_PLACEHOLDER}(?P<secret>[^\s/@\"']{{1,200}})@", r"://[^\s/@]{1,301}@"),
)


def _fold(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


class Masker:
    """Masking twice gives what masking once does, so a masked record can be compared with a live value."""

    def __init__(
        self,
        patterns: Iterable[str] = (),
        fields: Iterable[str] = (),
        allow_patterns: Iterable[str] = (),
        allow_fields: Iterable[str] = (),
    ) -> None:
        allowed = {_fold(name) for name in allow_fields}
        own_names = [name.lower() for name in fields if _fold(name) not in allowed]
        names = [name for name in FIELD_NAMES if _fold(name) not in allowed] + own_names
        self._fields = frozenset(map(_fold, names))
        # Short strings already found harmless, which packers skip.
        self.clean_texts: set[str] = set()
        self.clean_keys: set[str] = set()
        self._custom = [re.compile(pattern) for pattern in patterns]
        self._allowed = [re.compile(pattern) for pattern in allow_patterns]
        spelled = "|".join("[-_]?".join(map(re.escape, re.split("[-_]", name))) for name in names) or "(?!)"
        stems = (*_STEMS, *(re.escape(re.split("[-_]", name)[-1]) for name in own_names))
        self._named_hints = [re.compile(utf8(stem + r"""(?:\\*["'] ?:|=|: )""")).search for stem in stems]
        self._spelled, self._upper = f"(?i:{spelled})", "|".join(re.escape(name.upper()) for name in own_names)

    @cached_property
    def _named_patterns(self) -> list[re.Pattern[str]]:
        """Field names as they appear inside text: JSON, a repr, a header, a URL's query and the environment."""
        name = self._spelled
        quoted = (
            rf"""(?P<quote>\\{{0,3}}["']){_NOT_PLACEHOLDER}(?P<secret>(?:(?!(?P=quote))(?:\\.|[^\n]))++)(?P=quote)"""
        )
        variable = "|".join(filter(None, ("API_KEY|SECRET(?:_ACCESS)?(?:_KEY)?|PASSWORD|PASSWD", self._upper)))
        token = "(?:ACCESS|AUTH|API|SESSION|REFRESH|GITHUB|GH|HF|NPM|BOT)_TOKEN"
        return [
            re.compile(source, re.ASCII)
            for source in (
                rf"""(?:["']{name}\\{{0,3}}["'] ?: ?|{_START}(?<!_){name}=)b?{quoted}""",
                rf"""[?&]{name}={_NOT_PLACEHOLDER}(?P<secret>[^\s&"'\\#]+)""",
                rf"""{_START}(?:{variable}|{token})=\\?["']?{_NOT_PLACEHOLDER}(?P<secret>[^\s"'\\(\[]{{6,}}+)(?![(\[])""",
                rf"""(?i:authorization: (?:basic|token|bearer) |(?:x-|x-goog-)?api-key: ){_NOT_PLACEHOLDER}"""
                r"""(?P<secret>[\w.~+/=-]{8,})""",
            )
        ]

    def is_secret_field(self, name: str) -> bool:
        return _fold(name) in self._fields

    def is_allowed(self, secret: str) -> bool:
        return any(pattern.fullmatch(secret) for pattern in self._allowed)

    def text(self, text: str) -> str:
        """`text` with its credentials masked: the same object if it has none."""
        masked = text
        for pattern in self._candidates(utf8(text)):
            masked = pattern.sub(self._replace, masked)
        for pattern in self._custom:
            masked = pattern.sub(self._replace, masked)
        return text if masked == text else masked

    def _candidates(self, data: bytes) -> list[re.Pattern[str]]:
        """The patterns that could match. Searching for their literal parts is ten times as fast as running them."""
        found = [_TOKEN_RULE.pattern] if _may_hold_token(data) else []
        if len(data) < _SHORT and b":" not in data and b"=" not in data and b" " not in data:
            return found
        lower = data.lower()
        for rule in _FIXED_RULES:
            if rule.hint(lower):
                found.append(rule.pattern)
        for hint in self._named_hints:
            if hint(lower):
                return found + self._named_patterns
        return found

    def _replace(self, match: re.Match[str]) -> str:
        group = "secret" if match.groupdict().get("secret") is not None else 0
        if not match[group] or self.is_allowed(match[group]) or (group and _STAND_IN.fullmatch(match[group])):
            return match[0]
        start, end = match.span(group)
        return match.string[match.start() : start] + MASK + match.string[end : match.end()]


def _may_hold_token(data: bytes) -> bool:
    shape = data.translate(_SHAPE)
    start = shape.find(_RUN)
    while start >= 0:
        end = shape.find(b" ", start)
        end = len(shape) if end < 0 else end
        if _TOKEN_HINT.search(data, max(start - 24, 0), end):
            return True
        start = shape.find(_RUN, end)
    return False
