"""One worker of the cluster, as the process that owns it sees it."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any
from weakref import WeakKeyDictionary

import ray
from ray.exceptions import GetTimeoutError, RayActorError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bfv_runtime.cluster.actor import Actor
from bfv_runtime.cluster.errors import ClusterError, one_line
from bfv_runtime.cluster.placement import Room
from bfv_runtime.plan.messages import EvaluationKeys, Instance
from fewbits_base.errors import FewbitsError

START_SECONDS = 60
"""How long the cluster may take to find room for a worker and start its process."""

_ACTOR: Any = ray.remote(Actor)
_SAME_INSTALL = "install the same fewbits, with the same extras, on every node"


class WorkerLost(Exception):
    """A worker died, or its node did. Another worker can do its work."""


def check_connected() -> None:
    """Ray meets a call from a process that is not connected by starting a cluster of its own."""
    if not ray.is_initialized():
        raise ClusterError("this process has left the Ray cluster; make a new server")


class RemoteWorker:
    """Asks for `room`, or for as much on any other node if that one is gone."""

    def __init__(self, room: Room) -> None:
        check_connected()
        self.cores, self._host = room.cores, "a node"
        self._actor = _ACTOR.options(
            num_cpus=room.cores,
            memory=room.memory_bytes,
            max_concurrency=room.cores + 1,  # one more, so that `sweep` is answered during work
            scheduling_strategy=NodeAffinitySchedulingStrategy(room.node_id, soft=True),
        ).remote()
        self._lock, self._handles = threading.Lock(), itertools.count()
        self._sent: WeakKeyDictionary[EvaluationKeys, tuple[int, Any]] = WeakKeyDictionary()  # handle and receipt
        self._held: set[int] = set()

    def load(self, job: Any, release: str) -> None:
        """Wait until the worker has encoded the weights of `job`. It must run `release` of fewbits."""
        with self._calling("start", _SAME_INSTALL):
            self._host, found = ray.get(self._actor.identify.remote(), timeout=START_SECONDS)
            if found != release:
                raise ClusterError(f"{self._host} has fewbits {found} and this process has {release}; {_SAME_INSTALL}")
            ray.get(self._actor.load.remote(job, self.cores))

    def answer(self, keys: EvaluationKeys, request: Instance, tiles: list[Any]) -> Instance:
        """The response to an empty `request` whose `tiles` are in Ray's store. The keys go with their first use."""
        with self._calling("run the plan"):
            with self._lock:
                if keys not in self._sent:
                    handle = next(self._handles)
                    self._sent[keys] = handle, self._actor.add_keys.remote(handle, keys)
                    self._held.add(handle)
                handle, receipt = self._sent[keys]
            ray.get(receipt)
            response: Instance = ray.get(self._actor.answer.remote(handle, request, tiles))
        return deepcopy(response)  # out of Ray's store

    def sweep(self) -> None:
        """Drop the keys that nothing here refers to any more. The reply also shows that the worker lives."""
        with self._lock:
            unused = self._held - {handle for handle, _ in self._sent.values()}
            self._held -= unused
        with self._calling("drop keys"):
            ray.get(self._actor.drop_keys.remote(list(unused)))

    def stop(self) -> None:
        if ray.is_initialized():
            ray.kill(self._actor)

    @contextmanager
    def _calling(self, purpose: str, remedy: str = "see Ray's logs on that node") -> Iterator[None]:
        """Tell a failure that would recur from the loss of this worker."""
        check_connected()
        try:
            yield
        except GetTimeoutError as error:
            raise ClusterError(
                f"the Ray cluster found no room for a worker of {self.cores} core(s) in {START_SECONDS} s; add a node"
            ) from error
        except RayError as error:
            failed = f"a Ray worker on {self._host} could not {purpose}"
            if isinstance(error, RayTaskError) and isinstance(error.cause, FewbitsError):
                raise ClusterError(f"{failed}: {error.cause}") from error
            if isinstance(error, RayTaskError) or (isinstance(error, RayActorError) and error.actor_init_failed):
                raise ClusterError(f"{failed} ({one_line(error)}); {remedy}") from error
            raise WorkerLost from error
