"""Share a plan's work out over the nodes of a cluster, within their cores and their memory."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from bfv_runtime.backends.base import Backend
from bfv_runtime.cluster.errors import ClusterError
from bfv_runtime.plan import Plan
from fewbits_base.errors import CapacityError

PROCESS_BYTES = 2**28
"""An allowance for Python, Ray and the plan itself, in each worker."""


class Room(NamedTuple):
    """Cores and memory on one node: all that is free there, or the share of one worker."""

    node_id: str
    cores: int
    memory_bytes: int


def place(plan: Plan, backend: type[Backend], nodes: Sequence[Room], max_cores: int | None) -> list[Room]:
    """The room of each worker. The nodes give a core each in turn.

    A node has one worker, whose threads share the keys and the weights. If the back end holds the GIL, a core has one.
    """

    @cache
    def worker_bytes(cores: int) -> int:
        return PROCESS_BYTES + (plan.peak_bytes(cores) if backend.scheme.encrypts else 0)

    def workers_on(node: Room, cores: int) -> list[Room]:
        sizes = [1] * cores if backend.holds_gil else [cores]
        return [Room(node.node_id, size, worker_bytes(size)) for size in sizes]

    most = max((node.cores for node in nodes), default=0)
    if not most:
        raise ClusterError("the Ray cluster has no free core; add a node, or give its other jobs fewer workers")
    turns = [
        (node, cores)
        for cores in range(1, most + 1)
        for node in nodes
        if cores <= node.cores and sum(each.memory_bytes for each in workers_on(node, cores)) <= node.memory_bytes
    ]
    if not turns:
        largest = max(node.memory_bytes for node in nodes if node.cores)
        raise CapacityError(
            f"a worker needs {worker_bytes(1) / 1e9:.1f} GB for this plan and no node of the Ray cluster has over "
            f"{largest / 1e9:.1f} free; compile with max_memory, or add a larger node"
        )
    taken = dict(turns[:max_cores])  # the last turn of each node
    return [room for node, cores in taken.items() for room in workers_on(node, cores)]
