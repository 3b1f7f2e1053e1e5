"""What runs on a node of the cluster. It is given the plan, evaluation keys and ciphertexts, and no secret."""

import hashlib
import pickle
import threading
from copy import deepcopy
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import ray

from bfv_runtime.cluster.errors import WorkerLost
from bfv_runtime.plan.keys import Keys, KeyStream
from bfv_runtime.plan.messages import EvaluationKeys, Instance, Origin, PublicKey
from bfv_runtime.schemes.ckks import CkksParams, KeyName
from bfv_runtime.server.workers import Answer, Worker


class StoredStream(NamedTuple):
    """A KeyStream whose keys lie in Ray's store one by one, so that no process holds them all as it sends them."""

    origin: Origin
    names: tuple[KeyName, ...]
    references: list[Any]
    params: CkksParams
    public: PublicKey | None


def release() -> str:
    """The version of fewbits, and a digest of the runtime's code: two checkouts of one version may differ too."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("[!.]*.py")):
        digest.update(path.read_bytes())
    return f"{version('fewbits')} (code {digest.hexdigest()[:8]})"


class Actor:
    """A worker's process. It copies the arrays that it gets, which are views of Ray's store, so as to free that."""

    def __init__(self) -> None:
        self._worker: Worker | None = None
        self._answers: dict[str, Answer] = {}  # by the name of their keys in Ray's store
        self._adding_keys = threading.Lock()

    def identify(self) -> tuple[str, str]:
        """This node's address and release. Every version of fewbits must answer this call alike."""
        return ray.util.get_node_ip_address(), release()

    def load(self, job: bytes, cores: int) -> None:
        """`job` is the plan and the back end, as the process that made this actor pickled them."""
        plan, backend = pickle.loads(job)
        self._worker = self._worker or Worker(plan, backend, cores)

    def drop_keys(self, unused: set[str]) -> set[str]:
        """Let go of some key sets, and name those that are left."""
        self._loaded()
        for name in unused:
            self._answers.pop(name, None)
        return set(self._answers)

    def answer(self, request: Instance, stored: list[Any]) -> Instance:
        """`request` comes empty. `stored` refers to its keys, which are fetched only once, and then to its parts."""
        keys, *parts = stored
        if (answer := self._answers.get(keys.hex())) is None:
            with self._adding_keys:
                answer = self._answers.get(keys.hex()) or self._loaded().under(_own(ray.get(keys)))
                self._answers[keys.hex()] = answer
        return answer(replace(request, residues=[ray.get(part).copy() for part in parts]))

    def _loaded(self) -> Worker:
        if self._worker is None:
            raise WorkerLost("it has just been restarted")
        return self._worker


def _own(keys: EvaluationKeys | StoredStream) -> Keys:
    """Keys that no back end holds a view of. The core copies those of a stream as it loads them."""
    if isinstance(keys, StoredStream):
        return KeyStream(keys.origin, keys.names, lambda: map(ray.get, keys.references), keys.params, keys.public)
    return deepcopy(keys)
