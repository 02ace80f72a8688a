"""The headers that an application needs to be sent a request again, without those that prove or locate its sender."""

import re

from snapshotstore.records.masking import Masker
from snapshotstore.records.masking.names import Secrecy

_STANDARD = frozenset(
    (
        *("accept", "accept-language", "content-language", "content-type", "host", "origin", "prefer"),
        *("idempotency-key", "x-idempotency-key", "x-forwarded-host", "x-forwarded-prefix", "x-forwarded-proto"),
    )
)
_OWN = re.compile(r"x-.*|.*[-_](id|version)")
_PRIVATE_NAME = re.compile(
    r"auth|cookie|token|key|secret|sign|hmac|digest|passw|credential|jwt|[cx]srf|bearer|assertion|cert|ticket|nonce"
    r"|forward|addr|remote|principal|clientip|realip"
    r"|(^|[-_])(sig|mac|hash|pass|pwd|pin|otp|totp|mfa|code|access|ip|ips|ipv[46]|geo)($|[-_])"
    r"|^(cf|x-(amzn?|goog|ms|azure|envoy|vercel|appengine))-"  # what a cloud's proxy says about the client
)
_SESSION_NAME = re.compile(r"sess|(^|[-_])sid($|[-_])")
_PRIVATE_VALUE = re.compile(r"(?i)^(bearer|basic) |\b\d{1,3}(\.\d{1,3}){3}\b|[0-9a-f]*::[0-9a-f]|([0-9a-f]{1,4}:){7}")


def kept_headers(headers: dict[str, str], masker: Masker, session: object) -> dict[str, str]:
    """A session's id may be what signs a customer in, so it is kept only if the run is filed under it anyway."""

    def is_kept(name: str, value: str) -> bool:
        if name in _STANDARD:
            return True
        if not _OWN.fullmatch(name) or _PRIVATE_NAME.search(name) or _PRIVATE_VALUE.search(value):
            return False
        if masker.is_secret(name, value) or masker.text(value) != value:
            return False
        if value == session:
            return True
        return not _SESSION_NAME.search(name) and (name.endswith("id") or not masker.conceals(Secrecy.RANDOM, value))

    return {name: value for name, value in headers.items() if is_kept(name, value)}
