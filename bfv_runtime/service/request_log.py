"""Count each request, and log it if the operator asks. No text that a client sent reaches a count or the log."""

import json
import logging
import sys
import time
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from logging.handlers import WatchedFileHandler

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bfv_runtime.service.metrics import Metrics
from fewbits_base.errors import FileError
from fewbits_base.files import PathLike, as_path

ENTRY = "fewbits.entry"
"""The key of a request's Entry in its scope, where the routes fill it in."""


@dataclass
class Entry:
    """One line of the log."""

    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="milliseconds"))
    route: str = "other"  # its pattern, and never the path
    method: str | None = None
    model: str | None = None
    token: str | None = None  # the first 8 digits of its SHA-256
    status: int = 0
    received_bytes: int = 0
    sent_bytes: int = 0
    seconds: float = 0


class RequestLog:
    """Lines of JSON, appended to a file that may be rotated, or for "-" written to standard error."""

    def __init__(self, path: PathLike) -> None:
        try:
            self._handler = logging.StreamHandler(sys.stderr) if path == "-" else _QuietFile(as_path(path))
        except OSError as error:
            raise FileError(f"cannot write {path}: {error.strerror}; choose another place for the log") from None

    def write(self, entry: Entry) -> None:
        self._handler.handle(logging.makeLogRecord({"msg": json.dumps(asdict(entry))}))

    def close(self) -> None:
        self._handler.close()


class _QuietFile(WatchedFileHandler):
    """A full disk or a lost folder costs lines of the log and one warning, and no request."""

    _has_warned = False

    def emit(self, record: logging.LogRecord) -> None:
        try:
            super().emit(record)
        except OSError:
            self.handleError(record)

    def handleError(self, record: logging.LogRecord) -> None:
        if not self._has_warned:
            logging.getLogger(__name__).error("the log of requests cannot be written: %s", sys.exception())
        self._has_warned = True


async def observed(
    app: ASGIApp, metrics: Metrics, log: RequestLog | None, scope: Scope, receive: Receive, send: Send
) -> None:
    """ASGI middleware."""
    entry = scope[ENTRY] = Entry()
    start = time.perf_counter()

    async def count_and_receive() -> Message:
        message = await receive()
        entry.received_bytes += len(message.get("body", b""))
        return message

    async def count_and_send(message: Message) -> None:
        if message["type"] == "http.response.start":
            entry.status = message["status"]
            metrics.responses.labels(entry.route, entry.status).inc()
        entry.sent_bytes += len(message.get("body", b""))
        await send(message)

    try:
        await app(scope, count_and_receive, count_and_send)
    finally:
        if log is not None:
            entry.seconds = round(time.perf_counter() - start, 4)
            log.write(entry)
