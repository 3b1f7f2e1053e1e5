"""Where the instances of a request run: in this thread, on a pool of threads, or on a pool of processes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from typing import Protocol

from bfv_runtime.backends.base import Backend
from bfv_runtime.errors import CapacityError
from bfv_runtime.interpreter import Interpreter
from bfv_runtime.messages import EvaluationKeys, Instance
from bfv_runtime.plan import Plan


class Executor(Protocol):
    def run(self, requests: Iterable[Instance]) -> Iterator[Instance]:
        """The response to each instance, in order. Reads ahead no further than there are workers."""

    def close(self) -> None:
        """Let go of the workers."""


class Worker:
    """The program under every plaintext modulus, ready to run."""

    def __init__(self, plan: Plan, keys: EvaluationKeys, backend: type[Backend]) -> None:
        shared = backend(plan.params, {r: keys.keys[r] for r in plan.client_spec.key_levels if backend.encrypted})
        self.interpreters = [Interpreter(plan, shared.evaluator(t), t) for t in plan.params.moduli]

    def __call__(self, request: Instance) -> Instance:
        return self.interpreters[request.modulus].run(request)


class Threads:
    """Workers that share the keys and the encoded weights. One worker is the calling thread itself."""

    def __init__(self, worker: Worker, workers: int) -> None:
        self.worker, self.workers, self.pool = worker, workers, ThreadPoolExecutor(workers, "fewbits")

    def run(self, requests: Iterable[Instance]) -> Iterator[Instance]:
        if self.workers == 1:
            return map(self.worker, requests)
        return _in_order(lambda request: self.pool.submit(self.worker, request), requests, self.workers)

    def close(self) -> None:
        self.pool.shutdown(wait=False)


class Processes:
    """For a back end that holds the GIL. Each process encodes the weights for itself."""

    def __init__(self, plan: Plan, keys: EvaluationKeys, backend: type[Backend], workers: int) -> None:
        from loky import ProcessPoolExecutor  # unlike multiprocessing's, it does not run the user's script again

        self.workers = workers
        self.pool = ProcessPoolExecutor(workers, initializer=_start_process, initargs=(plan, keys, backend))

    def run(self, requests: Iterable[Instance]) -> Iterator[Instance]:
        try:
            yield from _in_order(lambda request: self.pool.submit(_run_in_process, request), requests, self.workers)
        except BrokenExecutor as error:
            raise CapacityError("a worker process died, most likely for lack of memory; use fewer workers") from error

    def close(self) -> None:
        self.pool.shutdown(kill_workers=True)


def _in_order(
    submit: Callable[[Instance], Future[Instance]], requests: Iterable[Instance], workers: int
) -> Iterator[Instance]:
    running: deque[Future[Instance]] = deque()
    for request in requests:
        if len(running) == workers:
            yield running.popleft().result()
        running.append(submit(request))
    while running:
        yield running.popleft().result()


_worker_of_this_process: list[Worker] = []


def _start_process(plan: Plan, keys: EvaluationKeys, backend: type[Backend]) -> None:
    _worker_of_this_process.append(Worker(plan, keys, backend))


def _run_in_process(request: Instance) -> Instance:
    return _worker_of_this_process[0](request)
