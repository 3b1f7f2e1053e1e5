"""Run the instances of requests on a Ray cluster. Importing this package imports no Ray."""

from bfv_runtime.backends.base import Backend
from bfv_runtime.cluster.errors import ClusterError
from bfv_runtime.cluster.placement import place
from bfv_runtime.cluster.ray_adapter import free_nodes, join
from bfv_runtime.plan import Plan
from bfv_runtime.server.executors import Executor

__all__ = ["ClusterError", "cluster_executor"]


def cluster_executor(plan: Plan, backend: type[Backend], workers: int, address: str) -> Executor:
    """An executor on the cluster at `address`. It takes `workers` cores in all; the default of 1 sets no limit."""
    join(address)
    from bfv_runtime.cluster.executor import RayWorkers

    return RayWorkers(plan, backend, place(plan, backend, free_nodes(), workers if workers > 1 else None))
