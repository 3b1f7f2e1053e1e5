"""uvicorn's HTTP connection, with limits for the times at which no route is looking after it."""

import asyncio
import threading
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES, MAX_PIPELINED = 2**16, 8
_PARTING_SECONDS = 2
_READ_BYTES = 2**21  # with asyncio's 256 KiB, the turns of the event loop cost more than the copying


class _Scratch(threading.local):
    """The connections of an event loop share it, since the parser copies what it keeps."""

    def __init__(self) -> None:
        self.view = memoryview(bytearray(_READ_BYTES))


_scratch = _Scratch()


class Connection(HttpToolsProtocol, asyncio.BufferedProtocol):
    """Is cut off if its peer takes longer than the keep-alive time to send the headers of a request, to send the rest
    of a body that was refused, or to read a piece of a response. uvicorn itself would wait for ever, and would store
    headers and pipelined requests without end.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._timer: asyncio.TimerHandle | None = None
        self._blocked = False
        self._header_bytes = 0  # in the reads since the last that held a body, or the start or the end of headers
        self._patience_seconds: float = self.timeout_keep_alive

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch(self._patience_seconds)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._timer is not None:
            self._timer.cancel()

    def get_buffer(self, sizehint: int) -> memoryview:
        return _scratch.view

    def buffer_updated(self, nbytes: int) -> None:
        self._header_bytes += nbytes
        self.data_received(_scratch.view[:nbytes])  # type: ignore[arg-type]
        if self._header_bytes > MAX_HEADER_BYTES:
            self.transport.abort()

    def on_message_begin(self) -> None:
        if len(self.pipeline) >= MAX_PIPELINED:
            raise ValueError("too many requests wait on one connection")  # uvicorn answers 400, and hangs up
        self._header_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        if not self.cycle.body:
            self.cycle.body = b""  # type: ignore[assignment]  # a bytearray would copy it in, and out again
        super().on_body(body)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._watch(self.timeout_keep_alive if self._blocked else self._patience_seconds)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._blocked = True
        self._watch(self.timeout_keep_alive)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._blocked = False

    def shutdown(self) -> None:
        """Closing TLS waits for a farewell, which a client that is idle never sends."""
        super().shutdown()
        self._patience_seconds = _PARTING_SECONDS
        if not self._blocked:
            self._watch(_PARTING_SECONDS)

    def _watch(self, seconds: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self.loop.call_later(seconds, self._cut_off_if_stalled)

    def _cut_off_if_stalled(self) -> None:
        if self._blocked or self.cycle is None or self.cycle.response_complete:
            self.transport.abort()
