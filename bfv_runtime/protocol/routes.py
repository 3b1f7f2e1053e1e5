"""The routes, headers and error codes of the service. docs/service.md describes them."""

import ipaddress
from enum import StrEnum

SPEC_ROUTE, KEYS_ROUTE, RUN_ROUTE = "/v1/spec", "/v1/keys", "/v1/run"
CONTENT_TYPE = "application/octet-stream"

PLAN_HEADER = "Fewbits-Plan"
"""The plan that a client expects, so that another is refused before the body is read."""

HANDLE_HEADER = "Fewbits-Handle"
"""The secret name that a client gives its key set. It is not in the path, since proxies log paths."""

MAX_BODY_HEADER = "Fewbits-Max-Body"
"""With the spec: the largest request that the service takes, in bytes."""


class Code(StrEnum):
    """The `error` of a refusal's JSON."""

    BAD_REQUEST = "bad_request"
    BAD_TOKEN = "bad_token"
    FORBIDDEN = "forbidden"
    NO_ROUTE = "no_route"
    UNKNOWN_KEYS = "unknown_keys"
    TOO_SLOW = "too_slow"
    PLAN_REPLACED = "plan_replaced"
    NO_LENGTH = "no_length"
    TOO_LARGE = "too_large"
    QUEUE_FULL = "queue_full"
    KEYS_FULL = "keys_full"
    FAILED = "failed"
    NO_WORKERS = "no_workers"


def is_loopback(host: str) -> bool:
    """Whether a name or an address is surely this machine's own. No name is looked up.

    >>> [is_loopback(host) for host in ("localhost", "127.0.0.2", "::1", "0.0.0.0", "localhost.example")]
    [True, True, True, False, False]
    """
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
