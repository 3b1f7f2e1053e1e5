"""What the service's refusals mean to a client, and how it tries again after those that may pass."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TypeVar

import msgspec

from bfv_runtime.errors import MessageError, PlanReplacedError, ServiceError
from bfv_runtime.protocol.routes import Code, whole_number
from fewbits_base.errors import CapacityError, FewbitsError

_MESSAGE_CHARACTERS = 400
_QUOTA_SECONDS = 10  # a client waits no longer than this for its quota

Result = TypeVar("Result")


class TransientError(FewbitsError):
    """A failure that another try may not meet. The service may ask for a pause of `retry_seconds` first."""

    def __init__(self, message: str, retry_seconds: int | None = None) -> None:
        super().__init__(message)
        self.retry_seconds = retry_seconds or 0


class UnreachableError(TransientError, ServiceError):
    """A connection that could not be made or that broke, or a proxy whose service is away."""


class BusyError(TransientError, CapacityError):
    """The service has no room at the moment."""


class SilenceError(ServiceError):
    """No answer came within the timeout."""


class TooLargeError(CapacityError):
    """The service, or a proxy on the way, takes no body of that size."""


class KeysLostError(BusyError):
    """The service does not hold the client's evaluation keys."""


class StartOverError(UnreachableError):
    """The service has lost an upload or a job, as in a restart."""


@dataclass(frozen=True)
class Reply:
    """An HTTP response of the service at `url`, or of whatever stands in its place."""

    url: str
    status: int
    headers: Mapping[str, str]
    body: bytearray = field(repr=False)

    def number(self, header: str) -> int | None:
        return whole_number(self.headers.get(header, ""))

    def state(self, kind: type[Result]) -> Result:
        try:
            return msgspec.json.decode(self.body, type=kind)
        except (ValueError, RecursionError):
            raise MessageError(f"the reply of {self.url} is no state of ours; check that it is the service") from None

    def error(self) -> FewbitsError:
        """The error that this reply stands for, given that it is not the success that was expected."""
        code, message = self._text("error"), self._text("message")
        if code == Code.PLAN_REPLACED:
            return PlanReplacedError(f"the plan at {self.url} was replaced since the key was made; connect again")
        if code == Code.UNKNOWN_KEYS:
            return KeysLostError(f"{self.url} loses the keys as they arrive; it must keep them for longer")
        if code in (Code.UNKNOWN_JOB, Code.WRONG_OFFSET):
            return StartOverError(f"{self.url} loses uploads or jobs that are under way; see that it keeps running")
        if 300 <= self.status < 400:
            message = "a redirect, which is not followed, so that a token goes to no other host; give the final URL"
        elif self.status == 413 and not code:
            message = "the body is too large for a proxy on the way; raise that proxy's limit"
        elif not code:
            message = "this is not the service's own answer; check the URL, and any proxy on the way"
        message = f"{self.url} answered {self.status}: {message}"
        if code == Code.OVER_QUOTA and (self.number("Retry-After") or 0) > _QUOTA_SECONDS:
            return CapacityError(message)
        if self.status in (408, 429, 502, 503, 504):  # the last three are a proxy's, while its service restarts
            return (BusyError if self.status == 429 else UnreachableError)(message, self.number("Retry-After"))
        if self.status == 413:
            return TooLargeError(message)
        return MessageError(message) if code == Code.BAD_REQUEST else ServiceError(message)

    def _text(self, name: str) -> str:
        """A field of the JSON, made fit for a terminal."""
        try:
            value = json.loads(self.body)[name]
        except (ValueError, TypeError, KeyError, RecursionError):
            return ""
        return "".join(filter(str.isprintable, value[:_MESSAGE_CHARACTERS])) if isinstance(value, str) else ""


def with_retries(attempt: Callable[[], Result], seconds: float, progress: Callable[[], object] = lambda: 0) -> Result:
    """The result of `attempt`, which is repeated after transient errors for `seconds` from the first of them.

    That time begins anew whenever `progress` has changed.
    """
    from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_random_exponential

    deadline = cache(lambda reached: time.monotonic() + seconds)
    backoff = wait_random_exponential(0.05, max=2)  # so that clients do not all come back together

    def pause_seconds(state: RetryCallState) -> float:
        asked_seconds: int = getattr(state.outcome and state.outcome.exception(), "retry_seconds", 0)
        return min(asked_seconds + backoff(state), deadline(progress()) - time.monotonic())

    transient = retry_if_exception_type(TransientError)
    retrying = Retrying(stop=lambda state: state.upcoming_sleep <= 0, wait=pause_seconds, retry=transient, reraise=True)
    try:
        return retrying(attempt)
    except TransientError as error:
        raise type(error)(f"after {seconds:g} s of tries, {error}") if seconds else error from None
