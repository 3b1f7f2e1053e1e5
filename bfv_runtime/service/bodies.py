"""Take in a body within limits on its size and its pace, and send one out."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from tempfile import SpooledTemporaryFile, gettempdir

from fastapi import Request
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from bfv_runtime.formats.frames import Stream
from bfv_runtime.plan.messages import Response
from bfv_runtime.protocol.routes import Code, body_headers, body_slices
from bfv_runtime.service.refusals import HttpRefusal, failure
from fewbits_base.errors import FileError
from fewbits_base.files import check_room

MIN_BYTES_PER_SECOND = 32_000
"""An upload may lag behind this pace for no longer than it may stall."""

MEMORY_BYTES = 2**26
"""A larger body waits in a temporary file."""


def check_length(request: Request, limit_bytes: int, remedy: str) -> None:
    """Refuse a body by its header alone. The HTTP parser has seen that it is a number, and holds the body to it."""
    if "content-length" not in request.headers or "transfer-encoding" in request.headers:
        raise HttpRefusal(Code.NO_LENGTH, "the body's size is not given; send a Content-Length, and no chunks")
    if (length := int(request.headers["content-length"].lstrip("0") or 0)) > limit_bytes:  # int() takes 4,300 digits
        raise HttpRefusal(Code.TOO_LARGE, f"the body has {length:,} bytes and the limit is {limit_bytes:,}; {remedy}")


def check_disk(size_bytes: int) -> None:
    """Refuse a body that would not fit where it waits, before its sender has made it."""
    try:
        if size_bytes > MEMORY_BYTES:
            check_room(gettempdir(), size_bytes, "or set TMPDIR")
    except FileError as error:
        raise failure("has no room for the upload under TMPDIR", error) from None


@asynccontextmanager
async def received(request: Request, stall_seconds: float) -> AsyncIterator[Stream]:
    """The whole body. No worker waits for an upload, so a slow one delays nobody else."""
    now = asyncio.get_running_loop().time
    try:
        with SpooledTemporaryFile(MEMORY_BYTES) as body:
            async with asyncio.timeout_at(deadline := now() + stall_seconds) as timeout:
                async for chunk in request.stream():
                    body.write(chunk)
                    deadline = min(deadline + len(chunk) / MIN_BYTES_PER_SECOND, now() + stall_seconds)
                    timeout.reschedule(deadline)
            body.seek(0)
            yield body
    except TimeoutError:
        pace = f"{MIN_BYTES_PER_SECOND:,} bytes a second"
        raise HttpRefusal(Code.TOO_SLOW, f"the upload stalled, or fell below {pace}; send it again") from None
    except (OSError, MemoryError) as error:
        raise failure("has no room for the upload, in memory or under TMPDIR", error) from None


class HeldResponse(StreamingResponse):
    """A response that lets go of `held` only once it is sent, so that a slow reader keeps its place in the queue."""

    def __init__(self, response: Response, held: ExitStack) -> None:
        async def slices() -> AsyncIterator[memoryview]:  # a plain iterator would cost a change of thread for each
            for view in body_slices(response):
                yield view

        super().__init__(slices(), headers=body_headers(response))
        self._held = held

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._held:
            await super().__call__(scope, receive, send)
