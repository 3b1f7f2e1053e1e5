"""The memory and the cores that this process may use: the machine's, within what ulimit and cgroups allow."""

import math
import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from rich.filesize import decimal

from fewbits_base.errors import CapacityError

_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_bytes() -> int:
    """The most memory that this process can take."""
    return min(_memory_limits())[0]


def usable_cores() -> int:
    """How many cores this process can keep busy, given its CPU affinity and the quotas of its cgroups."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_cgroup_settings("cpu.max"), *_cgroup_settings("cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def check_memory(needed_bytes: int, what: str, remedy: str, processes: int = 1) -> None:
    """Refuse work that cannot fit, before it starts. Each of `processes` takes an equal share of `needed_bytes`."""
    usable, limit = min(_memory_limits(processes))
    if needed_bytes > usable:
        raise CapacityError(f"{what} needs {decimal(needed_bytes)} and {limit} {decimal(usable)}; {remedy}")


@contextmanager
def memory_guard(what: str, remedy: str) -> Iterator[None]:
    """Turn a MemoryError in a block, or in a function that this decorates, into a CapacityError."""
    try:
        yield
    except MemoryError as error:
        raise CapacityError(f"{what} ran out of memory; {remedy}") from error


def _memory_limits(processes: int = 1) -> Iterator[tuple[int, str]]:
    """Each limit in bytes, with the words that name it. Processes share a cgroup, but each has its own ulimit."""
    yield psutil.virtual_memory().total, "the machine has"
    for (limit,) in (*_cgroup_settings("memory.max"), *_cgroup_settings("memory.limit_in_bytes")):
        yield limit, "this process's cgroup (its container or job) allows"
    held = psutil.Process().memory_info()
    ulimits = ("-v", resource.RLIMIT_AS, held.vms), ("-d", resource.RLIMIT_DATA, getattr(held, "data", 0))
    for flag, kind, used in ulimits:
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield max(0, limit - used) * processes, f"ulimit {flag} leaves"


def _cgroup_settings(*files: str) -> Iterator[list[int]]:
    """The numbers in `files`, for each cgroup that sets them, from this process's own up to the root."""
    for line in _OWN_CGROUPS.read_bytes().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, path = os.fsdecode(line).split(":", 2)  # version 2 names no controllers
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = _CGROUP_ROOT / controllers / group
            with suppress(OSError, ValueError):  # a container hides some groups, and "max" is no limit
                yield [int(word) for file in files for word in (folder / file).read_text().split()]
