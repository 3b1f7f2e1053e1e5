"""Where the instances of a request run: in this thread, on a pool of threads, or on a pool of processes."""

import itertools
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, Protocol

from bfv_runtime.backends.base import Backend
from bfv_runtime.plan import Plan
from bfv_runtime.plan.messages import EvaluationKeys, Instance
from bfv_runtime.server.interpreter import Interpreter
from fewbits_base.errors import CapacityError

Answer = Callable[[Instance], Instance]
"""The response to one instance, under one key set."""

Runner = Callable[[Iterable[Instance]], Iterator[Instance]]
"""The response to each instance, in order. It holds one more instance than there are workers, and is thread-safe."""


class Executor(Protocol):
    cores: int

    def runner(self, keys: EvaluationKeys) -> Runner:
        """Runs instances under `keys`. They may go once nothing refers to the runner, and at the latest when the next
        runner is made.
        """

    def is_healthy(self) -> bool:
        """False if runs would fail for the loss of workers. It does not wait for any."""

    def close(self) -> None:
        """Let go of the workers."""


class Worker:
    """The program under every plaintext modulus, with its weights encoded once for all key sets."""

    def __init__(self, plan: Plan, backend: type[Backend], threads: int = 1) -> None:
        self._plan, self._backend = plan, backend(plan.params, {}, threads)
        self._interpreters = [Interpreter(plan, self._backend.evaluator(t), t) for t in plan.params.moduli]

    def under(self, keys: EvaluationKeys) -> Answer:
        used = self._backend.scheme.keys_needed(self._plan.client_spec.key_levels)
        backend = self._backend.with_keys({rotation: keys.keys[rotation] for rotation in used})
        interpreters = [each.on(backend.evaluator(each.t)) for each in self._interpreters]

        def answer(request: Instance) -> Instance:
            with backend.occupied():
                return interpreters[request.modulus].run(request)

        return answer


class Threads:
    """Workers that share the keys and the encoded weights. One worker is the calling thread itself."""

    def __init__(self, plan: Plan, backend: type[Backend], workers: int) -> None:
        self._worker, self.cores = Worker(plan, backend, workers), workers
        self._pool = ThreadPoolExecutor(workers, "fewbits")

    def runner(self, keys: EvaluationKeys) -> Runner:
        answer = self._worker.under(keys)
        if self.cores == 1:
            return partial(map, answer)
        return partial(in_order, lambda request: self._pool.submit(answer, request), ahead=self.cores)

    def is_healthy(self) -> bool:
        return True

    def close(self) -> None:
        self._pool.shutdown(wait=False)
        del self._worker  # and with it the weights, once the last run has ended


class Processes:
    """For a back end that holds the GIL. Each process encodes the weights for itself."""

    def __init__(self, plan: Plan, backend: type[Backend], workers: int) -> None:
        from loky import ProcessPoolExecutor  # unlike multiprocessing's, it does not run the user's script again

        # Pools of one, since every process must be given every key set.
        self._processes = [ProcessPoolExecutor(1, initializer=_start, initargs=(plan, backend)) for _ in range(workers)]
        self._idle: SimpleQueue[Any] = SimpleQueue()
        for process in self._processes:
            self._idle.put(process)
        self._waiters, self._handles = ThreadPoolExecutor(workers, "fewbits"), itertools.count()
        self.cores, self._unused = workers, deque[int]()

    def runner(self, keys: EvaluationKeys) -> Runner:
        while self._unused:  # not in the finaliser itself, which may interrupt a pool that holds its lock
            with suppress(IndexError):
                self._on_all(_drop_keys, self._unused.pop())
        self._on_all(_add_keys, handle := next(self._handles), keys)

        def submit(request: Instance) -> Future[Instance]:
            return self._waiters.submit(self._on_one, handle, request)

        weakref.finalize(submit, self._unused.append, handle)
        return partial(in_order, submit, ahead=self.cores)

    def is_healthy(self) -> bool:
        return not any(process._flags.broken for process in self._processes)

    def close(self) -> None:
        self._waiters.shutdown(wait=False)
        for process in self._processes:
            process.shutdown(kill_workers=True)

    def _on_all(self, function: Callable[..., None], *arguments: object) -> None:
        _call(self._processes, function, *arguments)

    def _on_one(self, handle: int, request: Instance) -> Instance:
        process = self._idle.get()
        try:
            response: Instance = _call([process], _answer, handle, request)[0]
            return response
        finally:
            self._idle.put(process)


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


def _call(processes: list[Any], function: Callable[..., Any], *arguments: object) -> list[Any]:
    try:
        return [future.result() for future in [process.submit(function, *arguments) for process in processes]]
    except BrokenExecutor as error:
        raise CapacityError("a worker process died, most likely for lack of memory; use fewer workers") from error


# The rest runs in a worker process.
_worker: list[Worker] = []
_answers: dict[int, Answer] = {}


def _start(plan: Plan, backend: type[Backend]) -> None:
    from loky import process_executor

    # loky replaces a process that has grown by 300 MB. Here that is no leak, and the new one would lack the keys.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    _worker.append(Worker(plan, backend))


def _add_keys(handle: int, keys: EvaluationKeys) -> None:
    _answers[handle] = _worker[0].under(keys)


def _drop_keys(handle: int) -> None:
    del _answers[handle]


def _answer(handle: int, request: Instance) -> Instance:
    return _answers[handle](request)
