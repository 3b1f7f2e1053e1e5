"""What a record says about the software and the machine."""

import platform
import re
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from time import monotonic

import psutil

PACKAGES = ("fewbits", "numpy", "seal-python", "Pyfhel", "hydra-core")
TRAINING_PACKAGES = ("torch", "brevitas")

_SHARED_FROM_CORES = 0.5


def versions(packages: Iterable[str]) -> dict[str, str]:
    """The versions of Python, and of those `packages` that are installed."""
    found = {"python": platform.python_version()}
    for name in packages:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def processor() -> str:
    """The CPU's model, as far as the system tells."""
    with suppress(OSError):
        if match := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return match[1]
    return platform.processor() or platform.machine()


class LoadWatch:
    """Tells whether other programs kept half a core busy, on average, since the watch was made."""

    def __init__(self) -> None:
        self._start, self._others = monotonic(), _seconds_of_others()

    def shared(self) -> bool | None:
        """The answer is None where the system does not tell. Worker processes that have not ended count as others."""
        others = _seconds_of_others()
        if others is None or self._others is None:
            return None
        return others - self._others > _SHARED_FROM_CORES * (monotonic() - self._start)


def _seconds_of_others() -> float | None:
    """The CPU time of the whole machine since it started, less that of this process and its ended children."""
    whole, own = psutil.cpu_times(), psutil.Process().cpu_times()
    busy = whole.user + whole.nice + whole.system  # some sandboxes report none
    return busy - own.user - own.system - own.children_user - own.children_system if busy else None
