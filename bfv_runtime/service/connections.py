"""Bound the number of connections, and the time for which each may keep the service waiting. uvicorn does neither."""

import math
import resource
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psutil
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SPARE_CONNECTIONS = 1000
"""How many connections may be open beside those of the requests in the queue."""


@dataclass
class _Peer:
    connection: socket.socket
    awaited_since: float = field(default_factory=time.monotonic)  # infinite while a route has its request
    in_request: bool = False

    def cut_off(self) -> None:
        """The event loop sees the connection end, and closes it."""
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)


class BoundedSocket(socket.socket):
    """A listening socket that keeps track of its peers. At its limit, a new one displaces the one awaited longest.

    A peer is awaited while it owes a TLS handshake, headers or the rest of a refused body, or has a response to read.
    """

    def __init__(self, listening: socket.socket, max_queue: int) -> None:
        super().__init__(fileno=listening.detach())
        free_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - psutil.Process().num_fds()
        self.max_connections = min(max_queue + SPARE_CONNECTIONS, free_files // 2)  # each may need a temporary file
        self._peers: dict[object, _Peer] = {}  # by the addresses of both ends

    def accept(self) -> tuple[socket.socket, Any]:
        self._peers = {ends: peer for ends, peer in self._peers.items() if peer.connection.fileno() >= 0}
        if len(self._peers) > self.max_connections:
            raise BlockingIOError  # until the displaced connection is closed
        connection, address = super().accept()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._peers[address[:2], connection.getsockname()[:2]] = _Peer(connection)
        if len(self._peers) > self.max_connections:
            min(self._peers.values(), key=lambda peer: peer.awaited_since).cut_off()
        return connection, address

    def cut_off_stalled(self, idle_seconds: float, reading_seconds: float) -> None:
        """End the connections that have been awaited for too long: between requests, or to read a response."""
        for peer in self._peers.values():
            if time.monotonic() - peer.awaited_since > (reading_seconds if peer.in_request else idle_seconds):
                peer.cut_off()

    def cut_off_all(self) -> None:
        for peer in self._peers.values():
            peer.cut_off()

    async def watch(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """ASGI middleware that notes when a peer is awaited."""
        if (peer := self._peers.get((scope["client"], scope["server"]))) is None:
            return await app(scope, receive, send)  # it has hung up already

        async def note_and_send(message: Message) -> None:
            peer.awaited_since = time.monotonic()
            await send(message)
            peer.awaited_since = time.monotonic()  # it may have read slowly, and has the last bytes still to come

        peer.awaited_since, peer.in_request = math.inf, True
        try:
            await app(scope, receive, note_and_send)
        finally:
            peer.in_request = False
