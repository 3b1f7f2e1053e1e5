"""The routes, headers and error codes of the service. docs/service.md describes them."""

import ipaddress
from collections.abc import Iterator
from enum import StrEnum
from typing import Self

from bfv_runtime import formats
from bfv_runtime.plan.keys import Keys
from bfv_runtime.plan.messages import Message

SPEC_ROUTE, KEYS_ROUTE, RUN_ROUTE = "/v1/spec", "/v1/keys", "/v1/run"
CONTENT_TYPE = "application/octet-stream"

PLAN_HEADER = "Fewbits-Plan"
"""The plan that a client expects, so that another is refused before the body is read."""

HANDLE_HEADER = "Fewbits-Handle"
"""The secret name that a client gives its key set. It is not in the path, since proxies log paths."""

MAX_BODY_HEADER = "Fewbits-Max-Body"
"""With the spec: the largest request that the service takes, in bytes."""

FORMAT_HEADER = "Fewbits-Format"
"""Asks for the whole spec. A client that leaves it out gets version 1, if that holds all that the keys rest on."""

PROBE_HEADER = "Fewbits-Probe"
"""Asks only whether the service has room for a body. It answers 202, or with the refusal that the body would get."""

_SLICE_BYTES = 2**19


class Code(StrEnum):
    """The `error` of a refusal's JSON, and the HTTP status that it comes with."""

    status: int

    def __new__(cls, word: str, status: int) -> Self:
        code = str.__new__(cls, word)
        code._value_, code.status = word, status
        return code

    BAD_REQUEST = "bad_request", 400
    BAD_TOKEN = "bad_token", 401
    FORBIDDEN = "forbidden", 403
    NO_ROUTE = "no_route", 404
    UNKNOWN_KEYS = "unknown_keys", 404
    TOO_SLOW = "too_slow", 408
    PLAN_REPLACED = "plan_replaced", 409
    NO_LENGTH = "no_length", 411
    TOO_LARGE = "too_large", 413
    QUEUE_FULL = "queue_full", 429
    KEYS_FULL = "keys_full", 429
    FAILED = "failed", 500
    NO_WORKERS = "no_workers", 503


def body_headers(body: Keys | Message) -> dict[str, str]:
    return {"Content-Type": CONTENT_TYPE, "Content-Length": str(body.nbytes)}


def body_slices(body: Keys | Message) -> Iterator[memoryview]:
    """The bytes of `body` in small slices, since a timeout applies to the sending of each."""
    for view in (memoryview(chunk).cast("B") for chunk in formats.chunks(body)):
        yield from (view[start : start + _SLICE_BYTES] for start in range(0, len(view), _SLICE_BYTES))


def is_loopback(host: str) -> bool:
    """Whether a name or an address is surely this machine's own. No name is looked up.

    >>> [is_loopback(host) for host in ("localhost", "127.0.0.2", "::1", "0.0.0.0", "localhost.example")]
    [True, True, True, False, False]
    """
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
