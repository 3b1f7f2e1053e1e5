"""What runs on a node of the cluster. It is given the plan, evaluation keys and ciphertexts, and no secret."""

import hashlib
import pickle
from copy import deepcopy
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ray

from bfv_runtime.plan.messages import EvaluationKeys, Instance
from bfv_runtime.server.executors import Answer, Worker


def release() -> str:
    """The version of fewbits, and a digest of the runtime's code: two checkouts of one version may differ too."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("[!.]*.py")):
        digest.update(path.read_bytes())
    return f"{version('fewbits')} (code {digest.hexdigest()[:8]})"


class Actor:
    """Arrays that come through Ray are read-only views of its store. Each is copied, so as to free the store."""

    def __init__(self) -> None:
        self._answers: dict[int, Answer] = {}

    def identify(self) -> tuple[str, str]:
        """This node's address and release. Every version of fewbits must answer this call alike."""
        return ray.util.get_node_ip_address(), release()

    def load(self, job: bytes, cores: int) -> None:
        """`job` is the plan and the back end, as the process that made this actor pickled them."""
        plan, backend = pickle.loads(job)
        self._worker = Worker(plan, backend, cores)

    def add_keys(self, handle: int, keys: EvaluationKeys) -> None:
        self._answers[handle] = self._worker.under(deepcopy(keys))

    def drop_keys(self, handles: list[int]) -> None:
        for handle in handles:
            self._answers.pop(handle, None)

    def answer(self, handle: int, request: Instance, residues: list[Any]) -> Instance:
        """`request` comes empty. Its residues are fetched from the store one by one."""
        return self._answers[handle](replace(request, residues=[ray.get(tile).copy() for tile in residues]))
