"""The routes. Each refuses all that it can by the headers, before it reads a body."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from bfv_runtime import formats
from bfv_runtime.errors import ParameterError
from bfv_runtime.formats.frames import Stream
from bfv_runtime.plan import messages
from bfv_runtime.protocol.routes import CONTENT_TYPE, KEYS_ROUTE, MAX_BODY_HEADER, RUN_ROUTE, SPEC_ROUTE, Code
from bfv_runtime.server import Server
from bfv_runtime.server.engine import Engine
from bfv_runtime.service import access, bodies
from bfv_runtime.service.keystore import KeyStore, Name
from bfv_runtime.service.limits import Limits
from bfv_runtime.service.metrics import CountResponses, Metrics
from bfv_runtime.service.refusals import Refusal
from bfv_runtime.service.tokens import Tokens
from bfv_runtime.service.work import WorkQueue

_EXPIRY_SECONDS = 10  # between two looks for key sets that have been idle too long


class Service:
    """One engine, and all that its clients have left with it. `threads` requests run at a time."""

    def __init__(self, engine: Engine, tokens: Tokens, limits: Limits, threads: int = 1) -> None:
        if not engine.encrypted:
            raise ParameterError("the clear back end encrypts nothing, so no service runs on it; pick another")
        self.engine, self.tokens, self.limits = engine, tokens, limits
        self.spec = spec = engine.plan.client_spec
        self.max_body_bytes = limits.body_bytes(spec)
        self.key_quota, self.queue_quota = limits.key_sets(spec, len(tokens)), limits.queue(len(tokens))
        self.store, self.queue = KeyStore(self.key_quota, limits), WorkQueue(self.queue_quota, threads)
        self._spec_bytes = b"".join(formats.chunks(spec))
        self._metrics = Metrics(self.store, self.queue, spec.key_bytes)

    def app(self) -> FastAPI:
        """The ASGI application. It has no pages of documentation, as those load scripts from elsewhere."""
        routes = [
            ("POST", RUN_ROUTE, self._run),
            ("PUT", KEYS_ROUTE, self._put_keys),
            ("DELETE", KEYS_ROUTE, self._delete_keys),
            ("GET", SPEC_ROUTE, self._get_spec),
            ("GET", "/health", self._get_health),
            ("GET", "/metrics", self._get_metrics),
        ]
        app = FastAPI(openapi_url=None, redirect_slashes=False, lifespan=self._lifespan)
        for method, path, endpoint in routes:
            app.add_route(path, endpoint, methods=[method])
        app.add_middleware(CountResponses, metrics=self._metrics, paths={path for _, path, _ in routes})
        for kind in (Refusal, HTTPException, ClientDisconnect):
            app.add_exception_handler(kind, _refuse)
        return app

    async def _get_health(self, request: Request) -> Response:
        if not self.engine.healthy:
            raise Refusal(Code.NO_WORKERS, "the service has lost its workers; restart it")
        return JSONResponse({"status": "ok"})

    async def _get_metrics(self, request: Request) -> Response:
        access.owner_of(request, self.tokens)
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def _get_spec(self, request: Request) -> Response:
        access.owner_of(request, self.tokens)
        return Response(self._spec_bytes, headers={MAX_BODY_HEADER: str(self.max_body_bytes)}, media_type=CONTENT_TYPE)

    async def _put_keys(self, request: Request) -> Response:
        name = self._name(request)
        bodies.check_length(request, self.spec.key_bytes, "send the evaluation keys for this service's plan")
        self.store.check_room(name)
        with self.queue.place(name.owner):
            async with bodies.received(request, self.limits.stall_seconds) as body:
                self.store.put(name, await self.queue.run(lambda: self._server_for(body)))
        return Response(status_code=204)

    async def _delete_keys(self, request: Request) -> Response:
        self.store.drop(self._name(request))
        return Response(status_code=204)

    async def _run(self, request: Request) -> Response:
        name = self._name(request)
        bodies.check_length(request, self.max_body_bytes, "send fewer inputs at a time")
        with ExitStack() as held:
            server = held.enter_context(self.store.using(name))
            held.enter_context(self.queue.place(name.owner))
            async with bodies.received(request, self.limits.stall_seconds) as body:
                gone = asyncio.ensure_future(request.receive())  # after the body, only a disconnection can arrive
                try:
                    response = await self.queue.run(lambda: self._answer(server, body, gone.done))
                finally:
                    gone.cancel()
            return bodies.Answer(response, held.pop_all())

    def _name(self, request: Request) -> Name:
        owner = access.owner_of(request, self.tokens)
        access.check_plan(request, self.spec.plan_id)
        return access.name_of(request, owner)

    def _server_for(self, body: Stream) -> Server:
        return Server.on(self.engine, formats.read_keys(body, self.spec, "the upload"))

    def _answer(self, server: Server, body: Stream, is_gone: Callable[[], bool]) -> messages.Response:
        def give_up_if_gone() -> None:
            if is_gone():
                raise ClientDisconnect

        give_up_if_gone()
        with self._metrics.run_seconds.time():
            response = server.run(formats.read_request(body, self.spec, "the request"), give_up_if_gone)
        self._metrics.inputs.inc(response.count)
        return response

    @asynccontextmanager
    async def _lifespan(self, app: FastAPI) -> AsyncIterator[None]:
        expiry = asyncio.create_task(self._expire_keys())
        try:
            yield
        finally:
            expiry.cancel()
            self.queue.close()

    async def _expire_keys(self) -> None:
        while True:
            await asyncio.sleep(min(self.limits.expire_keys_seconds, _EXPIRY_SECONDS))
            self.store.expire()


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, Refusal):
        return error.response()
    if isinstance(error, ClientDisconnect):
        return Response(status_code=499)  # nobody reads it, but the metrics count it
    routes = f"GET {SPEC_ROUTE}, PUT or DELETE {KEYS_ROUTE}, or POST {RUN_ROUTE}"
    return Refusal(Code.NO_ROUTE, f"there is no such route; use {routes}").response()
