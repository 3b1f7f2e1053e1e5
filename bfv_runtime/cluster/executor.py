"""Keep a worker in each room of the cluster, and give each instance to the one that is least busy."""

import atexit
import os
import pickle
import threading
import time
import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import ray
from ray.exceptions import ObjectStoreFullError, OutOfDiskError

from bfv_runtime.backends.base import Backend
from bfv_runtime.cluster.actor import StoredStream
from bfv_runtime.cluster.errors import ClusterError, WorkerLost
from bfv_runtime.cluster.placement import Room
from bfv_runtime.cluster.worker import DYING, PULSE_SECONDS, RemoteWorker
from bfv_runtime.plan import Plan
from bfv_runtime.plan.keys import Keys, KeyStream
from bfv_runtime.plan.messages import Instance, unwatched, with_ranges_checked
from bfv_runtime.server.executors import TRIES, Runner, in_order


class RayWorkers:
    """An executor that is ready once the worker in every room has encoded the weights."""

    def __init__(self, plan: Plan, backend: type[Backend], rooms: Sequence[Room]) -> None:
        self.cores, self._owner, self._closed = sum(room.cores for room in rooms), os.getpid(), False
        self._checked = partial(with_ranges_checked, params=plan.params, scheme=backend.scheme, what="the request")
        self._keys_in_use, self._core_freed = set[str](), threading.Condition()
        job = _put(pickle.dumps((plan, backend)))
        self._workers: list[RemoteWorker] = []
        atexit.register(self.close)  # after Ray's own handler, and so run before it
        try:
            self._workers += (RemoteWorker(room, job, self._keys_in_use) for room in rooms)
            while not all(worker.ready for worker in self._workers):
                for worker in self._workers:
                    if worker.failure is not None:
                        raise worker.failure
                time.sleep(0.05)
        except BaseException:
            self.close()
            raise

    def runner(self, keys: Keys) -> Runner:
        if isinstance(keys, KeyStream):
            stored = _put(StoredStream(keys.origin, keys.names, list(map(_put, keys)), keys.params, keys.public))
        else:
            stored = _put(keys)
        submit = partial(self._submit, stored)
        self._keys_in_use.add(stored.hex())
        weakref.finalize(submit, self._keys_in_use.discard, stored.hex())
        return partial(in_order, submit, ahead=self.cores)

    def is_healthy(self) -> bool:
        return ray.is_initialized() and not all(worker.failure for worker in self._workers)

    def close(self) -> None:
        """Stop the workers, unless they are those of a parent process. The cluster runs on."""
        atexit.unregister(self.close)
        if os.getpid() != self._owner:
            return
        self._closed, deadline = True, time.monotonic() + 4 * PULSE_SECONDS
        for worker in self._workers:
            worker.stop()
        for keeper in {worker.keeper for worker in self._workers} - {threading.current_thread()}:
            keeper.join(max(0, deadline - time.monotonic()))  # none should be inside Ray when that shuts down

    def _submit(self, keys: Any, request: Instance) -> Future[Instance]:
        """Move an instance to Ray's store, where it stays in case a worker is lost, and wait for a core to run it."""
        residues = self._checked(request).residues  # nothing damaged is sent to a cluster
        parts = [_put(residues.pop(0)) for _ in range(len(residues))]
        response = Future[Instance]()
        response.set_running_or_notify_cancel()

        def wait_for_response(worker: RemoteWorker) -> None:
            try:
                response.set_result(self._answer(worker, keys, request, parts))
            except Exception as error:
                response.set_exception(error)

        # A pool's threads would hold up the exit of Python until their instances end.
        threading.Thread(target=wait_for_response, args=[self._take_core()], daemon=True).start()
        return response

    def _answer(self, worker: RemoteWorker, keys: Any, request: Instance, parts: list[Any]) -> Instance:
        for attempt in range(TRIES):
            if attempt > 0:
                time.sleep(2 * PULSE_SECONDS)  # until the keepers know of every worker that died with the last one
                worker = self._take_core()
            try:
                response: Instance = worker.call(
                    "run the plan", "answer", replace(request, watch=unwatched), [keys, *parts]
                )
                return deepcopy(response)  # out of Ray's store
            except WorkerLost:
                continue
            finally:
                with self._core_freed:
                    worker.busy_cores -= 1
                    self._core_freed.notify()
        raise ClusterError(f"{TRIES} Ray workers died in turn on batch {request.batch}, {DYING}")

    def _take_core(self) -> RemoteWorker:
        """The least busy worker, with one more of its cores taken. This waits while all are busy or starting."""
        with self._core_freed:
            while not self._closed:
                if free := [worker for worker in self._workers if worker.ready and worker.busy_cores < worker.cores]:
                    worker = min(free, key=lambda worker: worker.busy_cores / worker.cores)
                    worker.busy_cores += 1
                    return worker
                if all(worker.failure for worker in self._workers):
                    raise ClusterError(f"no Ray worker is left: {self._workers[0].failure}")
                self._core_freed.wait(PULSE_SECONDS)
        raise ClusterError("the server was closed during the run; make a new one")


def _put(value: object) -> Any:
    if not ray.is_initialized():
        raise ClusterError("this process has left the Ray cluster; make a new server")
    try:
        return ray.put(value)
    except (ObjectStoreFullError, OutOfDiskError) as error:
        raise ClusterError(
            "Ray's object store on this machine is full, and so is its disk; "
            "use fewer workers, or start this node with a larger --object-store-memory"
        ) from error
