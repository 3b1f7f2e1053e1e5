"""A plan that is ready to run for any number of clients."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import ClassVar

import numpy as np

from bfv_runtime.backends import backend_named
from bfv_runtime.backends.base import Backend
from bfv_runtime.errors import ParameterError
from bfv_runtime.plan import Plan
from bfv_runtime.plan.keys import Keys
from bfv_runtime.plan.messages import Instance
from bfv_runtime.schemes import scheme_of
from bfv_runtime.server.executors import TRIES, Executor, Processes, Runner, Threads
from fewbits_base.checks import check_within
from fewbits_base.errors import CapacityError, FewbitsError
from fewbits_base.processes import WorkerDied
from fewbits_base.resources import check_memory, memory_guard, usable_cores

LESS_MEMORY = "compile with max_memory, or use fewer workers or a smaller network"


class Engine(AbstractContextManager["Engine"]):
    """Holds the encoded weights and the workers, which all its servers share. See `Server.on`.

    `backend` is "native", "seal", "pyfhel" or "clear"; afterwards `self.backend` names the one in use. The work runs on
    `workers` cores of this machine, or on the Ray cluster at the address `ray`; `self.cores` says on how many.

    Staircases run on "native" or "clear". The latter adds `noise` times the errors that the error model expects.
    """

    on_cluster: ClassVar[Callable[[Plan, type[Backend], int, str], Executor]]
    """Makes the executor for `ray=`. The cluster builds on the server, so `bfv_runtime/__init__.py` plugs it in."""

    checks_ranges = True  # a released name; every back end refuses a residue that is not below its modulus

    def __init__(
        self, plan: Plan, backend: str = "native", workers: int = 1, ray: str | None = None, noise: float = 0
    ) -> None:
        check_plan(plan)
        if not isinstance(workers, int | np.integer) or isinstance(workers, bool) or workers < 1:
            raise ParameterError(f"workers={workers!r} is unusable; give a whole number of 1 or more")
        check_within("noise", noise, 0.0, 1e18, ParameterError)
        if noise and (backend != "clear" or plan.scheme != "ckks" or not plan.exact or ray is not None):
            raise ParameterError("noise is for a plan with staircases on backend='clear', without Ray; leave it out")
        kind = backend_for(plan, backend)
        self.plan, self.backend, self.scheme = plan, kind.name, scheme_of(kind.name, plan.params)
        with _explained_failures():
            self._executor = _executor(plan, kind, int(workers), ray, noise)
        self.cores, self._is_on_ray = self._executor.cores, ray is not None
        self._owner, self._has_workers = os.getpid(), self.cores > 1 or ray is not None
        self._closer = weakref.finalize(self, _close, self._executor, self._owner)

    @property
    def encrypted(self) -> bool:
        """Whether the back end encrypts, as all do but the simulation."""
        return self.scheme.encrypts

    @property
    def closed(self) -> bool:
        return not self._closer.alive

    @property
    def healthy(self) -> bool:
        """Whether a run can succeed: the engine is open, and it has a worker or is replacing one that died."""
        return not self.closed and not self._lost_in_fork and self._executor.is_healthy()

    def runner(self, keys: Keys) -> Runner:
        """The function that runs instances under `keys`, which the caller has checked."""
        with self._in_use():
            return partial(self._run, self._executor.runner(keys))

    def check_room_for_keys(self, key_sets: int, remedy: str) -> None:
        """Refuse to hold so many key sets at once, if this machine's memory would not take them."""
        if not self._is_on_ray:
            further = 2 * (key_sets - 1) * self.plan.client_spec.key_bytes
            check_memory(self.plan.peak_bytes(self.cores) + further, f"this plan with {key_sets} key set(s)", remedy)

    def close(self) -> None:
        """Stop the workers now, and not only when the engine is collected."""
        self._closer()

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Engine(plan={self.plan.client_spec.plan_id}, backend={self.backend!r})"

    @property
    def _lost_in_fork(self) -> bool:
        return self._has_workers and os.getpid() != self._owner

    def _run(self, runner: Runner, requests: Iterable[Instance]) -> Iterator[Instance]:
        with self._in_use():
            yield from runner(requests)

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        """Refuse work that the engine's state rules out, before it starts or when it fails for that reason."""
        if self.closed:
            raise ParameterError("this engine is closed; make a new one")
        if self._lost_in_fork:
            raise ParameterError("workers do not survive a fork; make the server in the process that uses it")
        with _explained_failures():
            try:
                yield
            except Exception as error:
                if self.closed and not isinstance(error, FewbitsError):
                    raise ParameterError("this engine was closed while it was in use; make a new one") from error
                raise


@contextmanager
def _explained_failures() -> Iterator[None]:
    """Raise an error of ours when memory, threads or worker processes give out, whichever executor is at work."""
    try:
        with memory_guard("the server", LESS_MEMORY):
            yield
    except WorkerDied as error:
        raise CapacityError(
            f"a worker process died {TRIES} times in turn, and the last one {error}; if memory ran out, {LESS_MEMORY}"
        ) from None
    except RuntimeError as error:  # Python has no class of its own for either of these
        if str(error).endswith(" shutdown"):
            raise ParameterError("Python is exiting, so workers take no more work; finish runs before then") from error
        if "can't start new thread" in str(error):
            raise CapacityError("the system allows this process no more threads; use fewer workers") from error
        raise


def check_plan(plan: object) -> None:
    if not isinstance(plan, Plan):
        raise ParameterError(f"a server takes a plan, not a {type(plan).__name__}; pass what compile() returned")


def backend_for(plan: Plan, name: str) -> type[Backend]:
    """The back end of this name, if it can run the plan."""
    if plan.scheme == "ckks" and name in ("seal", "pyfhel"):
        raise ParameterError(
            f"backend={name!r} runs no staircases, and no approximate network; "
            "use 'native', or 'clear' for a simulation"
        )
    kind = backend_named(name)
    if plan.scheme == "ckks" and kind.name != name:
        raise ParameterError(
            "staircases and approximate networks need the native core; install a C++20 compiler, and then fewbits again"
        )
    return kind


def _executor(plan: Plan, kind: type[Backend], workers: int, ray: str | None, noise: float) -> Executor:
    if ray is not None:
        return Engine.on_cluster(plan, kind, workers, ray)
    workers = min(workers, usable_cores())
    in_processes = kind.holds_gil and workers > 1
    if kind.scheme.encrypts and in_processes:
        check_memory(plan.peak_bytes() * workers, "this plan", LESS_MEMORY, processes=workers)
    elif kind.scheme.encrypts:
        check_memory(plan.peak_bytes(workers), "this plan", LESS_MEMORY)
    return Processes(plan, kind, workers) if in_processes else Threads(plan, kind, workers, noise)


def _close(executor: Executor, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's workers alone
        executor.close()
