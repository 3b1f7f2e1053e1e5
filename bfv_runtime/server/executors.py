"""Where the instances of a request run: in this thread, on a pool of threads, or on a pool of processes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from operator import attrgetter, call
from typing import Protocol

from bfv_runtime.backends.base import Backend
from bfv_runtime.plan import Plan
from bfv_runtime.plan.keys import Keys
from bfv_runtime.plan.messages import Instance
from bfv_runtime.server.workers import Worker
from fewbits_base.processes import Resident, WorkerProcess

TRIES = 3
"""An instance fails once it has lost this many worker processes."""

Runner = Callable[[Iterable[Instance]], Iterator[Instance]]
"""The response to each instance, in order. It holds one more instance than there are workers, and is thread-safe."""


class Executor(Protocol):
    """The workers of an engine, on `cores` cores in all."""

    cores: int

    def runner(self, keys: Keys) -> Runner:
        """Runs instances under `keys`. They may go once nothing refers to the runner, and at the latest when the next
        runner is made.
        """

    def is_healthy(self) -> bool:
        """Whether a worker is left to take runs. The call does not wait for any."""

    def close(self) -> None:
        """Let go of the workers."""


class Threads:
    """Workers that share the keys and the encoded weights. One worker is the calling thread itself."""

    def __init__(self, plan: Plan, backend: type[Backend], workers: int, noise: float = 0) -> None:
        self._worker, self.cores = Worker(plan, backend, workers, noise), workers
        self._pool = ThreadPoolExecutor(workers, "fewbits")

    def runner(self, keys: Keys) -> Runner:
        answer = self._worker.under(keys)
        if self.cores == 1:
            return partial(map, answer)
        return partial(in_order, lambda request: self._pool.submit(answer, request), ahead=self.cores)

    def is_healthy(self) -> bool:
        return True

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        del self._worker  # and with it the weights, once the last run has ended


class Processes:
    """Workers for a back end that holds the GIL. Each process has its own copy of the weights and of the keys."""

    def __init__(self, plan: Plan, backend: type[Backend], workers: int) -> None:
        self._worker, self.cores = Resident(Worker, plan, backend), workers
        self._processes = [WorkerProcess(self._worker, TRIES) for _ in range(workers)]
        try:
            self._load(self._worker)
        except BaseException:
            self.close()
            raise

    def runner(self, keys: Keys) -> Runner:
        self._load(answer := Resident(Worker.under, self._worker, keys))
        return partial(in_order, partial(self._submit, answer), ahead=self.cores)

    def is_healthy(self) -> bool:
        return bool(self._healthy())

    def close(self) -> None:
        for process in self._processes:
            process.close()

    def _healthy(self) -> list[WorkerProcess]:
        return [process for process in self._processes if process.healthy]

    def _load(self, resident: Resident) -> None:
        for future in [process.load(resident) for process in self._healthy() or self._processes]:
            future.result()

    def _submit(self, answer: Resident, request: Instance) -> Future[Instance]:
        return min(self._healthy() or self._processes, key=attrgetter("backlog")).submit(call, answer, request)


def in_order(
    submit: Callable[[Instance], Future[Instance]], requests: Iterable[Instance], ahead: int
) -> Iterator[Instance]:
    """The results of `submit`, with at most `ahead` of them under way."""
    running: deque[Future[Instance]] = deque()
    try:
        for request in requests:
            if len(running) == ahead:
                yield running.popleft().result()
            running.append(submit(request))
        while running:
            yield running.popleft().result()
    finally:
        for future in running:  # after an error
            future.cancel()
