"""A plan that is ready to run for any number of clients."""

import os
import weakref
from typing import Self

import numpy as np

from bfv_runtime.backends import backend_named
from bfv_runtime.backends.base import Backend
from bfv_runtime.errors import CapacityError, ParameterError
from bfv_runtime.executors import Executor, Processes, Runner, Threads
from bfv_runtime.memory import installed_bytes
from bfv_runtime.messages import EvaluationKeys
from bfv_runtime.plan import Plan


class Engine:
    """Holds the encoded weights and the workers, which all its servers share. See `Server.on`.

    `backend` is "native", "seal", "pyfhel" or "clear"; afterwards `self.backend` names the one in use. The work runs on
    `workers` cores of this machine, or on the Ray cluster at the address `ray`; `self.cores` says on how many.
    """

    def __init__(self, plan: Plan, backend: str = "native", workers: int = 1, ray: str | None = None) -> None:
        check_plan(plan)
        if not isinstance(workers, int | np.integer) or isinstance(workers, bool) or workers < 1:
            raise ParameterError(f"workers={workers!r} is unusable; give a whole number of 1 or more")
        kind = backend_named(backend)
        self.plan, self.backend, self.encrypted = plan, kind.name, kind.encrypted
        self.checks_ranges = kind.checks_ranges and ray is None  # nothing damaged is sent to a cluster
        self._executor = _executor(plan, kind, int(workers), ray)
        self.cores = self._executor.cores
        self._closer = weakref.finalize(self, self._executor.close)

    @property
    def closed(self) -> bool:
        return not self._closer.alive

    @property
    def healthy(self) -> bool:
        """False once a worker process has died, and while a cluster has no worker left."""
        return not self.closed and self._executor.is_healthy()

    def runner(self, keys: EvaluationKeys) -> Runner:
        """For keys that have been checked."""
        if self.closed:
            raise ParameterError("this engine is closed; make a new one")
        return self._executor.runner(keys)

    def close(self) -> None:
        """Stop the workers now, and not only when the engine is collected."""
        self._closer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Engine(plan={self.plan.client_spec.plan_id}, backend={self.backend!r})"


def check_plan(plan: object) -> None:
    if not isinstance(plan, Plan):
        raise ParameterError(f"a server takes a plan, not a {type(plan).__name__}; pass what compile() returned")


def _executor(plan: Plan, kind: type[Backend], workers: int, ray: str | None) -> Executor:
    if ray is not None:
        from bfv_runtime.cluster import RayWorkers

        return RayWorkers(plan, kind, workers, ray)
    workers = min(workers, os.cpu_count() or 1)
    in_processes = kind.holds_gil and workers > 1
    if kind.encrypted:
        _check_memory(plan.peak_bytes() * workers if in_processes else plan.peak_bytes(workers))
    return Processes(plan, kind, workers) if in_processes else Threads(plan, kind, workers)


def _check_memory(needed: int) -> None:
    installed = installed_bytes()
    if needed > installed:
        raise CapacityError(
            f"this plan needs {needed / 1e9:.1f} GB and the machine has {installed / 1e9:.1f}; "
            "compile with max_memory, or use fewer workers or a smaller network"
        )
