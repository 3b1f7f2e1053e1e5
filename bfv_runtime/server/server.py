"""A server: an engine, with the evaluation keys of one client."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Self

from bfv_runtime.errors import MessageError, ParameterError
from bfv_runtime.plan import Plan
from bfv_runtime.plan.keys import Keys
from bfv_runtime.plan.messages import Origin, Part, Request, Response, Watch, check_request, instances, unwatched
from bfv_runtime.schemes import Scheme, scheme_of
from bfv_runtime.server.engine import LESS_MEMORY, Engine, check_plan
from bfv_runtime.server.executors import Runner
from bfv_runtime.server.hiding import Hiding
from bfv_runtime.server.watching import watching
from fewbits_base.resources import memory_guard

_within_memory = memory_guard("the server", LESS_MEMORY)


class Server(AbstractContextManager["Server"]):
    """Runs a plan for the owner of `keys`, on an engine of its own. `Engine` explains the other arguments."""

    _runner: Runner | None

    def __init__(
        self,
        plan: Plan,
        keys: Keys,
        backend: str = "native",
        workers: int = 1,
        ray: str | None = None,
        noise: float = 0,
    ) -> None:
        check_plan(plan)
        origin = _checked_origin(plan, keys, scheme_of(backend, plan.params))  # before the slow encoding of weights
        self._start(Engine(plan, backend, workers, ray, noise), keys, origin, owns_engine=True)

    @classmethod
    def on(cls, engine: Engine, keys: Keys) -> Self:
        """A server that shares the weights and workers of `engine`, and adds only its keys."""
        if not isinstance(engine, Engine):
            raise ParameterError(f"Server.on() takes an engine, not a {type(engine).__name__}; pass Engine(plan)")
        server = cls.__new__(cls)
        server._start(engine, keys, _checked_origin(engine.plan, keys, engine.scheme), owns_engine=False)
        return server

    @_within_memory
    def run(
        self, request: Request, on_instance: Callable[[], None] | None = None, on_layer: Watch | None = None
    ) -> Response:
        """The encrypted logits. `on_instance` is called as each instance ends, for a progress bar. Thread-safe.

        Under CKKS, and without Ray, `on_layer` is told each layer's name as that begins. A terminal shows it too.
        """
        check_request(request)
        if (runner := self._runner) is None or self._engine.closed:
            raise ParameterError("this server is closed; make a new one")
        self._origin.check(request.origin, "the request")
        parts: list[Part] = []
        spec = self.plan.client_spec
        answer = request.answered_by(parts, spec)
        with watching(
            self.plan, spec.packing.batches(request.count), on_layer or unwatched, lambda: self._engine.closed
        ) as watch:
            for response in runner(replace(each, watch=watch()) for each in instances(request, spec)):
                parts += (self._hiding(part, answer.form) for part in response.parts())
                if on_instance is not None:
                    on_instance()
        return answer

    def close(self) -> None:
        """Let go of the keys, and stop the workers unless they are shared. On shared ones, a run goes on."""
        self._runner = None
        if self._owns_engine:
            self._engine.close()

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Server(plan={self._origin.plan_id}, key={self._origin.key_id}, backend={self.backend!r})"

    def _start(self, engine: Engine, keys: Keys, origin: Origin, owns_engine: bool) -> None:
        self.plan, self.backend, self.cores = engine.plan, engine.backend, engine.cores
        self._engine, self._owns_engine, self._origin = engine, owns_engine, origin
        try:
            self._hiding = Hiding(engine.plan.client_spec, keys)
            self._runner = engine.runner(keys)
        except BaseException:
            self.close()
            raise


@_within_memory
def _checked_origin(plan: Plan, keys: Keys, scheme: Scheme) -> Origin:
    if not isinstance(keys, Keys):
        raise MessageError(
            f"a server takes evaluation keys, not a {type(keys).__name__}; pass client.evaluation_keys()"
        )
    origin = Origin(plan.client_spec.plan_id, keys.origin.key_id, scheme)
    keys.origin.check_keys(plan.client_spec, what := "the set of evaluation keys")
    origin.check(replace(keys.origin, plan_id=origin.plan_id), what)
    keys.check(plan.client_spec)
    return origin
