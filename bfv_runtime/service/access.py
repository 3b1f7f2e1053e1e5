"""Who may ask, and about which key set, by the headers of a request. No repr shows a token or a handle."""

import hashlib
import hmac
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from bfv_runtime.protocol.routes import HANDLE_HEADER, Code, is_loopback
from bfv_runtime.protocol.tokens import check_token
from bfv_runtime.service.refusals import HttpRefusal

Owner = bytes | None
"""The SHA-256 of a token, which outlasts a reload and a restart; or None on a service that has no tokens."""


class KeySetName(NamedTuple):
    """A key set is found only by its owner, and only with its handle."""

    owner: Owner
    digest: bytes  # of the handle, so that the time of a look-up shows nothing of one


class Tokens:
    """The tokens that a service accepts."""

    def __init__(self, tokens: Iterable[str] = ()) -> None:
        self._digests = list({_digest(check_token(token, "a token")) for token in tokens})

    def __len__(self) -> int:
        return len(self._digests)

    def find(self, token: str) -> bytes | None:
        """The owner of `token`, if it is one of these. The time shows neither which it is, nor how near it comes."""
        digest = _digest(token)
        return digest if sum(hmac.compare_digest(digest, each) for each in self._digests) else None

    def owner_of(self, headers: Mapping[str, str]) -> Owner:
        """The owner of a request's token. Without tokens, any program on this machine may ask, but no web page."""
        if not self:
            _refuse_browsers(headers)
            return None
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise HttpRefusal(Code.BAD_TOKEN, "this service needs a bearer token; ask its operator for one")
        if (owner := self.find(token.strip())) is None:
            raise HttpRefusal(Code.BAD_TOKEN, "this service does not know the token; ask its operator for another")
        return owner


def key_set_name(headers: Mapping[str, str], owner: Owner) -> KeySetName:
    """The name of the key set that a request is about."""
    if not re.fullmatch("[0-9a-f]{32,128}", handle := headers.get(HANDLE_HEADER, "")):
        remedy = "give 32 to 128 random digits of 0-9 and a-f"
        raise HttpRefusal(Code.BAD_REQUEST, f"{HANDLE_HEADER} must name the key set; {remedy}")
    return KeySetName(owner, _digest(handle))


def _refuse_browsers(headers: Mapping[str, str]) -> None:
    """A page of another site shows its Origin. One whose name was rebound to this machine shows that name as Host."""
    if "origin" in headers:
        raise HttpRefusal(Code.FORBIDDEN, "without tokens this service answers no web page; start it with tokens")
    if not is_loopback(re.sub(r":\d*$", "", headers.get("host", "")).strip("[]")):
        remedy = "use one, or give it tokens"
        raise HttpRefusal(Code.FORBIDDEN, f"without tokens this service answers only to a loopback address; {remedy}")


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
