"""The queue of requests, and the threads that take them from it."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect

from bfv_runtime.errors import MessageError
from bfv_runtime.protocol.routes import Code
from bfv_runtime.service.access import Owner
from bfv_runtime.service.limits import Quota
from bfv_runtime.service.refusals import HttpRefusal, failure

Result = TypeVar("Result")


class WorkQueue:
    """A queue whose places bound the memory, as a request holds one from its first byte to its response's last."""

    def __init__(self, quota: Quota, threads: int) -> None:
        self.quota, self._pool = quota, ThreadPoolExecutor(threads, "fewbits-service")
        self._places: Counter[Owner] = Counter()

    def __len__(self) -> int:
        return self._places.total()

    @contextmanager
    def place(self, owner: Owner) -> Iterator[None]:
        if len(self) >= self.quota.total:
            raise HttpRefusal(Code.QUEUE_FULL, f"the queue has its {len(self)} request(s); try again later")
        if (held := self._places[owner]) >= self.quota.per_token:
            raise HttpRefusal(Code.QUEUE_FULL, f"your token has its {held} request(s) queued; wait for one to end")
        self._places[owner] += 1
        try:
            yield
        finally:
            self._places[owner] -= 1

    async def run(self, job: Callable[[], Result]) -> Result:
        """The result of `job`, once a thread has had time for it."""
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, job)
        except MessageError as error:
            raise HttpRefusal(Code.BAD_REQUEST, str(error)) from None
        except (ClientDisconnect, HttpRefusal):
            raise
        except Exception as error:
            raise failure("could not do the work", error) from None

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def in_background(work: Coroutine[Any, Any, Result]) -> "asyncio.Task[Result | HttpRefusal]":
    """A task that outlives the connection that asked for it. A refusal is its result, for whoever asks later."""

    async def guarded() -> Result | HttpRefusal:
        try:
            return await work
        except HttpRefusal as refusal:
            return refusal.copy()

    return asyncio.create_task(guarded())


def outcome(task: "asyncio.Task[Result | HttpRefusal]") -> Result:
    """The result of such a task that has ended, or else its refusal is raised."""
    if isinstance(found := task.result(), HttpRefusal):
        raise found.copy()
    return found
