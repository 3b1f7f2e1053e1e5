"""The service as an ASGI application. Each route refuses all that it can by the headers, before it reads a body."""

import math
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.telemetry import TelemetryConfig
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from bfv_runtime.protocol import routes
from bfv_runtime.protocol.routes import JOB_ROUTE, KEYS_ROUTE, RUN_ROUTE, SPEC_ROUTE, UPLOAD_ROUTE, Code
from bfv_runtime.server.engine import Engine
from bfv_runtime.service import key_routes, run_routes
from bfv_runtime.service.access import Tokens
from bfv_runtime.service.callers import check_takes_work, model_of, owner_of
from bfv_runtime.service.limits import ServiceLimits
from bfv_runtime.service.refusals import HttpRefusal
from bfv_runtime.service.request_log import ENTRY, RequestLog, observed
from bfv_runtime.service.shelf import KeyShelf
from bfv_runtime.service.state import State

Route = Callable[[State, Request], Awaitable[Response]]


class Service(State):
    """One engine, or several by their names. `threads` requests run at a time."""

    def __init__(
        self,
        engine: Engine | Mapping[str, Engine],
        tokens: Tokens,
        limits: ServiceLimits,
        threads: int = 1,
        shelf: KeyShelf | None = None,
        log: RequestLog | None = None,
    ) -> None:
        super().__init__({"default": engine} if isinstance(engine, Engine) else engine, tokens, limits, threads, shelf)
        self._log = log

    def app(self) -> ASGIApp:
        """The ASGI application. It has no pages of documentation, which load foreign scripts, and no telemetry."""
        silent = TelemetryConfig(auto_configure=False, tracing=False, metrics=False, logs=False)
        app = FastAPI(openapi_url=None, redirect_slashes=False, telemetry=silent)
        for prefix, table in (("", _OF_A_MODEL), (routes.MODEL_PREFIX, _OF_A_MODEL), ("", _OF_THE_SERVICE)):
            for method, pattern, route in table:
                app.add_route(prefix + pattern, partial(self._take, pattern, route), [method])
        for kind in (HttpRefusal, HTTPException, ClientDisconnect):
            app.add_exception_handler(kind, _refuse)
        return partial(observed, app, self.metrics, self._log)

    async def _take(self, pattern: str, route: Route, request: Request) -> Response:
        request.scope[ENTRY].route, request.scope[ENTRY].method = pattern, request.method
        return await route(self, request)


async def _get_health(state: State, request: Request) -> Response:
    check_takes_work(state)
    if not all(model.engine.healthy for model in state.models.values()):
        raise HttpRefusal(Code.NO_WORKERS, "the service cannot replace its dead workers; give it more memory")
    return JSONResponse({"status": "ok"})


async def _get_metrics(state: State, request: Request) -> Response:
    owner_of(state, request)
    return Response(generate_latest(state.metrics.registry), media_type=CONTENT_TYPE_LATEST)


async def _get_models(state: State, request: Request) -> Response:
    owner_of(state, request)
    return JSONResponse(
        {
            name: {"plan": m.spec.plan_id, "keys": m.spec.keys_id} | ({} if m.spec.exact else {"exact": False})
            for name, m in state.models.items()
        }
    )


async def _get_spec(state: State, request: Request) -> Response:
    model = model_of(state, request)
    body = model.spec_bytes if routes.FORMAT_HEADER in request.headers else model.oldest_spec_bytes
    milliseconds = math.ceil(1000 * model.engine.plan.predicted_seconds)
    headers = {routes.MAX_BODY_HEADER: str(model.max_body_bytes), routes.BATCH_HEADER: str(milliseconds)}
    return Response(body, 200, headers, routes.CONTENT_TYPE)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HttpRefusal):
        return error.response()
    if isinstance(error, ClientDisconnect):
        return Response(status_code=499)  # nobody reads it, but the metrics count it
    known = f"GET {SPEC_ROUTE}, PUT or DELETE {KEYS_ROUTE}, POST {RUN_ROUTE}, or one that docs/service.md lists"
    return HttpRefusal(Code.NO_ROUTE, f"there is no such route; use {known}").response()


_OF_A_MODEL: list[tuple[str, str, Route]] = [
    ("POST", RUN_ROUTE, run_routes.post_run),
    ("GET", SPEC_ROUTE, _get_spec),
    ("PUT", KEYS_ROUTE, key_routes.put_keys),
    ("DELETE", KEYS_ROUTE, key_routes.delete_keys),
    ("PATCH", UPLOAD_ROUTE, key_routes.patch_keys),
    ("GET", UPLOAD_ROUTE, key_routes.get_keys),
    ("PUT", JOB_ROUTE, run_routes.put_job),
    ("GET", JOB_ROUTE, run_routes.get_job),
    ("DELETE", JOB_ROUTE, run_routes.delete_job),
    ("GET", routes.RESULT_ROUTE, run_routes.get_result),
]
_OF_THE_SERVICE: list[tuple[str, str, Route]] = [
    ("GET", routes.MODELS_ROUTE, _get_models),
    ("GET", "/health", _get_health),
    ("GET", "/metrics", _get_metrics),
]
