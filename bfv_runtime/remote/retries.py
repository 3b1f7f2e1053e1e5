"""What the service's refusals mean to a client, and how long it keeps trying."""

import json
import random
import time

from bfv_runtime.errors import MessageError
from bfv_runtime.protocol.errors import PlanReplacedError, ServiceError
from bfv_runtime.protocol.routes import Code
from bfv_runtime.remote.link import Reply
from fewbits_base.errors import CapacityError, FewbitsError

TRANSIENT_STATUSES = (408, 429, 502, 503, 504)
"""The last three are a proxy's, while the service behind it restarts."""

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 2.0
_MESSAGE_CHARACTERS = 400


class Backoff:
    """Pauses that double, for `seconds` from the first failure on."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._pause_seconds = seconds, _FIRST_PAUSE_SECONDS
        self._deadline: float | None = None

    def wait(self, failure: FewbitsError, least_seconds: float = 0) -> None:
        """Pause before another try, or raise `failure` if the time is up."""
        if self._deadline is None:
            self._deadline = time.monotonic() + self._seconds
        if (left_seconds := self._deadline - time.monotonic()) <= 0:
            raise type(failure)(f"after {self._seconds:g} s of tries, {failure}") if self._seconds else failure
        # At random, so that clients that were refused together do not come back together.
        time.sleep(min(left_seconds, least_seconds + self._pause_seconds * random.uniform(0.5, 1)))
        self._pause_seconds = min(2 * self._pause_seconds, _LONGEST_PAUSE_SECONDS)


def number_in(reply: Reply, header: str) -> int | None:
    text = reply.headers.get(header, "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 20 else None


def code_of(reply: Reply) -> str:
    """The `error` of a refusal. It is empty in any other reply, such as a proxy's."""
    return _text(reply, "error") if reply.status >= 400 else ""


def error_for(reply: Reply, url: str) -> FewbitsError:
    code, message = code_of(reply), _text(reply, "message")
    if code == Code.PLAN_REPLACED:
        return PlanReplacedError(f"the plan at {url} was replaced, and the key is for the old one; connect again")
    if 300 <= reply.status < 400:
        message = "a redirect, which is not followed, so that a token goes to no other host; give the final URL"
    elif reply.status == 413 and not code:
        message = "the body is too large for a proxy on the way; raise that proxy's limit"
    elif not code:
        message = "this is not the service's own answer; check the URL, and any proxy on the way"
    kind = CapacityError if reply.status in (413, 429) else MessageError if code == Code.BAD_REQUEST else ServiceError
    return kind(f"{url} answered {reply.status}: {message}")


def _text(reply: Reply, name: str) -> str:
    """A field of the JSON, made fit for a terminal."""
    try:
        value = json.loads(reply.body)[name]
    except (ValueError, TypeError, KeyError, RecursionError):
        return ""
    return "".join(filter(str.isprintable, value[:_MESSAGE_CHARACTERS])) if isinstance(value, str) else ""
