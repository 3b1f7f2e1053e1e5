"""Measure the planner on one thread. Each study writes results/STUDY.json.

    OMP_NUM_THREADS=1 python experiments/planner.py STUDY [PATTERN]

plans          the automatic plan of each shipped model, as predicted and as measured
methods        each paper's method on each shipped model
architectures  every architecture of the papers, with random weights
kernels        a batch convolution at three kernel widths, in coefficients and in slots
scaling        the time and the memory of compiling, for a network and for two that are 13 and 130 times its size

With a PATTERN, only the entries whose names match it are measured again.
"""

import argparse
import json
import math
import multiprocessing
import re
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from time import perf_counter
from typing import Any, get_args

import numpy as np
from architectures import CIFAR, MNIST, architecture
from latency import processor
from time_fewbits import time_plan

import fewbits as fb
from bfv_runtime.compiler.options import MethodName
from fiw.files import write_atomically
from fiw.graph import chain
from fiw.layers import Conv, Dense
from fiw.processing import InputSpec

Entry = tuple[str, Callable[[], fb.Network], int, dict[str, Any]]
"""A name, its network, the most timed runs, and the options of compile."""


def plans() -> Iterator[Entry]:
    for name in fb.pretrained_names():
        net = partial(fb.pretrained, name)
        yield f"{name} latency", net, 15, {}
        yield f"{name} throughput", net, 3 if "mnist" in name else 0, {"goal": "throughput"}


def methods() -> Iterator[Entry]:
    for name in fb.pretrained_names():
        net = partial(fb.pretrained, name)
        for method in get_args(MethodName):
            # In raster order, CIFAR-10's strides would take some 15 GB of keys.
            limit = 16e9 if method == "toeplitz" and "cifar" in name else None
            if method != "coefficient":
                yield f"{name} {method}", net, 5, {"method": method, "max_memory": limit}


def architectures() -> Iterator[Entry]:
    yield from ((f"{name} at 2 bits", partial(architecture, name), 1, {}) for name in (*MNIST, *CIFAR))
    yield "hcnn-cifar at 8 bits", partial(architecture, "hcnn-cifar", 8, 8), 1, {}
    for name in ("lola-mnist", "me-mnist", "ce-cifar"):
        yield f"{name} by halevi-shoup", partial(architecture, name), 1, {"method": "halevi-shoup"}


def kernels() -> Iterator[Entry]:
    def convolution(width: int) -> fb.Network:
        weight = np.random.default_rng(0).integers(-127, 128, (32, 32, width, width))
        return fb.Network(InputSpec((32, 16, 16), (0, 255)), chain([Conv(weight, np.zeros(32, int))]))

    for method in ("coefficient", "orion-partitioned"):
        for width in (3, 5, 7):
            options = {"method": method, "n": 8192, "q": [48, 48, 48], "moduli": [28]}
            yield f"{method} {width}x{width}", partial(convolution, width), 101, options


def scaling() -> Iterator[Entry]:
    for widen in (1, 4, 13):
        net = partial(architecture, "hcnn-mnist", widen=widen)
        yield from ((f"hcnn-mnist x{widen} {goal}", net, 0, {"goal": goal}) for goal in ("latency", "throughput"))


STUDIES = {study.__name__: study for study in (plans, methods, architectures, kernels, scaling)}
_entries: dict[str, Entry] = {}


@cache
def _proven(make: Callable[[], fb.Network]) -> tuple[fb.Network, dict[str, Any]]:
    net, start = make(), perf_counter()
    facts = {"proven_bits": net.proven_range.bits, "prove_s": round(perf_counter() - start, 2)}
    weighted = [(node.layer, net.shapes[node.name]) for node in net.nodes if isinstance(node.layer, Conv | Dense)]
    return net, facts | {"multiplications": sum(layer.weight.size * math.prod(shape[1:]) for layer, shape in weighted)}


def _measure(name: str) -> dict[str, Any]:
    _, make, repeats, options = _entries[name]
    net, proof = _proven(make)
    return proof | time_plan(net, "native", repeats, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("pattern", nargs="?", default="")
    options = parser.parse_args()
    path = Path(__file__).parent / "results" / f"{options.study}.json"
    _entries.update((entry[0], entry) for entry in STUDIES[options.study]())
    results = json.loads(path.read_text())["results"] if options.pattern and path.exists() else {}
    for name in filter(re.compile(options.pattern).search, _entries):
        _proven(_entries[name][1])  # once for each network: the process that is forked next inherits it
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            found = results[name] = pool.submit(_measure, name).result()
        lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(results[key])}" for key in _entries if key in results)
        write_atomically(path, f'{{"processor": {json.dumps(processor())}, "results": {{\n{lines}\n}}}}\n'.encode())
        measured = (
            f"{statistics.median(found['server_s']):.4g} s, {found['server_mb']} MB" if "server_s" in found else "-"
        )
        print(
            f"{name}: proved and compiled in {found['prove_s']} + {found['compile_s']} s; "
            f"predicted {found['predicted_s']:.4g} s, {found['predicted_mb']} MB; measured {measured}",
            flush=True,
        )


if __name__ == "__main__":
    main()
