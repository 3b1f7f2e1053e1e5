"""One request on its way through a server: how far it has come, and whether anybody still wants it."""

from collections.abc import Awaitable, Callable
from typing import IO

from bfv_runtime import formats
from bfv_runtime.plan.messages import Response
from bfv_runtime.protocol.routes import Code
from bfv_runtime.server import Server
from bfv_runtime.service.metrics import Metrics
from bfv_runtime.service.refusals import HttpRefusal
from bfv_runtime.service.work import WorkQueue


class Run:
    """Its worker sets `has_begun` and `progress`, and looks at `is_cancelled` after each instance and each layer."""

    def __init__(self) -> None:
        self.has_begun, self.progress, self.is_cancelled = False, 0.0, False

    def cancel(self, *_: object) -> None:
        self.is_cancelled = True

    async def answer(
        self, server_for: Callable[[], Awaitable[Server]], body: IO[bytes], queue: WorkQueue, metrics: Metrics
    ) -> Response:
        server = await server_for()
        return await queue.run(lambda: self._answer(server, body, metrics))

    def _answer(self, server: Server, body: IO[bytes], metrics: Metrics) -> Response:
        plan, spec = server.plan, server.plan.client_spec
        self._reach(0)
        with metrics.run_seconds.time():
            request = formats.read_request(body, spec, "the request")
            instances, ended = spec.packing.batches(request.count) * spec.params.instances, 0
            costs, begun = {layer.name: layer.cost for layer in plan.layers}, 0.0

            def on_instance() -> None:
                nonlocal ended
                ended += 1
                self._reach(ended / instances)

            def on_layer(layer: str) -> None:
                nonlocal begun
                self._reach(begun / (instances * sum(costs.values()) or 1))
                begun += costs[layer]

            response = server.run(request, on_instance, on_layer)
        metrics.inputs.inc(response.count)
        return response

    def _reach(self, progress: float) -> None:
        if self.is_cancelled:
            raise HttpRefusal(Code.UNKNOWN_JOB, "the run was cancelled; send it again")
        self.has_begun, self.progress = True, min(max(self.progress, progress), 1)
