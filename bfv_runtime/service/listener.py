"""Take an address, and run a service on it until a signal comes."""

import asyncio
import errno
import math
import signal
import socket
import ssl
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import NoReturn, Self

import uvicorn

from bfv_runtime.protocol.errors import ServiceError
from bfv_runtime.protocol.routes import is_loopback
from bfv_runtime.service.app import Service
from bfv_runtime.service.connections import Connection
from bfv_runtime.service.tokens import Tokens
from fewbits_base.files import PathLike


class _Server(uvicorn.Server):
    """Leaves signals to us: uvicorn's own handling ends in a traceback, or in the signal's exit code."""

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()

    def hang_up(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


class Listener:
    """A bound socket. It is made before the slow start of an engine, so that a bad address is refused at once."""

    def __init__(self, host: str, port: int, tokens: Tokens, tls: ssl.SSLContext | None = None) -> None:
        host = host.removeprefix("[").removesuffix("]")
        if not is_loopback(host) and not tokens:
            raise ServiceError(
                f"{host!r} is not a loopback address, so the service needs tokens; "
                "give them with --token-file or in FEWBITS_TOKENS"
            )
        if not is_loopback(host) and tls is None:
            warnings.warn("without --tls-cert, tokens cross the network in the clear", stacklevel=2)
        self._tls, self._socket = tls, _bind("127.0.0.1" if host.lower() == "localhost" else host, port)
        self._server: _Server | None = None
        self._stopping = False
        shown = f"[{host}]" if ":" in host else host
        self.url = f"{'https' if tls else 'http'}://{shown}:{self._socket.getsockname()[1]}"

    def serve(self, service: Service, on_ready: Callable[[], None] = lambda: None) -> None:
        """Returns after `stop`, once the requests under way have their answers."""
        config = uvicorn.Config(
            service.app(),
            http=Connection,
            loop="asyncio",
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=math.ceil(service.limits.stall_seconds),
        )
        config.load()
        config.ssl = self._tls
        self._server = _Server(config)
        if not self._stopping:
            on_ready()
            self._server.run([self._socket])

    def stop(self) -> None:
        """From any thread."""
        self._stopping = True
        if self._server is not None:
            self._server.should_exit = True

    def stop_on_signals(self) -> None:
        """For the main thread, before it serves. Ctrl-C during a stop gives up the requests under way."""

        def handle(number: int, frame: object) -> None:
            if number == signal.SIGINT and self._stopping and self._server is not None:
                with suppress(RuntimeError):  # the event loop has ended already
                    asyncio.get_running_loop().call_soon_threadsafe(self._server.hang_up)
            self.stop()

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._socket.close()


def tls_context(certificate: PathLike, key: PathLike | None) -> ssl.SSLContext:
    """For TLS 1.2 or later. Without `key`, the private key is in the certificate's file."""

    def refuse_password() -> NoReturn:
        raise ServiceError(f"{key or certificate} has a password; give a private key that has none")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    files = f"{certificate} and {key}" if key else certificate
    try:
        context.load_cert_chain(certificate, key, refuse_password)
    except ssl.SSLError as error:
        raise ServiceError(
            f"cannot use {files} for TLS; give a certificate and the private key that belongs to it, both as PEM"
        ) from error
    except OSError as error:
        raise ServiceError(f"cannot read {files}: {error.strerror}; check the path") from error
    return context


def _bind(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise ServiceError(f"cannot find the host {host!r}; give an address of this machine") from error
    bound = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)  # for these, asyncio sets TCP_NODELAY
    try:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
        bound.listen()
    except OSError as error:
        bound.close()
        remedy = "give an address of this machine" if error.errno == errno.EADDRNOTAVAIL else "choose another --port"
        raise ServiceError(f"cannot listen on {host}, port {port}: {error.strerror}; {remedy}") from error
    return bound
