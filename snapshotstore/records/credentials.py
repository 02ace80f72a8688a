"""What credentials look like. Every repetition that can fail is bounded, so that no text makes a search quadratic."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from stringzilla import find

from snapshotstore.records.jsonio import utf8

HEADER_NAMES = (
    "api_key",
    "x_api_key",
    "x_goog_api_key",
    "authorization",
    "proxy_authorization",
    "cookie",
    "set_cookie",
)
# Each name ends in one of the stems, which is how long texts are searched quickly.
FIELD_NAMES = (
    *HEADER_NAMES,
    *("secret_key", "private_key", "secret_access_key", "aws_secret_access_key", "openai_api_key", "anthropic_api_key"),
    *("password", "passwd", "passphrase", "secret", "client_secret", "api_secret"),
    *("access_token", "refresh_token", "id_token", "auth_token", "api_token", "bearer_token", "aws_session_token"),
)
# Each stem with what must follow it. Code is full of other keys and tokens, so those two look at the word before.
_STEMS = {
    "key": "(?:(?<=[ites]key)|(?<=[ites][-_]key))",
    "token": "(?<=[-_shdirn]token)",
    "secret": "",
    "pass": "(?:word|wd|phrase)",
    "authorization": "",
    "cookie": "",
}
# How the name of an environment variable ends.
VARIABLE = (
    "(?:API_KEY|SECRET(?:_ACCESS)?(?:_KEY)?|PRIVATE_KEY|PASSWORD|PASSWD"
    "|(?:ACCESS|AUTH|API|SESSION|REFRESH|GITHUB|GITLAB|GH|HF|NPM|SLACK|BOT)_TOKEN)"
)

# A word start, which in escaped text may follow a written-out "\n" or "%20".
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
# Every token holds a run of at least _RUN letters, digits, dashes and underscores.
_TOKENS = (
    r"sk-(?=(?:proj|ant|svcacct|admin|or|test|live)-|[\w-]{0,40}?(?:[A-Za-z0-9]{20}|[A-Za-z][0-9]{1,9}[A-Za-z0-9]{3}"
    r"|[0-9]{8}))[\w-]{16,}",
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",
    r"(?:gh[pousr]|hf|gsk|npm|r8|whsec)_[A-Za-z0-9]{20,}",
    r"(?:xai|pplx|tvly(?:-dev|-prod)?)-[A-Za-z0-9]{20,}",
    r"(?:github_pat_|glpat-|pypi-AgE|lsv2_(?:pt|sk)_|GOCSPX-)[\w-]{20,}",
    r"xox[abeprs]-[0-9][A-Za-z0-9-]{14,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9])",
    r"AIza[\w-]{30,}",
    r"ya29\.[\w-]{20,}[\w.-]*",
    r"SG\.[\w-]{20,}\.[\w-]{20,}",
    r"(?<![-_])eyJ[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]*",
)
_RUN = b"a" * 19
_TOKEN_CHARACTERS = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
_SHAPE = bytes(97 if byte in _TOKEN_CHARACTERS else 32 for byte in range(256))
_TOKEN_HINT = re.compile(
    rb"sk[-_]|rk_|gh[pousr]_|hf_|npm_|r8_|whsec_|xai-|pplx-|tvly-|github_pat|glpat-|pypi-|lsv2_|GOCSPX|xox"
    rb"|AKIA|ASIA|AIza|ya29\.|SG\.|eyJ"
)
_SHORT = 64
_GAP = r"[ \t]{0,16}"
_BREAK = r"(?:\s|\\{1,4}[nr]){0,40}+"


class _Pattern:
    """Compiled when it is first needed, which in many processes is never."""

    def __init__(self, source: str) -> None:
        self._source = source

    @cached_property
    def compiled(self) -> re.Pattern[str]:
        return re.compile(self._source, re.ASCII)


_TOKEN = _Pattern(f"{_START}(?P<secret>{'|'.join(_TOKENS)})")
_PRIVATE_KEY = _Pattern(
    rf"-----BEGIN [A-Z ]{{0,20}}PRIVATE KEY(?: BLOCK)?-----(?:{_BREAK}[\w-]{{4,12}}: [\w ,.-]{{1,60}}+){{0,3}}{_BREAK}"
    rf"(?P<secret>[A-Za-z0-9+/=]{{16,}}+(?:{_BREAK}(?:[A-Za-z0-9+/=]{{16,}}+|[A-Za-z0-9+/=]++(?={_BREAK}[-=])))*+)"
)
_BEARER = _Pattern(
    rf"{_START}(?:Bearer (?=[\w.~+/-]{{0,200}}?(?:[0-9]|[A-Za-z]{{24}}))|bearer (?=[\w.~+/-]{{0,200}}?\w{{20}}))"
    r"(?P<secret>[\w.~+/-]{12,}=*)"
)
_URL = _Pattern(r"://[^\s:/@\"']{0,100}:(?![0-9]{1,5}[?#])(?P<secret>[^\s/\"',]{1,200})@")
_AUTHORIZATION = _Pattern(r"(?i:authorization: (?:basic|token|bearer) )(?P<secret>[\w.~+/=-]{8,})")
_COOKIE = _Pattern(r"""(?i:cookie): (?P<secret>[\w.-]{1,100}=[^\r\n"'\\]+)""")
_AZURE = _Pattern(r"(?:Account|SharedAccess)Key=(?P<secret>[A-Za-z0-9+/]{12,}=*)")
_OPTION = _Pattern(r"""--(?:password|api-key) \\?["']?(?!-)(?=[^\s"'\\]{0,64}[0-9])(?P<secret>[^\s"'\\`]{6,})""")
# What lower-cased text must hold for a pattern to match: a literal part, and what follows it.
_BY_PLACE = (
    ("private key", "(?: block)?-----", _PRIVATE_KEY),
    ("bearer ", "", _BEARER),
    ("://", r"[^\s/@]{1,301}@", _URL),
    ("authorization: ", "", _AUTHORIZATION),
    ("cookie: ", "", _COOKIE),
    ("key=", "(?:(?<=accountkey=)|(?<=accesskey=))", _AZURE),
    ("--password ", "", _OPTION),
    ("--api-key ", "", _OPTION),
)

# What stands where a secret would. Masking it would protect nothing, and would alter the code around it.
_WORD = "secret|password|passwd|pass|key|token|api|test|dummy|fake|example|your|my|some|old|new|here|foo|bar"
_STAND_IN = _Pattern(
    rf"(?i:(?:(?:{_WORD})[-_ ]?){{1,6}})|\[masked\]?|\.\.\.|…|\*+|\$[A-Z_]+|\$\{{.*|\$\(.*|%s|%\(\w+\)s|%[A-Z_]+%"
    r"|\{+ ?[\w.\[\]'\"]* ?\}*|<[\w -]+>"
)
_CODE = _Pattern(rf"[A-Za-z_]+[.(\[].*|[A-Za-z]+(?:_[A-Za-z]+)+[0-9]?|(?:{_WORD})[0-9]|\$[A-Za-z_]+")


class Finder:
    """Patterns with the credential in a group: `secret`, or `bare` if it has no quotes, or `number`."""

    def __init__(self, names: Iterable[str], own_names: Iterable[str]) -> None:
        spelled = "|".join("[-_]?".join(map(re.escape, re.split("[-_]", name))) for name in names) or "(?!)"
        name = rf"(?:(?P<variable>{VARIABLE})|{_START}(?<!_)(?i:{spelled}))"
        closed = r"""(?:(?!(?P=quote))(?:\\.|[^\n])){1,8192}+"""
        quoted = rf"""b?(?P<quote>\\{{0,3}}["'])(?![\s),+;\]])(?P<secret>{closed})(?P=quote)"""
        self._by_name = [
            _Pattern(rf"""{name}(?:\\{{0,3}}["'])?{_GAP}[:=]{_GAP}{quoted}"""),
            _Pattern(rf"""(?P<quote>\\{{0,3}}["']){name}(?P=quote){_GAP}:{_GAP}(?P<number>-?[0-9][0-9.]*)"""),
            _Pattern(rf"""(?P<query>[?&])?{name}(?P<sign>{_GAP}[:=]{_GAP})(?![=:])(?P<bare>[^\s"'\\&;,`]{{6,}})"""),
        ]
        stems = _STEMS | {re.split("[-_]", own)[-1]: "" for own in own_names}
        assigned = rf"""(?:\\*["'])?{_GAP}[:=]"""
        hints = [*_BY_PLACE, *((stem, rest + assigned, None) for stem, rest in stems.items())]
        self._hints = [
            (utf8(part), re.compile(utf8(re.escape(part) + rest)).search, pattern) for part, rest, pattern in hints
        ]

    def candidates(self, text: str) -> list[re.Pattern[str]]:
        """The patterns that could match. Searching for their literal parts is many times as fast as running them."""
        data = utf8(text)
        found = [_TOKEN.compiled] if len(data) >= len(_RUN) and _may_hold_token(data) else []
        if len(data) < _SHORT and b":" not in data and b"=" not in data and b" " not in data:
            return found
        lower = data.lower()
        for part, confirm, pattern in self._hints:
            if (start := find(lower, part)) >= 0 and confirm(lower, start):
                if pattern is not None:
                    found.append(pattern.compiled)
                elif any(map(self._names_a_secret, _lines_with(confirm, lower, data))):
                    return found + [each.compiled for each in self._by_name]
        return found

    def _names_a_secret(self, line: str) -> bool:
        return any(secret_span(match) for each in self._by_name for match in each.compiled.finditer(line))


def _lines_with(search: Callable[[bytes, int], re.Match[bytes] | None], lower: bytes, data: bytes) -> Iterator[str]:
    """The patterns for names are slow and never pass a line's end, so they are first tried on those lines alone."""
    end = 0
    while hit := search(lower, end):
        start, end = data.rfind(b"\n", 0, hit.start()) + 1, data.find(b"\n", hit.end()) + 1 or len(data)
        yield data[start:end].decode("utf-8", "surrogatepass")


def secret_span(match: re.Match[str]) -> tuple[int, int] | None:
    """Where the credential is in a match of a candidate. None if it is a stand-in, or code."""
    group = next(name for name in ("secret", "bare", "number") if name in match.re.groupindex)
    value = match[group].rstrip(")]}.:") if group == "bare" else match[group]
    if _STAND_IN.compiled.fullmatch(value):
        return None
    if group == "bare":
        # In a URL or the environment nothing else stands there. Elsewhere, a word without a digit is a name or a type.
        certain = match["sign"] == "=" and (match["query"] or match["variable"])
        if len(value) < 6 or _CODE.compiled.fullmatch(value) or not (certain or re.search("[0-9]", value)):
            return None
    return match.start(group), match.start(group) + len(value)


def _may_hold_token(data: bytes) -> bool:
    shape = data.translate(_SHAPE)
    start = find(shape, _RUN)
    while start >= 0:
        end = shape.find(b" ", start)
        end = len(shape) if end < 0 else end
        if _TOKEN_HINT.search(data, max(start - 24, 0), end):
            return True
        start = find(shape, _RUN, end)
    return False
