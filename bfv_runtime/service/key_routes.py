"""The routes for key sets: whole, or in pieces."""

from contextlib import ExitStack, suppress

from fastapi import Request, Response

from bfv_runtime.protocol import routes
from bfv_runtime.protocol.routes import Code, UploadState
from bfv_runtime.service import bodies
from bfv_runtime.service.access import KeySetName
from bfv_runtime.service.callers import check_takes_work, key_set_of
from bfv_runtime.service.refusals import HttpRefusal
from bfv_runtime.service.state import Model, State
from bfv_runtime.service.uploads import Upload
from bfv_runtime.service.work import in_background, outcome

_REMEDY = "send the evaluation keys for this service's plan"


async def put_keys(state: State, request: Request) -> Response:
    model, name = key_set_of(state, request, for_keys=True)
    check_takes_work(state)
    length = bodies.checked_length(request, model.spec.most_key_bytes, _REMEDY)
    model.store.check_room(name)
    with state.queue.place(name.owner), model.in_use(), ExitStack() as held:
        file = held.enter_context(bodies.new_file(length or model.spec.key_bytes))
        if routes.PROBE_HEADER in request.headers:
            return Response(status_code=202)
        await bodies.receive(request, lambda chunk: (file.write(chunk), file.flush()), state.limits.stall_seconds)
        held.pop_all()
        await model.store.admit(name, file, model.engine)
    return Response(status_code=204)


async def delete_keys(state: State, request: Request) -> Response:
    model, name = key_set_of(state, request, for_keys=True)
    has_upload = state.uploads.get((name, model.store.keys_id)) is not None
    state.uploads.forget((name, model.store.keys_id))
    with suppress(*[HttpRefusal] * has_upload):
        model.store.drop(name)
    return Response(status_code=204)


async def patch_keys(state: State, request: Request) -> Response:
    """Take one piece. After the last, the key set is loaded, whether or not its sender waits."""
    model, name = key_set_of(state, request, for_keys=True)
    check_takes_work(state)
    length = bodies.checked_length(request, routes.MAX_PIECE_BYTES, "send smaller pieces")
    offset, total = (bodies.number_in(request, header) for header in (routes.OFFSET_HEADER, routes.TOTAL_HEADER))
    if total > (most := model.spec.most_key_bytes) or offset + length > total:
        raise HttpRefusal(
            Code.TOO_LARGE, f"the upload runs past its total, or past the {most:,} bytes of a key set; {_REMEDY}"
        )
    if offset == 0:
        model.store.check_room(name)
    with ExitStack() as held:
        held.enter_context(state.queue.place(name.owner))
        held.enter_context(model.in_use())
        upload = state.uploads.for_piece((name, model.store.keys_id), offset, total)
        await bodies.receive(request, upload.writer(offset), state.limits.stall_seconds)
        if upload.received == total and upload.loading is None:
            model.store.check_room(name)  # the upload stays whole, so only this piece need come again
            upload.closer.detach()
            upload.loading = in_background(_load(model, name, upload, held.pop_all()))
    return await _state(request, model, name, upload)


async def get_keys(state: State, request: Request) -> Response:
    model, name = key_set_of(state, request, for_keys=True)
    return await _state(request, model, name, state.uploads.get((name, model.store.keys_id)))


async def _load(model: Model, name: KeySetName, upload: Upload, held: ExitStack) -> None:
    with held:
        await model.store.admit(name, upload.file, model.engine)


async def _state(request: Request, model: Model, name: KeySetName, upload: Upload | None) -> Response:
    def state() -> UploadState:
        if upload is not None and (upload.loading is None or upload.is_loading):
            return UploadState("loading" if upload.is_loading else "receiving", upload.received)
        if upload is not None and upload.loading is not None:
            outcome(upload.loading)
        return UploadState("ready" if name in model.store else "none")

    return await bodies.state_after(request, upload.loading if upload else None, state)
