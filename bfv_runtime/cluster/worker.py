"""One worker of the cluster, as the process that owns it sees it."""

import threading
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from tenacity import RetryError, Retrying, retry_if_exception_type, stop_after_delay, stop_when_event_set, wait_fixed

from bfv_runtime.cluster.actor import Actor, release
from bfv_runtime.cluster.errors import ClusterError, WorkerLost, one_line
from bfv_runtime.cluster.placement import Room
from bfv_runtime.server.executors import TRIES
from fewbits_base.errors import FewbitsError

START_SECONDS = 60
"""How long the cluster may take to find room for a worker and start its process."""

PULSE_SECONDS = 0.5
DYING = "most likely for lack of memory; use fewer workers, compile with max_memory, or see Ray's logs"

_RETRY_SECONDS = 10
_SAME_INSTALL = "install the same fewbits, with the same extras, on every node"
_ACTOR: Any = ray.remote(Actor)


class RemoteWorker:
    """An actor in `room`, and a thread that keeps it loaded with `job`, and rid of all keys but `keys_in_use`.

    Ray restarts the actor when it dies, on another node if need be, and kills it when this process ends. Ray repeats
    no call, since that would wait for this very actor, for which there may never be room again.
    """

    def __init__(self, room: Room, job: Any, keys_in_use: set[str]) -> None:
        self.cores, self.busy_cores, self.ready = room.cores, 0, False
        self.failure: ClusterError | None = None  # why it could not be started, until it is
        self._host, self._stopped = "a node", threading.Event()
        self._actor = _ACTOR.options(
            num_cpus=room.cores,
            memory=room.memory_bytes,
            max_concurrency=room.cores + 1,  # one more, so that `drop_keys` is answered during work
            max_restarts=-1,
            scheduling_strategy=NodeAffinitySchedulingStrategy(room.node_id, soft=True),
        ).remote()
        self.keeper = threading.Thread(target=self._keep, args=(job, keys_in_use, release()), daemon=True)
        self.keeper.start()

    def call(self, purpose: str, method: str, *arguments: object, timeout_seconds: float | None = None) -> Any:
        """The result of a method of the actor. It raises WorkerLost, or a ClusterError for what would fail again."""
        try:
            return ray.get(getattr(self._actor, method).remote(*arguments), timeout=timeout_seconds)
        except RayError as error:
            failed = f"a Ray worker on {self._host} could not {purpose}"
            if isinstance(error, RayTaskError) and isinstance(error.cause, FewbitsError):
                kind = WorkerLost if isinstance(error.cause, WorkerLost) else ClusterError
                raise kind(f"{failed}: {error.cause}") from error
            if isinstance(error, RayTaskError) or (isinstance(error, RayActorError) and error.actor_init_failed):
                remedy = _SAME_INSTALL if purpose == "start" else "see Ray's logs on that node"
                raise ClusterError(f"{failed} ({one_line(error)}); {remedy}") from error
            raise WorkerLost(failed) from error

    def stop(self) -> None:
        self._stopped.set()
        if ray.is_initialized():
            ray.kill(self._actor)

    def _keep(self, job: Any, keys_in_use: set[str], our_release: str) -> None:
        while not self._stopped.is_set():
            try:
                self._start(job, our_release)
                self.ready, self.failure, held = True, None, set[str]()
                while not self._stopped.wait(PULSE_SECONDS):  # each reply also shows that the worker lives
                    held = self.call("drop keys", "drop_keys", held - keys_in_use)
            except WorkerLost:
                self.ready = False
            except Exception as error:  # if this thread ended, runs would wait for its worker for ever
                self.ready = False
                self.failure = error if isinstance(error, ClusterError) else ClusterError(f"Ray failed with {error!r}")
                self._stopped.wait(_RETRY_SECONDS)

    def _start(self, job: Any, our_release: str) -> None:
        """Wait until Ray has a process for the actor, and until that has encoded the weights."""
        time_is_up = stop_after_delay(START_SECONDS) | stop_when_event_set(self._stopped)
        patiently = Retrying(stop=time_is_up, wait=wait_fixed(PULSE_SECONDS), retry=retry_if_exception_type(WorkerLost))
        for _ in range(TRIES):
            try:
                self._host, found = patiently(self.call, "start", "identify", timeout_seconds=START_SECONDS)
            except RetryError as error:
                room = f"no room for a worker of {self.cores} core(s)"
                raise ClusterError(f"the Ray cluster found {room} in {START_SECONDS} s; add a node") from error
            if found != our_release:
                raise ClusterError(f"{self._host} has fewbits {found} and this process {our_release}; {_SAME_INSTALL}")
            with suppress(WorkerLost):
                self.call("start", "load", job, self.cores)
                return
        raise ClusterError(f"{TRIES} Ray workers died in turn as they loaded the plan, {DYING}")
