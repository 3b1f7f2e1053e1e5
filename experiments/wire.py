"""Measure what hcnn-mnist-2bit sends, and what an input costs in batches from 1 to 8,192. It needs 18 GB.

    python experiments/wire.py

Figures that are compared take turns, so that a change in the machine's speed falls on both. Exits with 1 if a target
is missed. `benchmark.py --render` then writes the table and the plot.
"""

import json
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from bench import wire_figures

import fewbits as fb
from bfv_runtime import formats
from bfv_runtime.formats.specs import core_of
from fewbits.cli.output import print_table
from fewbits.sweep.machine import LoadWatch, processor
from fewbits_base.files import write_atomically

HEATS = (((1, 4, 16, 64), 15), ((128, 512, 8192), 5))
"""Batch sizes that fit the memory together, and their rounds."""

ENCRYPTIONS = 101


def sent_bytes(item: Any) -> int:
    return sum(map(len, formats.chunks(item)))


def in_turns(works: dict[Any, Callable[[], object]], rounds: int) -> dict[Any, float]:
    """The median seconds of each work, after one round that warms up."""
    times = defaultdict(list)
    for _ in range(rounds + 1):
        for name, work in works.items():
            start = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def prepared(net: fb.Network, count: int, **options: Any) -> tuple[dict[str, Any], Callable[[], object]]:
    """The sizes of a plan whose answer has been checked, and what runs its server once more."""
    print(f"preparing {options}", file=sys.stderr)
    plan = fb.compile(net, **options)
    x = np.random.default_rng(0).integers(*net.input.range, (count, *net.input.shape), endpoint=True)
    client = fb.Client(plan.client_spec)
    server, request = fb.Server(plan, client.evaluation_keys()), client.encrypt(x)
    request = replace(request, parts=list(request).copy)
    if not np.array_equal(client.decrypt(response := server.run(request)), net(x)):
        raise SystemExit("a decrypted result differs from the integer network's")
    items = {"key_bytes": client.evaluation_keys(), "request_bytes": request, "response_bytes": response}
    figures = {"inputs": count, "memory_bytes": plan.peak_bytes()} | {
        name: sent_bytes(each) for name, each in items.items()
    }
    return figures, partial(server.run, request)


def heat(net: fb.Network, plans: dict[str, tuple[int, dict[str, Any]]], rounds: int) -> dict[str, dict[str, Any]]:
    ready = {name: prepared(net, count, **options) for name, (count, options) in plans.items()}
    seconds = in_turns({name: run for name, (_, run) in ready.items()}, rounds)
    return {name: figures | {"server_s": round(seconds[name], 5)} for name, (figures, _) in ready.items()}


def main() -> int:
    net, watch = fb.pretrained(wire_figures.MODEL), LoadWatch()
    spec, x = fb.compile(net).client_spec, net.quantize(fb.sample_mnist().test.x[:1])
    clients = {"version 1": fb.Client(core_of(spec)), "seeded": fb.Client(spec)}
    encrypting = in_turns({name: partial(client.encrypt, x) for name, client in clients.items()}, ENCRYPTIONS)
    plans = heat(net, {"default": (1, {}), "link": (1, {"link_mbit": 10}), "flooded": (1, {"flooding_bits": 40})}, 9)
    batches: dict[str, dict[str, Any]] = {}
    for sizes, rounds in HEATS:
        batches |= heat(net, {str(size): (size, {"batch_size": size}) for size in sizes}, rounds)
    machine = {"processor": processor(), "shared": watch.shared()}
    record = {"machine": machine, "encrypt_s": encrypting, "plans": plans, "batches": batches}
    write_atomically(wire_figures.RECORD, json.dumps(record, indent=1).encode() + b"\n")
    print_table(rows := wire_figures.targets(record), left_columns=2)
    return 0 if all(row[-1] == "yes" for row in rows[1:]) else 1


if __name__ == "__main__":
    sys.exit(main())
