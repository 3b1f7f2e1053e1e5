"""How a player answers the referee. It runs in the peers' environments too, so it uses the standard library alone.

A player's settings are its one argument, in JSON. It reads a command from each line of its input, calls its method of
that name, and writes what that returns as a line of JSON. The referee sends `set_up`, any number of `round`, `finish`.
"""

import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter, process_time
from typing import Any

Figures = dict[str, Any]


def play(player_type: Callable[..., Any]) -> None:
    """Answer commands until the input ends. Whatever a library prints goes to the error stream."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    player = player_type(**json.loads(sys.argv[1]))
    for line in sys.stdin:
        print(json.dumps(getattr(player, line.strip())()), file=answers, flush=True)


@contextmanager
def timing(figures: Figures, name: str) -> Iterator[None]:
    """Add the block's seconds to `figures[name]`."""
    start = perf_counter()
    yield
    figures[name] = figures.get(name, 0) + perf_counter() - start


@contextmanager
def timing_server(figures: Figures) -> Iterator[None]:
    """The server's seconds, and the CPU time of all threads over them, which shows how many cores it had."""
    start = process_time()
    with timing(figures, "server_s"):
        yield
    figures["cpu_per_wall"] = (process_time() - start) / figures["server_s"]


def memory_bytes(field: str = "VmHWM") -> int:
    """The most resident memory that this process has had, or another figure of Linux's for it."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def relative_error(found: Any, expected: Any) -> float:
    """The largest error of an array of scores, over the largest score."""
    return float(abs(found - expected).max() / abs(expected).max())


def precision(errors: Any) -> Figures:
    """In bits, by the root mean square of an array of errors, and by the worst."""
    return {"bits": -math.log2((errors**2).mean()) / 2, "worst_bits": -math.log2(abs(errors).max())}
