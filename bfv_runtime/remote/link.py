"""One HTTP connection that is kept alive. It follows no redirect and uses no proxy, so a token goes to one host only.

The libraries send a whole body before they look for an answer. Ours may have gigabytes, and the service refuses early.
"""

import re
import selectors
import socket
import ssl
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from http.client import HTTPException, HTTPMessage, HTTPResponse, IncompleteRead
from urllib.parse import quote, urlsplit

from bfv_runtime import formats
from bfv_runtime.errors import MessageError, ParameterError
from bfv_runtime.plan.messages import EvaluationKeys, Request
from bfv_runtime.protocol.errors import ServiceError
from bfv_runtime.protocol.routes import CONTENT_TYPE, is_loopback
from bfv_runtime.protocol.tokens import check_token
from fewbits_base.errors import FileError
from fewbits_base.files import PathLike

_CONNECT_SECONDS = 10
_REFUSAL_BYTES = 2**14
_READ_BYTES = 2**22


class UnreachableError(ServiceError):
    """A connection that could not be made, or that broke. Another try may succeed."""


@dataclass(frozen=True)
class Call:
    """What to send, and the most bytes that a successful reply may have."""

    method: str
    route: str
    headers: Mapping[str, str] = field(repr=False)
    body: EvaluationKeys | Request | None = None
    reply_bytes: int = 0


@dataclass(frozen=True)
class Reply:
    status: int
    headers: HTTPMessage
    body: bytes = field(repr=False)


class Link:
    """Not thread-safe."""

    def __init__(self, url: str, token: str | None, ca_file: PathLike | None, allow_plain_http: bool) -> None:
        scheme, self._host, self._port, self._prefix = _split(url)
        authority = f"[{self._host}]:{self._port}" if ":" in self._host else f"{self._host}:{self._port}"
        self.url, self._headers = f"{scheme}://{authority}{self._prefix}", {"Host": authority}
        if token is not None:
            self._headers["Authorization"] = "Bearer " + check_token(token, "the token")
        if token is not None and scheme == "http" and not is_loopback(self._host) and not allow_plain_http:
            raise ParameterError(
                f"the token would travel to {self._host} in the clear; use https://, or on a network that you trust "
                "give --allow-plain-http (allow_plain_http=True)"
            )
        if ca_file is not None and scheme == "http":
            raise ParameterError(f"a CA file is given, but {self.url} has no TLS; use https://")
        self._tls = _tls_context(ca_file) if scheme == "https" else None
        self._socket: socket.socket | None = None

    def send(self, call: Call, timeout_seconds: float) -> Reply:
        """`timeout_seconds` is the longest that the service may stay silent."""
        reused = self._socket is not None
        try:
            return self._exchange(call, timeout_seconds)
        except BaseException as error:
            self.close()
            if not isinstance(error, OSError | HTTPException):
                raise
            failure = self._failure(error, timeout_seconds)
            if not (reused and isinstance(failure, UnreachableError)):
                raise failure from error
        return self.send(call, timeout_seconds)  # the service closes a connection that has been idle

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket = None

    def _exchange(self, call: Call, timeout_seconds: float) -> Reply:
        self._socket = peer = self._socket or self._connect(min(timeout_seconds, _CONNECT_SECONDS))
        peer.settimeout(timeout_seconds)
        peer.sendall(self._head(call))
        with HTTPResponse(peer, method=call.method) as response:
            sent = call.body is None or _upload(peer, formats.chunks(call.body), response, timeout_seconds)
            response.begin()
            succeeded = 200 <= response.status < 300
            body = _read(response, limit_bytes := call.reply_bytes if succeeded else _REFUSAL_BYTES)
        if succeeded and len(body) > limit_bytes:
            raise MessageError(f"the reply of {self.url} has over {limit_bytes:,} bytes; check that it is the service")
        if response.will_close or not sent or len(body) > limit_bytes:
            self.close()
        return Reply(response.status, response.headers, body)

    def _connect(self, timeout_seconds: float) -> socket.socket:
        try:
            peer = socket.create_connection((self._host, self._port), timeout_seconds)
        except OSError as error:
            raise UnreachableError(
                f"cannot reach {self.url}: {error.strerror or error}; check the address, and that the service runs"
            ) from error
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._tls.wrap_socket(peer, server_hostname=self._host) if self._tls else peer

    def _head(self, call: Call) -> bytes:
        headers = {**self._headers, **call.headers}
        if call.body is not None:
            headers |= {"Content-Type": CONTENT_TYPE, "Content-Length": str(call.body.nbytes)}
        lines = [f"{call.method} {self._prefix}{call.route} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
        return "\r\n".join(lines).encode("ascii")

    def _failure(self, error: OSError | HTTPException, timeout_seconds: float) -> ServiceError:
        if isinstance(error, ssl.SSLCertVerificationError):
            return ServiceError(
                f"the certificate of {self.url} is not trusted: {error.verify_message.rstrip('.')}; use the host that "
                "it names, and for a private authority give its certificate with --ca-file (ca_file=)"
            )
        if isinstance(error, TimeoutError):
            return ServiceError(f"{self.url} did not answer in time; raise the timeout from {timeout_seconds:g} s")
        other_scheme = "http" if self._tls else "https"
        if isinstance(error, ConnectionError | IncompleteRead | ssl.SSLEOFError | ssl.SSLZeroReturnError):
            return UnreachableError(f"{self.url} broke off; check that the service runs, and not on {other_scheme}://")
        protocol = "TLS" if self._tls else "HTTP"
        return ServiceError(f"{self.url} does not speak {protocol}; check the port, or try {other_scheme}://")


def _split(url: str) -> tuple[str, str, int, str]:
    """The scheme, the host, the port and the path. The message does not repeat a URL, which may hold a password."""
    try:
        parts = urlsplit(url.strip())
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except (ValueError, AttributeError):
        parts, host, port = urlsplit(""), "", None
    if parts.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:%-]+", host):
        raise ParameterError("the URL is unusable; write it like http://127.0.0.1:8000 or https://HOST:PORT")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ParameterError("the URL has a user, a query or a fragment; leave them out, and give a token on its own")
    return parts.scheme, host, port or (443 if parts.scheme == "https" else 80), quote(parts.path.rstrip("/"), "/%")


