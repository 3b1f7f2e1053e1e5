"""Runs that outlive their connections, and their results. Only the event loop's thread touches them."""

import asyncio
import time
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from bfv_runtime.plan.messages import Response
from bfv_runtime.protocol.routes import Code, JobState
from bfv_runtime.service.access import KeySetName
from bfv_runtime.service.limits import Quota, ServiceLimits
from bfv_runtime.service.refusals import HttpRefusal
from bfv_runtime.service.runs import Run
from bfv_runtime.service.work import in_background, outcome

JobName = tuple[KeySetName, str]


@dataclass(eq=False)
class Job:
    run: Run
    task: "asyncio.Task[Response | HttpRefusal]"
    ended_at: float | None = None
    has_told_failure: bool = False

    def state(self) -> JobState:
        """How far it has come. The refusal of one that failed is raised."""
        if self.task.done():
            self.result()
            return JobState("done", 1)
        return JobState("running" if self.run.has_begun else "queued", self.run.progress)

    def result(self) -> Response:
        if not self.task.done():
            raise HttpRefusal(Code.NOT_DONE, "the job has not ended; ask for its state until it has")
        self.has_told_failure |= isinstance(self.task.result(), HttpRefusal)
        return outcome(self.task)


class Jobs:
    """A job is found only with the token and the handle that began it."""

    def __init__(self, quota: Quota, limits: ServiceLimits) -> None:
        self.quota, self._limits = quota, limits
        self._jobs: dict[JobName, Job] = {}
        self._arriving = 0

    def __len__(self) -> int:
        return len(self._jobs)

    def __contains__(self, name: JobName) -> bool:
        return name in self._jobs

    def __getitem__(self, name: JobName) -> Job:
        if name not in self._jobs:
            raise HttpRefusal(Code.UNKNOWN_JOB, "you have no such job here, or its result has expired; send it again")
        return self._jobs[name]

    def make_room(self, name: JobName) -> None:
        """Only a job that has failed, and said so, gives way."""
        owned = [other for other in self._jobs if other[0].owner == name[0].owner]
        if (is_own := len(owned) >= self.quota.per_token) or len(self) >= self.quota.total:
            if not (spent := [other for other in (owned if is_own else self._jobs) if self[other].has_told_failure]):
                full = f"your token has its {len(owned)}" if is_own else f"the service holds its {len(self)}"
                raise HttpRefusal(
                    Code.JOBS_FULL, f"{full} job(s); DELETE those whose results you have, or try again later"
                )
            self.drop(spent[0])

    @contextmanager
    def arriving(self) -> Iterator[None]:
        """While the request of a job is on its way."""
        self._arriving += 1
        try:
            yield
        finally:
            self._arriving -= 1

    def begin(self, name: JobName, run: Run, work: Coroutine[Any, Any, Response]) -> None:
        job = self._jobs[name] = Job(run, in_background(work))
        job.task.add_done_callback(lambda _: setattr(job, "ended_at", time.monotonic()))

    def drop(self, name: JobName) -> None:
        """Forget a job. One that runs stops at its next instance or layer."""
        self[name].run.cancel()
        del self._jobs[name]

    def drop_all(self) -> None:
        for name in list(self._jobs):
            self.drop(name)

    def expire(self) -> None:
        for name in [name for name, job in self._jobs.items() if _age(job) >= self._limits.keep_results_seconds]:
            self.drop(name)

    def are_awaited(self) -> bool:
        """Whether one arrives, runs, or has just ended and is not deleted. A service that stops waits for those."""
        recent = (job for job in self._jobs.values() if _age(job) < self._limits.stall_seconds)
        return self._arriving > 0 or any(not job.has_told_failure for job in recent)


def _age(job: Job) -> float:
    return -1 if job.ended_at is None else time.monotonic() - job.ended_at
