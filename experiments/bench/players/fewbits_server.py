"""A server and nothing else: the plan, the keys and the requests come from files.

Like its client, it imports only what the last release has too, since it also runs on that.
"""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import Any

from bench.players.protocol import Figures, memory_bytes, play, timing, timing_server
from bfv_runtime import formats
from bfv_runtime.backends.base import Evaluator
from bfv_runtime.server import Server

OPERATIONS = [name for name in vars(Evaluator) if not name.startswith("_")]


class OnlyServer:
    def __init__(self, folder: str, backend: str, workers: int) -> None:
        self.folder, self.backend, self.workers = Path(folder), backend, workers

    def set_up(self) -> Figures:
        figures: Figures = {"idle_bytes": memory_bytes("VmRSS")}
        with timing(figures, "load_s"):
            plan = formats.load_plan(self.folder / "plan")
            keys = formats.load_keys(self.folder / "keys", plan.client_spec)
            self.server = Server(plan, keys, self.backend, self.workers)
        (self.folder / "keys").unlink()
        if self.server.backend != self.backend:
            raise SystemExit(f"the {self.backend} back end is not installed")
        self.stages: Mapping[str, float] = {}
        if getattr(plan, "table_calls", 0):
            from bench.players.stages import timed_stages

            self.stages = timed_stages(plan)  # type: ignore[arg-type]
        return figures

    def round(self) -> Figures:
        figures: Figures = {}
        with timing(figures, "unpack_s"):
            request = self._request()
        with timing_server(figures):
            response = self.server.run(request)
        with (self.folder / "response").open("wb") as stream:
            stream.writelines(formats.chunks(response))
        return figures

    def finish(self) -> Figures:
        return {"server_bytes": memory_bytes(), **({"stage_s": self.stages} if self.stages else {})}

    def profile(self) -> Figures:
        """The seconds of one run, and of them those in each operation of the native evaluator."""
        from unittest.mock import patch

        from bfv_runtime.backends.native import NativeEvaluator

        figures: Figures = {}
        request, busy = self._request(), Lock()
        with ExitStack() as patches:
            for name in OPERATIONS:
                timed = _timed(getattr(NativeEvaluator, name), figures, name, busy)
                patches.enter_context(patch.object(NativeEvaluator, name, timed))
            with timing(figures, "all"):
                self.server.run(request)
        return figures

    def _request(self) -> Any:
        """Whole and in memory, so that running it waits for nothing. It lets go of each part, as a stream does."""
        request = formats.load_request(self.folder / "request", self.server.plan.client_spec)
        parts = deque(request)
        return replace(request, parts=lambda: (parts.popleft() for _ in range(len(parts))))


def _timed(method: Callable[..., Any], figures: Figures, name: str, busy: Lock) -> Callable[..., Any]:
    """An operation that another one calls counts for the caller."""

    def wrapper(*arguments: Any, **named: Any) -> Any:
        if busy.locked():
            return method(*arguments, **named)
        with busy, timing(figures, name):
            return method(*arguments, **named)

    return wrapper


if __name__ == "__main__":
    play(OnlyServer)
