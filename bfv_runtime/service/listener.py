"""Take an address, and run a service on it until a signal comes."""

import asyncio
import errno
import math
import os
import signal
import socket
import ssl
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import NoReturn

import uvicorn

from bfv_runtime.errors import ServiceError
from bfv_runtime.protocol.routes import is_loopback
from bfv_runtime.service.access import Tokens
from bfv_runtime.service.app import Service
from bfv_runtime.service.connections import BoundedSocket
from bfv_runtime.service.reloading import Reloader
from bfv_runtime.service.uvicorn_adapter import BoundedHttp, DeafServer
from fewbits_base.files import PathLike, as_path

_TICK_SECONDS = 0.25  # between two looks for stalled peers and expired keys
_PARTING_SECONDS = 2  # for idle peers during a stop: closing TLS waits for a farewell, which they never send


class Listener(AbstractContextManager["Listener"]):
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
        self._stopping = self._giving_up = self._reloading = False
        shown = f"[{host}]" if ":" in host else host
        self.url = f"{'https' if tls else 'http'}://{shown}:{self._socket.getsockname()[1]}"

    def serve(
        self, service: Service, on_ready: Callable[[], None] = lambda: None, reloader: Reloader | None = None
    ) -> None:
        """Serve until `stop` or a signal, and then until the requests and jobs under way have their answers."""
        self._socket = listening = BoundedSocket(self._socket, service.queue.quota.total)
        config = uvicorn.Config(
            partial(listening.watch, service.app()),
            interface="asgi3",
            http=BoundedHttp,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",  # or it warns of each malformed request
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=math.ceil(service.limits.stall_seconds),
            ssl_context_factory=(lambda *_: tls) if (tls := self._tls) else None,
        )
        on_ready()
        asyncio.run(self._run(DeafServer(config), listening, service, reloader))

    def stop(self) -> None:
        """Have `serve` end. Any thread may call this."""
        self._stopping = True

    def reload(self) -> None:
        """Have `serve` run its reloader soon. Any thread may call this."""
        self._reloading = True

    def stop_on_signals(self) -> None:
        """Stop on SIGTERM or Ctrl-C, give up the work under way on a further Ctrl-C, and reload on SIGHUP."""

        def interrupt(*_: object) -> None:
            self._giving_up, self._stopping = self._stopping, True

        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, lambda *_: self.stop())
        signal.signal(signal.SIGHUP, lambda *_: self.reload())

    def __exit__(self, *error: object) -> None:
        self._socket.close()

    async def _run(
        self, server: uvicorn.Server, listening: BoundedSocket, service: Service, reloader: Reloader | None
    ) -> None:
        serving, stall_seconds = asyncio.create_task(server.serve([listening])), service.limits.stall_seconds
        reloading: asyncio.Task[None] | None = None
        while unfinished := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(unfinished, timeout=_TICK_SECONDS)
            if self._giving_up:
                server.force_exit = True
                service.jobs.drop_all()
                listening.cut_off_all()
            if self._stopping:  # the result of a job needs a listener to be fetched from
                service.is_stopping = service.jobs.are_awaited() and not self._giving_up
                server.should_exit |= not service.is_stopping
            elif self._reloading and reloader is not None and (reloading is None or reloading.done()):
                self._reloading, reloading = False, asyncio.create_task(reloader.reload(service))
            listening.cut_off_stalled(_PARTING_SECONDS if server.should_exit else stall_seconds, stall_seconds)
            service.tidy()
        service.queue.close()
        await serving


def tls_context(certificate: PathLike, key: PathLike | None) -> ssl.SSLContext:
    """A context for TLS 1.2 or later. Without `key`, the private key is in the certificate's file."""

    def refuse_password() -> NoReturn:
        raise ServiceError(f"{key or certificate} has a password; give a private key that has none")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    files = f"{certificate} and {key}" if key else certificate
    try:
        context.load_cert_chain(as_path(certificate), None if key is None else as_path(key), refuse_password)
    except ssl.SSLError as error:
        raise ServiceError(
            f"cannot use {files} for TLS; give a certificate and the private key that belongs to it, both as PEM"
        ) from error
    except OSError as error:
        raise ServiceError(f"cannot read {files}: {error.strerror}; check the path") from error
    return context


def _bind(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, dualstack_ipv6=host == "::" and socket.has_dualstack_ipv6())
    except (socket.gaierror, UnicodeError) as error:
        raise ServiceError(f"cannot find the host {host!r}; give an address of this machine") from error
    except OSError as error:
        remedy = "give an address of this machine" if error.errno == errno.EADDRNOTAVAIL else "choose another --port"
        raise ServiceError(f"cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}; {remedy}") from None
