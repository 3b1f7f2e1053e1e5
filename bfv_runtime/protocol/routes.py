"""The routes, headers and error codes of the service. docs/service.md describes them."""

import ipaddress
import re
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated, Literal, Self

import msgspec

from bfv_runtime import formats
from bfv_runtime.plan.keys import Keys
from bfv_runtime.plan.messages import Message

SPEC_ROUTE, KEYS_ROUTE, RUN_ROUTE = "/v1/spec", "/v1/keys", "/v1/run"
UPLOAD_ROUTE, JOB_ROUTE, RESULT_ROUTE = "/v2/keys", "/v2/jobs/{job}", "/v2/jobs/{job}/result"
MODELS_ROUTE = "/v2/models"
MODEL_PREFIX = "/models/{model}"
"""Ahead of a route, it names one of several models. Without it, a route is the first model's."""

MODEL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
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
"""Asks only whether the service has room for a body of so many bytes. It answers 202, or with a refusal."""

BATCH_HEADER = "Fewbits-Batch-Milliseconds"
"""With the spec: the predicted time of one batch. A service that gives it has the routes under /v2."""

OFFSET_HEADER, TOTAL_HEADER = "Fewbits-Offset", "Fewbits-Total"
"""With a piece of a key set: where it starts, and the size of the whole, in bytes."""

WAIT_HEADER, MAX_WAIT_MILLISECONDS = "Fewbits-Wait", 10_000
"""Asks for the state of a job or an upload once its work has ended, or else after so many milliseconds."""

MAX_PIECE_BYTES = 2**26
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
    UNKNOWN_MODEL = "unknown_model", 404
    UNKNOWN_JOB = "unknown_job", 404
    TOO_SLOW = "too_slow", 408
    PLAN_REPLACED = "plan_replaced", 409
    WRONG_OFFSET = "wrong_offset", 409
    NOT_DONE = "not_done", 409
    NO_LENGTH = "no_length", 411
    TOO_LARGE = "too_large", 413
    QUEUE_FULL = "queue_full", 429
    KEYS_FULL = "keys_full", 429
    UPLOADS_FULL = "uploads_full", 429
    JOBS_FULL = "jobs_full", 429
    OVER_QUOTA = "over_quota", 429
    FAILED = "failed", 500
    NO_WORKERS = "no_workers", 503
    STOPPING = "stopping", 503


class UploadState(msgspec.Struct, frozen=True):
    """How far a key set has come. `received` counts the bytes of one that is on its way."""

    state: Literal["none", "receiving", "loading", "ready"]
    received: Annotated[int, msgspec.Meta(ge=0)] = 0


class JobState(msgspec.Struct, frozen=True):
    """`progress` is the share of the job's work that is done."""

    state: Literal["queued", "running", "done"]
    progress: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0


Body = Keys | Message | bytes


def body_headers(body: Body) -> dict[str, str]:
    return {"Content-Type": CONTENT_TYPE, "Content-Length": str(len(body) if isinstance(body, bytes) else body.nbytes)}


def body_slices(body: Body) -> Iterator[memoryview]:
    """The bytes of `body` in small slices, since a timeout applies to the sending of each."""
    for chunk in [body] if isinstance(body, bytes) else formats.chunks(body):
        view = memoryview(chunk)
        yield from (view[start : start + _SLICE_BYTES] for start in range(0, len(view), _SLICE_BYTES))


def whole_number(text: str) -> int | None:
    """The value of a header, if that is a count.

    >>> [whole_number(text) for text in ("12", "", "-1", "1e3", "9" * 30)]
    [12, None, None, None, None]
    """
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 20 else None


def is_loopback(host: str) -> bool:
    """Whether a name or an address is surely this machine's own. No name is looked up.

    >>> [is_loopback(host) for host in ("localhost", "127.0.0.2", "::1", "0.0.0.0", "localhost.example")]
    [True, True, True, False, False]
    """
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
