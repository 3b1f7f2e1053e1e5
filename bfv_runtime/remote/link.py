"""HTTP to one service. It follows no redirect and uses no proxy, so a token goes to one host only."""

import math
import os
import re
import ssl
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from bfv_runtime.errors import MessageError, ParameterError, ServiceError
from bfv_runtime.protocol.routes import (
    PROBE_HEADER,
    SPEC_ROUTE,
    WAIT_HEADER,
    Body,
    body_headers,
    body_slices,
    is_loopback,
)
from bfv_runtime.protocol.tokens import check_token
from bfv_runtime.remote.replies import Reply, Result, SilenceError, UnreachableError
from fewbits_base.errors import FileError
from fewbits_base.files import PathLike, as_path

LARGE_BODY_BYTES = 2**24
"""httpx sends a whole body before it reads the answer. So before a larger one, an empty one asks if there is room."""

_CONNECT_SECONDS, _PROMPT_SECONDS = 10, 45
_REFUSAL_BYTES = 2**14


class Link:
    """A connection that is made when it is needed. `timeout_seconds` is the longest that the service may be silent."""

    def __init__(
        self, url: str, token: str | None, ca_file: PathLike | None, allow_plain_http: bool, timeout_seconds: float
    ) -> None:
        self.url, self.timeout_seconds = _checked_url(url), timeout_seconds
        self._secure, host = self.url.startswith("https"), str(urlsplit(self.url).hostname)
        self.headers = {"Accept-Encoding": "identity"}
        if token is not None:
            self.headers["Authorization"] = "Bearer " + check_token(token, "the token")
            if not (self._secure or is_loopback(host) or allow_plain_http):
                raise ParameterError(
                    f"the token would travel to {host} in the clear; use https://, or on a network that you trust "
                    "give --allow-plain-http (allow_plain_http=True)"
                )
        if ca_file is not None and not self._secure:
            raise ParameterError(f"a CA file is given, but {self.url} has no TLS; use https://")
        # An httpx.Client would add time, cookies and a line of log to each request. A fork must not share a connection.
        new_transport = partial(httpx.HTTPTransport, verify=self._secure and _tls_context(ca_file), trust_env=False)
        self._transports = defaultdict[int, httpx.HTTPTransport](new_transport)  # by process

    def send(
        self,
        method: str,
        route: str,
        body: Body | None = None,
        reply_bytes: int = 0,
        timeout_seconds: float = math.inf,
        headers: dict[str, str] | None = None,
        on_sent: Callable[[int], None] = lambda count: None,
    ) -> Reply:
        """The reply, which is a success of at most `reply_bytes`. A refusal is raised as the error that it means."""
        if not isinstance(body, bytes | None) and body.nbytes > LARGE_BODY_BYTES:
            with suppress(MessageError):  # an older service refuses a probe that has passed, for its empty body
                self.send(method, route, None, reply_bytes, headers=(headers or {}) | {PROBE_HEADER: str(body.nbytes)})
        seconds = min(self.timeout_seconds, timeout_seconds)
        request = httpx.Request(
            method,
            self.url + route,
            content=None if body is None else _counted(body, on_sent),  # type: ignore[arg-type]  # views, which spare a copy
            headers=self.headers | (headers or {}) | ({} if body is None else body_headers(body)),
            extensions={"timeout": httpx.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS)).as_dict()},
        )
        try:
            with closing(self._transports[os.getpid()].handle_request(request)) as response:
                content, limit_bytes = bytearray(), reply_bytes if response.is_success else _REFUSAL_BYTES
                for piece in response.iter_raw():
                    content += piece
                    if len(content) > limit_bytes:
                        break
        except httpx.HTTPError as error:
            raise self._failure(error, seconds) from error
        reply = Reply(self.url, response.status_code, response.headers, content)
        if not response.is_success:
            raise reply.error()
        if len(content) > limit_bytes:
            raise MessageError(f"the reply of {self.url} has over {limit_bytes:,} bytes; check that it is the service")
        return reply

    def state(self, method: str, route: str, kind: type[Result], body: Body | None = None, **options: Any) -> Result:
        """The state of an upload or a job. The service answers once its work has ended, or after a second."""
        wait = {WAIT_HEADER: str(int(1000 * min(self.timeout_seconds / 2, 1)))} | options.pop("headers", {})
        return self.promptly(method, route, body, _REFUSAL_BYTES, headers=wait, **options).state(kind)

    def promptly(self, method: str, route: str, body: Body | None, reply_bytes: int, **options: Any) -> Reply:
        """As `send`, for a route that waits for no work. Silence then means that the connection was lost."""
        try:
            return self.send(method, route, body, reply_bytes, _PROMPT_SECONDS, **options)
        except SilenceError as error:
            raise UnreachableError(f"{self.url} fell silent; check the network, and that the service runs") from error

    def close(self) -> None:
        if (transport := self._transports.pop(os.getpid(), None)) is not None:
            transport.close()

    def _failure(self, error: Exception, timeout_seconds: float) -> ServiceError:
        cause: BaseException = error
        while not isinstance(cause, OSError) and (deeper := cause.__cause__ or cause.__context__):
            cause = deeper
        other_scheme = "http://" if self._secure else "https://"
        if isinstance(cause, ssl.SSLCertVerificationError):
            return ServiceError(
                f"the certificate of {self.url} is not trusted: {cause.verify_message.rstrip('.')}; use the host that "
                "it names, and for a private authority give its certificate with --ca-file (ca_file=)"
            )
        if isinstance(error, httpx.ReadTimeout | httpx.WriteTimeout):
            return SilenceError(f"{self.url} did not answer in time; raise the timeout from {timeout_seconds:g} s")
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) and not isinstance(cause, ssl.SSLError):
            reason = getattr(cause, "strerror", None) or cause
            return UnreachableError(f"cannot reach {self.url}: {reason}; check the address, and that the service runs")
        return UnreachableError(f"{self.url} broke off; check that the service runs there, and not on {other_scheme}")


def _counted(body: Body, on_sent: Callable[[int], None]) -> Iterator[memoryview]:
    for view in body_slices(body):
        yield view
        on_sent(len(view))


def _checked_url(url: str) -> str:
    """The URL with its port spelled out. No message repeats a bad one, which may hold a password."""
    try:
        parts = urlsplit(url.strip())
        host = (parts.hostname or "").encode("idna").decode()
        authority = f"[{host}]" if ":" in host else host
        port = parts.port or (443 if parts.scheme == "https" else 80)
        checked = f"{parts.scheme}://{authority}:{port}{quote(parts.path.rstrip('/'), '/%')}"
        is_usable = httpx.URL(checked + SPEC_ROUTE).scheme in ("http", "https") and re.fullmatch(r"[\w.:%-]+", host)
    except (ValueError, AttributeError, TypeError, httpx.InvalidURL):
        is_usable = False
    if not is_usable:
        raise ParameterError("the URL is unusable; write it like http://127.0.0.1:8000 or https://HOST:PORT")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ParameterError("the URL has a user, a query or a fragment; leave them out, and give a token on its own")
    return checked


def _tls_context(ca_file: PathLike | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=None if ca_file is None else as_path(ca_file))
    except ssl.SSLError as error:
        raise FileError(f"{ca_file} holds no certificate; give one as PEM") from error
    except OSError as error:
        raise FileError(f"cannot read {ca_file}: {error.strerror}; check the path") from error
