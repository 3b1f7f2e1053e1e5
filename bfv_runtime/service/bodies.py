"""Take in a body within limits on its size and its pace, and send one out."""

import asyncio
import io
import logging
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager

from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from bfv_runtime import formats
from bfv_runtime.formats.frames import Stream
from bfv_runtime.plan import messages
from bfv_runtime.protocol.routes import CONTENT_TYPE, Code
from bfv_runtime.service.refusals import Refusal
from fewbits_base.container import Chunk

MIN_BYTES_PER_SECOND = 32_000
"""An upload may lag behind this pace for no longer than it may stall."""

MEMORY_BYTES = 2**26
"""A larger body waits in a temporary file."""

_PIECE_BYTES = 2**19


def check_length(request: Request, limit_bytes: int, remedy: str) -> None:
    """Refuse a body by its header alone. The HTTP parser holds the body to that header."""
    if (length := request.headers.get("content-length")) is None or "transfer-encoding" in request.headers:
        raise Refusal(Code.NO_LENGTH, "the body's size is not given; send a Content-Length, and no chunks")
    if int(length) > limit_bytes:
        raise Refusal(Code.TOO_LARGE, f"the body has {int(length):,} bytes and the limit is {limit_bytes:,}; {remedy}")


@asynccontextmanager
async def received(request: Request, stall_seconds: float) -> AsyncIterator[Stream]:
    """The whole body. No worker waits for an upload, so a slow one delays nobody else."""
    with ExitStack() as stack:
        try:
            is_large = int(request.headers["content-length"]) > MEMORY_BYTES
            body = stack.enter_context(tempfile.TemporaryFile()) if is_large else stack.enter_context(_Chunks())
            await _copy(request, body, stall_seconds)
            if is_large:
                body.seek(0)
        except TimeoutError:
            pace = f"{MIN_BYTES_PER_SECOND:,} bytes a second"
            raise Refusal(Code.TOO_SLOW, f"the upload stalled, or fell below {pace}; send it again") from None
        except OSError as error:
            logging.getLogger(__name__).error("cannot store an upload: %s; point TMPDIR at more room", error.strerror)
            raise Refusal(Code.FAILED, "the service has no room for the upload; its log has the cause") from None
        yield body


async def _copy(request: Request, body: io.RawIOBase | io.BufferedIOBase, stall_seconds: float) -> None:
    now = asyncio.get_running_loop().time
    deadline = now() + stall_seconds
    async with asyncio.timeout_at(deadline) as timeout:
        async for chunk in request.stream():
            body.write(chunk)
            deadline = min(deadline + len(chunk) / MIN_BYTES_PER_SECOND, now() + stall_seconds)
            timeout.reschedule(deadline)


class _Chunks(io.RawIOBase):
    """A queue of bytes that keeps each chunk as it came, with no copy, and lets go of it once it is read."""

    def __init__(self) -> None:
        self._views: deque[memoryview] = deque()

    def write(self, chunk: bytes) -> int:  # type: ignore[override]
        if chunk:
            self._views.append(memoryview(chunk))
        return len(chunk)

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        view = self._views.popleft() if self._views else memoryview(b"")
        count = min(len(view), len(buffer))
        buffer[:count] = view[:count]
        if count < len(view):
            self._views.appendleft(view[count:])
        return count

    def close(self) -> None:
        self._views.clear()


class Answer(Response):
    """Goes out in pieces, and only then lets go of `held`: a slow reader keeps its place in the queue."""

    def __init__(self, response: messages.Response, held: ExitStack) -> None:
        super().__init__(headers={"Content-Length": str(response.nbytes)}, media_type=CONTENT_TYPE)
        self._response, self._held = response, held

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._held:
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            for piece in _pieces(formats.chunks(self._response)):
                await send({"type": "http.response.body", "body": piece, "more_body": True})
            await send({"type": "http.response.body"})


def _pieces(chunks: Iterable[Chunk]) -> Iterator[bytes]:
    """Small chunks are joined, so that they share a system call, and large ones are cut."""
    views, size = [], 0
    for view in (memoryview(chunk).cast("B") for chunk in chunks):
        for start in range(0, len(view), _PIECE_BYTES):
            views.append(view[start : start + _PIECE_BYTES])
            if (size := size + len(views[-1])) >= _PIECE_BYTES:
                yield b"".join(views)
                views, size = [], 0
    yield b"".join(views)
