"""The routes that run a request: while its connection waits, or as a job."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import IO

from fastapi import Request, Response
from starlette.requests import ClientDisconnect

from bfv_runtime.errors import MessageError
from bfv_runtime.formats.frames import FrameReader
from bfv_runtime.formats.messages import REQUEST
from bfv_runtime.plan import messages
from bfv_runtime.protocol.routes import PROBE_HEADER, Code, whole_number
from bfv_runtime.service import bodies
from bfv_runtime.service.access import key_set_name
from bfv_runtime.service.callers import check_takes_work, key_set_of, owner_of
from bfv_runtime.service.jobs import JobName
from bfv_runtime.service.refusals import HttpRefusal
from bfv_runtime.service.runs import Run
from bfv_runtime.service.state import Model, State

_Answer = Callable[[], Awaitable[messages.Response]]


async def post_run(state: State, request: Request) -> Response:
    run = Run()
    with ExitStack() as held:
        if (answer := await _accepted(state, request, run, held)) is None:
            return Response(status_code=202)
        gone = asyncio.ensure_future(request.receive())  # after the body, only a disconnection can arrive
        gone.add_done_callback(run.cancel)
        try:
            return bodies.HeldResponse(await answer(), held.pop_all())
        except HttpRefusal:
            if gone.done():
                raise ClientDisconnect from None
            raise
        finally:
            gone.cancel()


async def put_job(state: State, request: Request) -> Response:
    """Begin a job, unless it exists: a client that missed the answer may send it again."""
    name, run = _job_name(state, request), Run()
    if name not in state.jobs:
        state.jobs.make_room(name)
        with state.jobs.arriving(), ExitStack() as held:
            if (answer := await _accepted(state, request, run, held)) is None:
                return Response(status_code=202)
            if name not in state.jobs:
                state.jobs.make_room(name)
                state.jobs.begin(name, run, _holding(answer, held.pop_all()))
    return await get_job(state, request)


async def get_job(state: State, request: Request) -> Response:
    job = state.jobs[_job_name(state, request)]
    return await bodies.state_after(request, job.task, job.state)


async def get_result(state: State, request: Request) -> Response:
    """The result stays until it is deleted, as this connection may break too."""
    return bodies.HeldResponse(state.jobs[_job_name(state, request)].result(), ExitStack())


async def delete_job(state: State, request: Request) -> Response:
    state.jobs.drop(_job_name(state, request))
    return Response(status_code=204)


def _job_name(state: State, request: Request) -> JobName:
    name = key_set_name(request.headers, owner_of(state, request))
    if not re.fullmatch("[0-9a-f]{16,64}", job := request.path_params["job"]):
        raise HttpRefusal(Code.BAD_REQUEST, "that is no name for a job; give 16 to 64 digits of 0-9 and a-f")
    return name, job


async def _accepted(state: State, request: Request, run: Run, held: ExitStack) -> _Answer | None:
    """What answers the request, once its body has come. A probe has none. `held` gets all that the answer needs."""
    model, name = key_set_of(state, request)
    check_takes_work(state)
    length = bodies.checked_length(request, model.max_body_bytes, "send fewer inputs at a time")
    state.allowance.check(
        name.owner, _likely_batches(length or whole_number(request.headers.get(PROBE_HEADER, "")) or 0, model)
    )
    held.enter_context(model.in_use())
    server_for = held.enter_context(model.store.using(name, model.engine))
    held.enter_context(state.queue.place(name.owner))
    if PROBE_HEADER in request.headers:
        return None
    body = await bodies.received(request, held, state.limits.stall_seconds)
    state.allowance.spend(name.owner, _batches(body, length, model))
    return partial(run.answer, server_for, body, state.queue, state.metrics)


def _likely_batches(length: int, model: Model) -> int:
    """How many batches a body of this size holds, if it is in the usual form; or else at least."""
    spec = model.spec
    batches, rest = divmod(length - spec.request_size(0), spec.request_size(1) - spec.request_size(0))
    return max(length // messages.Request.most_bytes(spec, 1) if rest else batches, 1)


def _batches(body: IO[bytes], length: int, model: Model) -> int:
    """How many batches a request has, by a header that fits its size. Any other is refused by its run, and is free."""
    try:
        header = FrameReader(body, REQUEST, "the request").header
    except MessageError:
        return 0
    finally:
        body.seek(0)
    if length != header.nbytes:  # or its first batches would run before its end is missed
        fault = "cut short" if length < header.nbytes else "damaged"
        raise HttpRefusal(Code.BAD_REQUEST, f"the request is {fault}: it has {length:,} bytes; send it again")
    is_sound = header.nbytes == messages.Request.size(model.spec, header.count, header.origin.scheme, header.form)
    return model.spec.packing.batches(header.count) if is_sound else 0


async def _holding(answer: _Answer, held: ExitStack) -> messages.Response:
    with held:
        return await answer()
