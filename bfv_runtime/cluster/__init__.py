"""Run the instances of requests on a Ray cluster. Importing this package imports no Ray."""

from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import partial

from bfv_runtime.backends.base import Backend
from bfv_runtime.cluster.connection import free_nodes, join
from bfv_runtime.cluster.errors import ClusterError
from bfv_runtime.cluster.placement import place
from bfv_runtime.plan import Plan
from bfv_runtime.plan.messages import EvaluationKeys, with_ranges_checked
from bfv_runtime.server.executors import Answer, Runner, in_order

__all__ = ["ClusterError", "RayWorkers"]


class RayWorkers:
    """An executor on the cluster at `address`. It takes `workers` cores in all; the default of 1 sets no limit."""

    def __init__(self, plan: Plan, backend: type[Backend], workers: int, address: str) -> None:
        join(address)
        from bfv_runtime.cluster.pool import Pool

        rooms = place(plan, backend, free_nodes(), workers if workers > 1 else None)
        self.cores = sum(room.cores for room in rooms)
        self._pool = Pool(plan, backend, rooms)
        # Nothing damaged is sent to a cluster.
        self._checked = partial(with_ranges_checked, params=plan.params, scheme=backend.scheme, what="the request")
        self._waiters = ThreadPoolExecutor(self.cores, "fewbits")

    def runner(self, keys: EvaluationKeys) -> Runner:
        # The workers hold the keys for as long as this copy lives, whoever else has the original.
        answer: Answer = partial(self._pool.answer, copy(keys))
        return partial(in_order, lambda request: self._waiters.submit(answer, self._checked(request)), ahead=self.cores)

    def is_healthy(self) -> bool:
        return not self._pool.has_failed()

    def close(self) -> None:
        self._waiters.shutdown(wait=False)
        self._pool.close()
