"""The tokens that a service accepts, and whose a request is. No repr shows one."""

import hashlib
import hmac
from collections.abc import Iterable

from bfv_runtime.protocol.tokens import check_token

Owner = int | None
"""The number of a token, or None on a service that has no tokens."""


class Tokens:
    """The tokens that a service accepts."""

    def __init__(self, tokens: Iterable[str] = ()) -> None:
        self._digests = list({_digest(check_token(token, "a token")) for token in tokens})

    def __len__(self) -> int:
        return len(self._digests)

    def find(self, token: str) -> int | None:
        """The number of `token`, if it is one of these. The time shows neither which it is, nor how near it comes."""
        digest = _digest(token)
        matches = [hmac.compare_digest(digest, each) for each in self._digests]
        return matches.index(True) if any(matches) else None


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
