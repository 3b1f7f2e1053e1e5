"""Keep a worker in each room, and give each instance to the one that is least busy."""

import atexit
import pickle
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.exceptions import ObjectStoreFullError, OutOfDiskError

from bfv_runtime.backends.base import Backend
from bfv_runtime.cluster.actor import release
from bfv_runtime.cluster.errors import ClusterError
from bfv_runtime.cluster.placement import Room
from bfv_runtime.cluster.remote import RemoteWorker, WorkerLost, check_connected
from bfv_runtime.plan import Plan
from bfv_runtime.plan.messages import EvaluationKeys, Instance

TRIES = 3
"""An instance fails once it has lost this many workers, and so does a worker that dies this often as it starts."""

_PULSE_SECONDS = 0.5
_RETRY_SECONDS = 10
_DYING = "most likely for lack of memory; use fewer workers, compile with max_memory, or see Ray's logs"


@dataclass(eq=False)
class _Post:
    """A room, and whichever worker has it now."""

    room: Room
    worker: RemoteWorker | None = None
    ready: bool = False
    busy_cores: int = 0
    failure: ClusterError | None = None  # why no worker could be started, until one is


class Pool:
    """Ready once every room has a worker. A thread for each room replaces its worker when that dies."""

    def __init__(self, plan: Plan, backend: type[Backend], rooms: Sequence[Room]) -> None:
        self._job, self._release = _put(pickle.dumps((plan, backend))), release()
        self._posts = [_Post(room) for room in rooms]
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._keepers = [threading.Thread(target=self._keep, args=[post], daemon=True) for post in self._posts]
        atexit.register(self.close)  # after Ray's own handler, and so run before it
        try:
            for keeper in self._keepers:
                keeper.start()
            self._wait_for_all()
        except BaseException:
            self.close()
            raise

    def answer(self, keys: EvaluationKeys, request: Instance) -> Instance:
        """The response to one instance. Its residues move to Ray's store, and stay there in case a worker is lost."""
        residues = []
        while request.residues:
            residues.append(_put(request.residues.pop(0)))
        for _ in range(TRIES):
            post, worker = self._take()
            try:
                return worker.answer(keys, replace(request, residues=[]), residues)
            except WorkerLost:
                worker.stop()  # in case it was only out of reach
            finally:
                with self._changed:
                    post.busy_cores -= 1
                    self._changed.notify_all()
            self._closed.wait(2 * _PULSE_SECONDS)  # until the keepers know of every worker that died with it
        raise ClusterError(f"{TRIES} Ray workers died in turn on batch {request.batch}, {_DYING}")

    def has_failed(self) -> bool:
        """Whether no room has a worker, and the last try to start one failed in each."""
        return all(post.failure for post in self._posts)

    def close(self) -> None:
        """Stop the workers. The cluster runs on."""
        atexit.unregister(self.close)
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
        for post in self._posts:
            if (worker := post.worker) is not None:
                worker.stop()
        deadline = time.monotonic() + 4 * _PULSE_SECONDS
        for keeper in self._keepers:  # none should be inside Ray when that shuts down
            if keeper.is_alive() and keeper is not threading.current_thread():
                keeper.join(max(0, deadline - time.monotonic()))

    def _wait_for_all(self) -> None:
        with self._changed:
            while not all(post.ready for post in self._posts):
                for post in self._posts:
                    if post.failure is not None:
                        raise post.failure
                self._changed.wait()

    def _take(self) -> tuple[_Post, RemoteWorker]:
        """A core of the least busy worker. Waits while any worker is busy or starting."""
        with self._changed:
            while not self._closed.is_set():
                free = [post for post in self._posts if post.ready and post.busy_cores < post.room.cores]
                if free:
                    post = min(free, key=lambda post: post.busy_cores / post.room.cores)
                    assert post.worker is not None
                    post.busy_cores += 1
                    return post, post.worker
                if self.has_failed():
                    raise ClusterError(f"no Ray worker is left: {self._posts[0].failure}")
                self._changed.wait()
        raise ClusterError("the server was closed during the run; make a new one")

    def _keep(self, post: _Post) -> None:
        while not self._closed.is_set():
            try:
                worker = self._start(post)
                self._mark(post, ready=True)
                while not self._closed.wait(_PULSE_SECONDS):
                    worker.sweep()
            except WorkerLost:
                self._mark(post, ready=False)
            except Exception as error:  # if this thread ended, runs would wait for its worker for ever
                failure = error if isinstance(error, ClusterError) else ClusterError(f"Ray failed with {error!r}")
                self._mark(post, ready=False, failure=failure)
            if post.worker is not None:
                post.worker.stop()
            if post.failure is not None:
                self._closed.wait(_RETRY_SECONDS)

    def _start(self, post: _Post) -> RemoteWorker:
        for _ in range(TRIES):
            post.worker = worker = RemoteWorker(post.room)
            if self._closed.is_set():  # `close` may have missed this worker
                raise WorkerLost
            try:
                worker.load(self._job, self._release)
            except WorkerLost:
                worker.stop()
                if self._closed.is_set():
                    raise
            else:
                return worker
        raise ClusterError(f"{TRIES} Ray workers died in turn as they loaded the plan, {_DYING}")

    def _mark(self, post: _Post, ready: bool, failure: ClusterError | None = None) -> None:
        with self._changed:
            post.ready, post.failure = ready, failure
            self._changed.notify_all()


def _put(value: object) -> Any:
    check_connected()
    try:
        return ray.put(value)
    except (ObjectStoreFullError, OutOfDiskError) as error:
        raise ClusterError(
            "Ray's object store on this machine is full, and so is its disk; "
            "use fewer workers, or start this node with a larger --object-store-memory"
        ) from error