def _tls_context(ca_file: PathLike | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError as error:
        raise FileError(f"{ca_file} holds no certificate; give one as PEM") from error
    except OSError as error:
        raise FileError(f"cannot read {ca_file}: {error.strerror}; check the path") from error


def _upload(
    peer: socket.socket, chunks: Iterable[bytes | memoryview], response: HTTPResponse, timeout_seconds: float
) -> bool:
    """Send chunks until an answer arrives, or the connection breaks. Returns whether all were sent."""
    with selectors.DefaultSelector() as selector:
        selector.register(peer, selectors.EVENT_READ | selectors.EVENT_WRITE)
        for rest in (memoryview(chunk).cast("B") for chunk in chunks):
            while rest:
                if not (ready := selector.select(timeout_seconds)):
                    raise TimeoutError
                if ready[0][1] & selectors.EVENT_READ and _has_answered(peer, response, timeout_seconds):
                    return False
                try:
                    rest = rest[peer.send(rest) :]
                except (ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError):
                    return False  # the answer may have come first
    return True


def _has_answered(peer: socket.socket, response: HTTPResponse, timeout_seconds: float) -> bool:
    """For a socket that is readable. Under TLS, what has arrived may be only a ticket for resuming."""
    peer.setblocking(False)
    try:
        response.fp.peek(1)
    except ssl.SSLWantReadError:
        return False
    finally:
        peer.settimeout(timeout_seconds)
    return True


def _read(response: HTTPResponse, limit_bytes: int) -> bytes:
    """The body, or enough of it to pass the limit. Memory is taken as bytes arrive, whatever the headers promise."""
    pieces, size = [], 0
    while size <= limit_bytes and (piece := response.read(min(_READ_BYTES, limit_bytes + 1 - size))):
        pieces.append(piece)
        size += len(piece)
    if size <= limit_bytes and response.length:
        raise IncompleteRead(b"", response.length)
    return b"".join(pieces)
