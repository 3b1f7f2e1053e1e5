"""The results file: the latest figures of each contender, and the run that each comes from."""

import json
import os
import platform
import statistics
import subprocess
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from bench.environments import LATTIGO, PEERS
from bench.players.protocol import Figures
from bfv_runtime.backends import native_is_built
from bfv_runtime.schemes.core import instruction_set
from fewbits.sweep.machine import processor
from fewbits_base.errors import FileError
from fewbits_base.files import write_atomically

FOLDER = Path(__file__).parents[1] / "results"
_HEADER = {"format": "fewbits benchmark", "version": 1}


@dataclass
class Results:
    runs: dict[str, dict[str, Any]] = field(default_factory=dict)  # by the time at which each began
    entries: dict[str, Figures] = field(default_factory=dict)  # by contender
    consulted: set[str] = field(default_factory=set)  # the contenders that `get` has found

    @classmethod
    def load(cls, path: Path) -> "Results":
        """Empty if there is no such file yet."""
        if not path.exists():
            return cls()
        try:
            content = json.loads(path.read_bytes())
            if _HEADER.items() <= content.items():
                return cls(content["runs"], content["entries"])
        except (OSError, ValueError, AttributeError, KeyError):
            pass
        raise FileError(f"{path} does not hold results of this benchmark in version 1; name another file")

    def save(self, path: Path) -> None:
        """A line for each run and each contender, with five digits of each number."""
        used = {entry["run"] for entry in self.entries.values()}
        runs = {start: run for start, run in sorted(self.runs.items()) if start in used}
        fields = [f'"{name}": {json.dumps(value)}' for name, value in _HEADER.items()]
        for name, members in (("runs", runs), ("entries", self.entries)):
            lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(_rounded(members[key]))}" for key in sorted(members))
            fields.append(f'"{name}": {{\n{lines}\n}}')
        write_atomically(path, f"{{{', '.join(fields)}}}\n".encode())

    def begin_run(self, pattern: str) -> str:
        start = datetime.now(UTC).isoformat(timespec="seconds")
        self.runs[start] = {"pattern": pattern, "commit": _commit(), "machine": _machine(), "versions": _versions()}
        return start

    def get(self, name: str, figure: str) -> Any:
        """None if the contender has not run, has failed, or has no such figure."""
        if name in self.entries:
            self.consulted.add(name)
        return self.entries.get(name, {}).get(figure)

    def median(self, name: str, figure: str = "server_s") -> float | None:
        samples = self.get(name, figure)
        return statistics.median(samples) if samples else None

    def per_image(self, name: str) -> float | None:
        """The server's median time for each image of a contender's batch."""
        return quotient(self.median(name), self.get(name, "images"))

    def ratio(self, slower: str, faster: str, figure: str = "server_s") -> float | None:
        """The ratio of two contenders' medians."""
        return quotient(self.median(slower, figure), self.median(faster, figure))


def quotient(a: float | None, b: float | None) -> float | None:
    return None if a is None or b is None else a / b


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_rounded, value))
    return float(f"{value:.5g}") if isinstance(value, float) else value


def _commit() -> str:
    command = ["git", "describe", "--always", "--dirty= with changes"]
    try:
        return subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True).stdout.strip() or "?"
    except OSError:
        return "?"


def _machine() -> str:
    info = Path("/proc/cpuinfo").read_text()
    memory_gb = psutil.virtual_memory().total / 1e9
    kind = "a virtual machine" if "hypervisor" in info else "a machine"
    cores = f"{processor()}, with AVX-512" if "avx512f" in info else processor()
    return f"{kind} with {len(os.sched_getaffinity(0))} cores ({cores}) and {memory_gb:.0f} GB, under Linux"


def _versions() -> list[str]:
    found = [f"Python {platform.python_version()}", f"seal-python {version('seal-python')}"]
    found += [pins[0].replace("==", " ") for pins in PEERS.values()] + [LATTIGO]
    if native_is_built():
        found.append(f"the native core's `{instruction_set()}` kernels")
    return found
