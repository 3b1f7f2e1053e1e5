"""All that fewbits uses of uvicorn's internals. pyproject.toml holds uvicorn to the version that this was made for.

Of uvicorn's parsers, httptools has no limits and h11 is slow on large bodies. This is httptools with limits.
"""

import asyncio
import threading
from contextlib import AbstractContextManager, nullcontext

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES, MAX_PIPELINED = 2**16, 8
_READ_BYTES = 2**21  # with asyncio's 256 KiB, the turns of the event loop cost more than the copying


class _Scratch(threading.local):
    """The connections of an event loop share one buffer, since the parser copies what it keeps."""

    def __init__(self) -> None:
        self.view = memoryview(bytearray(_READ_BYTES))


class DeafServer(uvicorn.Server):
    """It leaves signals to the listener, which goes on listening while jobs are awaited."""

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()


class BoundedHttp(HttpToolsProtocol, asyncio.BufferedProtocol):
    """A connection that ends if its peer sends headers, or requests, without end."""

    _scratch = _Scratch()
    _header_bytes = 0  # in the reads since the last that held a body, or the end of headers

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._scratch.view

    def buffer_updated(self, nbytes: int) -> None:
        self._header_bytes += nbytes
        self.data_received(self._scratch.view[:nbytes])  # type: ignore[arg-type]
        if self._header_bytes > MAX_HEADER_BYTES:
            self.transport.abort()

    def data_received(self, data: bytes) -> None:
        """The parser takes the body of a request that offers another protocol, as `curl --http2` does, to be in that.

        We decline the offer by parsing the request again without it.
        """
        self._unset_keepalive_if_required()
        pending = [data]
        while pending:
            try:
                self.parser.feed_data(data := pending.pop())
            except httptools.HttpParserUpgrade as offer:
                line = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
                kept = (b": ".join(header) for header in self.headers if header[0] != b"upgrade")
                pending += data[offer.args[0] :], b"\r\n".join([line, *kept, b"", b""])
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            except httptools.HttpParserError:
                return self.send_400_response("Invalid HTTP request received.")

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_headers_complete(self) -> None:
        if self.parser.get_method() == b"CONNECT":
            raise ValueError("this is no proxy")
        if self.parser.should_upgrade():
            return
        if len(self.pipeline) >= MAX_PIPELINED:
            raise ValueError("too many requests wait on one connection")  # uvicorn answers 400, and hangs up
        self._header_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        if not self.cycle.body:
            self.cycle.body = b""  # type: ignore[assignment]  # a bytearray would copy it in, and out again
        super().on_body(body)
