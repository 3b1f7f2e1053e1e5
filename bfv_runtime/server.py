"""The side that holds the weights. It never sees a secret key."""

import os
import weakref
from collections.abc import Callable
from typing import Self

import numpy as np

from bfv_runtime.backends import backend_named
from bfv_runtime.errors import CapacityError, MessageError, ParameterError
from bfv_runtime.executors import Executor, Processes, Threads, Worker
from bfv_runtime.messages import EvaluationKeys, Origin, Part, Request, Response, instances
from bfv_runtime.plan import Plan


class Server:
    """Runs a plan for the owner of `keys`. The instances of a request, one per batch and plaintext modulus, run on
    `workers` cores. `backend` is "native", "seal" or "clear"; afterwards `self.backend` names the one in use.
    """

    def __init__(self, plan: Plan, keys: EvaluationKeys, backend: str = "native", workers: int = 1) -> None:
        if not isinstance(plan, Plan):
            raise ParameterError(f"Server() takes a plan, not a {type(plan).__name__}; pass what compile() returned")
        if not isinstance(keys, EvaluationKeys):
            raise MessageError(
                f"Server() takes evaluation keys, not a {type(keys).__name__}; pass client.evaluation_keys()"
            )
        if not isinstance(workers, int | np.integer) or isinstance(workers, bool) or workers < 1:
            raise ParameterError(f"workers={workers!r} is unusable; give a whole number of 1 or more")
        kind, workers = backend_named(backend), min(int(workers), os.cpu_count() or 1)
        self.plan, self.backend = plan, kind.name
        self._origin = Origin(plan.client_spec.plan_id, keys.origin.key_id, kind.encrypted)
        self._origin.check(keys.origin, "the set of evaluation keys")
        keys.check(plan.client_spec)

        in_processes = kind.holds_gil and workers > 1
        if kind.encrypted:
            _check_memory(plan.peak_bytes() * workers if in_processes else plan.peak_bytes(workers))
        self._executor: Executor
        self._executor = (
            Processes(plan, keys, kind, workers) if in_processes else Threads(Worker(plan, keys, kind), workers)
        )
        self._closer = weakref.finalize(self, self._executor.close)

    def run(self, request: Request, on_instance: Callable[[], None] | None = None) -> Response:
        """The encrypted logits. `on_instance` is called as each instance ends, for a progress bar."""
        if not isinstance(request, Request):
            raise MessageError(f"a {type(request).__name__} is no request; pass what client.encrypt() returned")
        if not self._closer.alive:
            raise ParameterError("this server is closed; make a new one")
        self._origin.check(request.origin, "the request")
        parts: list[Part] = []
        for response in self._executor.run(instances(request, self.plan.client_spec)):
            parts += response.parts()
            if on_instance is not None:
                on_instance()
        return Response(self._origin, request.count, sum(part.residues.nbytes for part in parts), parts.copy)

    def close(self) -> None:
        """Stop the workers now, and not only when the server is collected."""
        self._closer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Server(plan={self._origin.plan_id}, key={self._origin.key_id}, backend={self.backend!r})"


def _check_memory(needed: int) -> None:
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > installed:
        raise CapacityError(
            f"this plan needs {needed / 1e9:.1f} GB and the machine has {installed / 1e9:.1f}; "
            "compile with max_memory, or use fewer workers or a smaller network"
        )
