"""A back end that reports what the workers of a cluster do, and takes orders. Both go through files in one folder."""

import os
import time
import weakref
from pathlib import Path
from typing import NamedTuple

from bfv_runtime.backends.native import NativeBackend

FOLDER_VARIABLE = "FEWBITS_WATCHED_FOLDER"


class Event(NamedTuple):
    kind: str  # plan, keys, dropped or instance
    pid: int
    node: str


def order(name):
    """While the file exists, workers "hold", "fail" or "die" amid an instance, or "die-early" as they start."""
    return Path(os.environ[FOLDER_VARIABLE], name)


def events(kind):
    lines = order("events").read_text().splitlines() if order("events").exists() else []
    return [Event(found, int(pid), node) for found, pid, node in map(str.split, lines) if found == kind]


def _report(kind):
    import ray

    with order("events").open("a") as log:
        log.write(f"{kind} {os.getpid()} {ray.get_runtime_context().get_node_id()}\n")


class WatchedBackend(NativeBackend):
    def __init__(self, params, keys, threads=1):
        super().__init__(params, keys, threads)
        _report("plan")
        if order("die-early").exists():
            os._exit(1)

    def with_keys(self, keys):
        _report("keys")
        other = super().with_keys(keys)
        weakref.finalize(other, _report, "dropped")
        return other

    def evaluator(self, t):
        return _Watched(self, super().evaluator(t))


class _Watched:
    def __init__(self, backend, evaluator):
        self._backend, self._evaluator = backend, evaluator  # the back end lives for as long as its evaluators do

    def __getattr__(self, name):
        return getattr(self._evaluator, name)

    def store(self, x):
        """The last act of an instance with one ciphertext of logits."""
        _report("instance")
        if order("fail").exists():
            raise MemoryError("full")
        if order("die").exists():
            os._exit(1)
        while order("hold").exists():
            time.sleep(0.05)
        return self._evaluator.store(x)
