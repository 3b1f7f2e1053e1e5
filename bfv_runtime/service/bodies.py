"""Take in a body within limits on its size and its pace, and send one out."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile, TemporaryFile, gettempdir
from typing import IO, Any

from fastapi import Request
from fastapi import Response as HttpResponse
from fastapi.responses import StreamingResponse
from msgspec import Struct, json
from starlette.types import Receive, Scope, Send

from bfv_runtime.plan.messages import Response
from bfv_runtime.protocol.routes import (
    MAX_WAIT_MILLISECONDS,
    WAIT_HEADER,
    Code,
    body_headers,
    body_slices,
    whole_number,
)
from bfv_runtime.service.refusals import HttpRefusal, failure
from fewbits_base.errors import FileError
from fewbits_base.files import check_room

MIN_BYTES_PER_SECOND = 32_000
"""An upload may lag behind this pace for no longer than it may stall."""

MEMORY_BYTES = 2**26
"""A larger request waits in a temporary file."""


def checked_length(request: Request, limit_bytes: int, remedy: str) -> int:
    """The size of a body, by its header alone. The HTTP parser has seen that it is a number, and enforces it."""
    if "content-length" not in request.headers or "transfer-encoding" in request.headers:
        raise HttpRefusal(Code.NO_LENGTH, "the body's size is not given; send a Content-Length, and no chunks")
    if (length := int(request.headers["content-length"].lstrip("0") or 0)) > limit_bytes:  # int() takes 4,300 digits
        raise HttpRefusal(Code.TOO_LARGE, f"the body has {length:,} bytes and the limit is {limit_bytes:,}; {remedy}")
    return length


def number_in(request: Request, header: str, default: str = "") -> int:
    if (number := whole_number(request.headers.get(header, default))) is None:
        raise HttpRefusal(Code.BAD_REQUEST, f"{header} is missing or unusable; give it a whole number")
    return number


def new_file(size_bytes: int) -> IO[bytes]:
    """An unnamed file under TMPDIR. Refuses a body that would not fit there, before its sender has made it."""
    try:
        check_room(os.path.join(gettempdir(), "an upload"), size_bytes, "or set TMPDIR")
        return TemporaryFile()
    except (FileError, OSError) as error:
        raise failure("has no room for the upload under TMPDIR", error) from None


async def receive(request: Request, write: Callable[[bytes], object], stall_seconds: float) -> None:
    """Hand over the body as it comes. No worker waits for an upload, so a slow one delays nobody else."""
    now = asyncio.get_running_loop().time
    try:
        async with asyncio.timeout_at(deadline := now() + stall_seconds) as timeout:
            async for chunk in request.stream():
                write(chunk)
                deadline = min(deadline + len(chunk) / MIN_BYTES_PER_SECOND, now() + stall_seconds)
                timeout.reschedule(deadline)
    except TimeoutError:
        pace = f"{MIN_BYTES_PER_SECOND:,} bytes a second"
        raise HttpRefusal(Code.TOO_SLOW, f"the upload stalled, or fell below {pace}; send it again") from None
    except (OSError, MemoryError) as error:
        raise failure("has no room for the upload, in memory or under TMPDIR", error) from None


async def received(request: Request, held: ExitStack, stall_seconds: float) -> IO[bytes]:
    """The whole body, which lasts as long as `held`."""
    body = held.enter_context(SpooledTemporaryFile(MEMORY_BYTES))  # noqa: SIM115
    await receive(request, body.write, stall_seconds)
    body.seek(0)
    return body


async def state_after(request: Request, work: asyncio.Future[Any] | None, state: Callable[[], Struct]) -> HttpResponse:
    """The state as JSON, once `work` has ended or the request's wait is over."""
    milliseconds = min(number_in(request, WAIT_HEADER, "0"), MAX_WAIT_MILLISECONDS)
    if work is not None:
        await asyncio.wait([work], timeout=milliseconds / 1000)
    return HttpResponse(json.encode(state()), 200 if request.method == "GET" else 202, media_type="application/json")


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
