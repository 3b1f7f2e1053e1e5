"""A plan that is ready to run for any number of clients."""

import weakref
from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np

from bfv_runtime.backends import backend_named
from bfv_runtime.backends.base import Backend
from bfv_runtime.errors import ParameterError
from bfv_runtime.plan import Plan
from bfv_runtime.plan.messages import EvaluationKeys
from bfv_runtime.server.executors import Executor, Processes, Runner, Threads
from fewbits_base.resources import check_memory, usable_cores


class Engine:
    """Holds the encoded weights and the workers, which all its servers share. See `Server.on`.

    `backend` is "native", "seal", "pyfhel" or "clear"; afterwards `self.backend` names the one in use. The work runs on
    `workers` cores of this machine, or on the Ray cluster at the address `ray`; `self.cores` says on how many.
    """

    on_cluster: ClassVar[Callable[[Plan, type[Backend], int, str], Executor]]
    """Makes the executor for `ray=`. The cluster builds on the server, so `bfv_runtime/__init__.py` plugs it in."""

    checks_ranges = True  # every back end refuses a residue that is not below its modulus

    def __init__(self, plan: Plan, backend: str = "native", workers: int = 1, ray: str | None = None) -> None:
        check_plan(plan)
        if not isinstance(workers, int | np.integer) or isinstance(workers, bool) or workers < 1:
            raise ParameterError(f"workers={workers!r} is unusable; give a whole number of 1 or more")
        kind = backend_named(backend)
        self.plan, self.backend, self.scheme = plan, kind.name, kind.scheme
        self._executor = _executor(plan, kind, int(workers), ray)
        self.cores = self._executor.cores
        self._closer = weakref.finalize(self, self._executor.close)

    @property
    def encrypted(self) -> bool:
        """False for the simulation."""
        return self.scheme.encrypts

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
        return Engine.on_cluster(plan, kind, workers, ray)
    workers = min(workers, usable_cores())
    in_processes = kind.holds_gil and workers > 1
    if kind.scheme.encrypts:
        needed = plan.peak_bytes() * workers if in_processes else plan.peak_bytes(workers)
        check_memory(needed, "this plan", "compile with max_memory, or use fewer workers or a smaller network")
    return Processes(plan, kind, workers) if in_processes else Threads(plan, kind, workers)
