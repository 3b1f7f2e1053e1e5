"""The routes. Each refuses all that it can by the headers, before it reads a body."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.telemetry import TelemetryConfig
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from bfv_runtime import formats
from bfv_runtime.errors import ParameterError
from bfv_runtime.formats.frames import Stream
from bfv_runtime.formats.specs import without_look
from bfv_runtime.plan import messages
from bfv_runtime.protocol import routes
from bfv_runtime.protocol.routes import KEYS_ROUTE, RUN_ROUTE, SPEC_ROUTE, Code
from bfv_runtime.server import Server
from bfv_runtime.server.engine import Engine
from bfv_runtime.service import bodies
from bfv_runtime.service.access import KeySetName, Tokens, key_set_name
from bfv_runtime.service.keystore import KeyStore
from bfv_runtime.service.limits import ServiceLimits
from bfv_runtime.service.metrics import Metrics
from bfv_runtime.service.refusals import HttpRefusal
from bfv_runtime.service.work import WorkQueue


class Service:
    """One engine, and all that its clients have left with it. `threads` requests run at a time."""

    def __init__(self, engine: Engine, tokens: Tokens, limits: ServiceLimits, threads: int = 1) -> None:
        if not engine.encrypted:
            raise ParameterError("the clear back end encrypts nothing, so no service runs on it; pick another")
        self.engine, self.tokens, self.limits = engine, tokens, limits
        self.spec = spec = engine.plan.client_spec
        self.max_body_bytes = limits.body_bytes(spec)
        self.key_quota, self.queue_quota = limits.key_sets(spec, len(tokens)), limits.queue(len(tokens))
        self.store, self.queue = KeyStore(self.key_quota, limits), WorkQueue(self.queue_quota, threads)
        self._has_huge_keys = engine.plan.scheme == "ckks"
        if self._has_huge_keys:
            engine.check_room_for_keys(self.key_quota.total, "lower --max-key-memory")
        self._spec_bytes, self._oldest_spec_bytes = (b"".join(formats.chunks(s)) for s in (spec, without_look(spec)))
        self._metrics = Metrics(self.store, self.queue, spec.key_bytes)

    def app(self) -> ASGIApp:
        """The ASGI application. It has no pages of documentation, which load foreign scripts, and no telemetry."""
        silent = TelemetryConfig(auto_configure=False, tracing=False, metrics=False, logs=False)
        app = FastAPI(openapi_url=None, redirect_slashes=False, telemetry=silent)
        app.add_route(RUN_ROUTE, self._run, ["POST"])
        app.add_route(KEYS_ROUTE, self._put_keys, ["PUT"])
        app.add_route(KEYS_ROUTE, self._delete_keys, ["DELETE"])
        app.add_route(SPEC_ROUTE, self._get_spec, ["GET"])
        app.add_route("/health", self._get_health, ["GET"])
        app.add_route("/metrics", self._get_metrics, ["GET"])
        for kind in (HttpRefusal, HTTPException, ClientDisconnect):
            app.add_exception_handler(kind, _refuse)
        return partial(self._metrics.count_responses, app)

    async def _get_health(self, request: Request) -> Response:
        if not self.engine.healthy:
            raise HttpRefusal(Code.NO_WORKERS, "the service cannot replace its dead workers; give it more memory")
        return JSONResponse({"status": "ok"})

    async def _get_metrics(self, request: Request) -> Response:
        self.tokens.owner_of(request.headers)
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def _get_spec(self, request: Request) -> Response:
        self.tokens.owner_of(request.headers)
        body = self._spec_bytes if routes.FORMAT_HEADER in request.headers else self._oldest_spec_bytes
        return Response(body, 200, {routes.MAX_BODY_HEADER: str(self.max_body_bytes)}, routes.CONTENT_TYPE)

    async def _put_keys(self, request: Request) -> Response:
        name = self._name(request)
        bodies.check_length(request, self.spec.key_bytes, "send the evaluation keys for this service's plan")
        self.store.check_room(name)
        bodies.check_disk(self.spec.key_bytes)
        with self.queue.place(name.owner), self.store.reserved() if self._has_huge_keys else nullcontext():
            if routes.PROBE_HEADER in request.headers:
                return Response(status_code=202)
            async with bodies.received(request, self.limits.stall_seconds) as body:
                if self._has_huge_keys:
                    self.store.clear_room(name)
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
            if routes.PROBE_HEADER in request.headers:
                return Response(status_code=202)
            async with bodies.received(request, self.limits.stall_seconds) as body:
                gone = asyncio.ensure_future(request.receive())  # after the body, only a disconnection can arrive
                try:
                    response = await self.queue.run(lambda: self._answer(server, body, gone.done))
                finally:
                    gone.cancel()
            return bodies.HeldResponse(response, held.pop_all())

    def _name(self, request: Request) -> KeySetName:
        owner = self.tokens.owner_of(request.headers)
        if request.headers.get(routes.PLAN_HEADER, plan_id := self.spec.plan_id) != plan_id:  # each body names it too
            remedy = f"get {SPEC_ROUTE} and make a new key"
            raise HttpRefusal(Code.PLAN_REPLACED, f"the service now runs plan {plan_id}; {remedy}")
        return key_set_name(request.headers, owner)

    def _server_for(self, body: Stream) -> Server:
        return Server.on(self.engine, formats.read_keys(body, self.spec, "the upload"))

    def _answer(self, server: Server, body: Stream, is_gone: Callable[[], bool]) -> messages.Response:
        def give_up_if_gone(layer: str = "") -> None:
            if is_gone():
                raise ClientDisconnect

        give_up_if_gone()
        with self._metrics.run_seconds.time():
            response = server.run(
                formats.read_request(body, self.spec, "the request"), give_up_if_gone, give_up_if_gone
            )
        self._metrics.inputs.inc(response.count)
        return response


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HttpRefusal):
        return error.response()
    if isinstance(error, ClientDisconnect):
        return Response(status_code=499)  # nobody reads it, but the metrics count it
    known = f"GET {SPEC_ROUTE}, PUT or DELETE {KEYS_ROUTE}, or POST {RUN_ROUTE}"
    return HttpRefusal(Code.NO_ROUTE, f"there is no such route; use {known}").response()
