"""Time MNIST through HTTP on loopback against one process, then load a service with many clients.

    python experiments/service.py

The two ways take turns, so that a change in the machine's speed falls on both. Exits with 1 if a target is missed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from prometheus_client.parser import text_string_to_metric_families

import fewbits as fb
from bfv_runtime.formats import load_plan
from bfv_runtime.plan.messages import Request, Response
from bfv_runtime.remote.client import Remote, connect
from fewbits.cli.output import print_table
from fewbits.sweep.machine import LoadWatch, processor
from fewbits.text import duration, size
from fewbits_base.files import write_atomically
from fewbits_base.resources import usable_cores

MODELS = ("hcnn-mnist-2bit", "lola-mnist-2bit")
MAX_OVERHEAD = 0.15
MAX_GROWTH = 0.05
"""Of the server's resident memory, from the highest in the first half of the load to the highest in the second."""
STAGES, WARM_UPS = 10, 3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=60, help="timed pairs, after three that warm up")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--requests", type=int, default=1000, help="of all clients together, each of one image")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "results" / "service.json")
    options = parser.parse_args()

    images, latency, watch = fb.sample_mnist().test.x, {}, LoadWatch()
    with tempfile.TemporaryDirectory() as folder:
        for model in MODELS:
            print(f"timing {model}", file=sys.stderr)
            net, plan_file = fb.pretrained(model), Path(folder, model)
            fb.compile(net).save(plan_file)
            x = net.quantize(np.resize(images, (WARM_UPS + options.repeats, *images.shape[1:])))
            latency[model] = time_both_ways(plan_file, x, net(x).tolist())
        print(f"sending {options.requests:,} requests to {model}", file=sys.stderr)
        x = net.quantize(np.resize(images, (options.requests, *images.shape[1:])))
        with served(plan_file, "--workers", 2) as (url, _):
            load = {"model": model, **run_load(url, x, net(x).tolist(), options.clients)}
    machine = {"processor": processor(), "cores": usable_cores(), "shared": watch.shared()}
    record = {"machine": machine, "latency": latency, "load": load}
    write_atomically(options.output, json.dumps(record, indent=1).encode() + b"\n")
    return 0 if report(latency, load) else 1


@contextmanager
def served(*words: object, **options: Any) -> Iterator[tuple[str, "subprocess.Popen[str]"]]:
    """The URL and the process of `fewbits serve`, on a free port unless the words name one. `options` are Popen's."""
    command = [sys.executable, "-m", "fewbits", "serve", "--port", "0", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            url = next((line.split()[-1] for line in process.stdout or () if line.startswith("Listening on")), None)
            if url is None:
                raise RuntimeError("the service did not start")
            yield url, process
        finally:
            process.terminate()


def metrics_of(url: str) -> dict[str, float]:
    """Each sample, under its name and the values of its labels."""
    connection = HTTPConnection(url.removeprefix("http://"))
    connection.request("GET", "/metrics")
    families = text_string_to_metric_families(connection.getresponse().read().decode())
    connection.close()
    return {" ".join([each.name, *each.labels.values()]): each.value for family in families for each in family.samples}


def time_both_ways(plan_file: Path, x: NDArray[np.int64], expected: list[list[int]]) -> dict[str, Any]:
    """Medians in seconds: `whole` from encrypting to decrypting, and `server` only what lies between the two."""
    times: dict[str, list[tuple[float, float]]] = {"local": [], "http": []}
    with served(plan_file) as (url, _), connect(url) as remote:
        client = remote.client
        ways = {"local": fb.Server(load_plan(plan_file), client.evaluation_keys()).run, "http": remote.run}
        for turn in range(len(x)):
            for way in sorted(ways, reverse=bool(turn % 2)):
                times[way].append(time_once(client, ways[way], x[turn][None], [expected[turn]]))
    medians = {
        f"{span}_{way}_s": statistics.median(each[index] for each in found[WARM_UPS:])
        for index, span in enumerate(("whole", "server"))
        for way, found in times.items()
    }
    return {"repeats": len(x) - WARM_UPS, "request_bytes": client.spec.request_bytes, **medians}


def time_once(
    client: fb.Client, run: Callable[[Request], Response], x: NDArray[np.int64], expected: list[list[int]]
) -> tuple[float, float]:
    start = time.perf_counter()
    request = client.encrypt(x)
    sent = time.perf_counter()
    response = run(request)
    answered = time.perf_counter()
    logits = client.decrypt(response)
    end = time.perf_counter()
    if logits.tolist() != expected:
        raise SystemExit("a decrypted result differs from the integer network's")
    return end - start, answered - sent


def run_load(url: str, x: NDArray[np.int64], expected: list[list[int]], clients: int) -> dict[str, Any]:
    """A request for each input, from clients that have a key and a thread each. Memory is read after each stage."""

    def count_exact(remote: Remote, indices: NDArray[np.int64]) -> int:
        return sum(remote.logits(x[index][None]).tolist() == [expected[index]] for index in indices)

    with ExitStack() as stack, ThreadPoolExecutor(clients) as pool:
        remotes = [stack.enter_context(connect(url)) for _ in range(clients)]
        for remote in remotes:
            remote.logits(x[:1])  # makes and uploads the keys
        exact, resident_bytes, start = 0, [], time.perf_counter()
        for stage in np.array_split(np.arange(len(x)), STAGES):
            exact += sum(pool.map(count_exact, remotes, [stage[stage % clients == each] for each in range(clients)]))
            resident_bytes.append(int(metrics_of(url)["process_resident_memory_bytes"]))
        seconds, key_sets = time.perf_counter() - start, int(metrics_of(url)["fewbits_key_sets"])
    figures = {"clients": clients, "key_sets": key_sets, "requests": len(x), "exact": exact, "seconds": seconds}
    return {**figures, "resident_bytes": resident_bytes}


def halves(load: dict[str, Any]) -> tuple[int, int]:
    """The highest resident memory in the first half of the load, and in the second."""
    return max(load["resident_bytes"][: STAGES // 2]), max(load["resident_bytes"][STAGES // 2 :])


def report(latency: dict[str, dict[str, Any]], load: dict[str, Any]) -> bool:
    """Print the figures. Returns whether the targets hold."""
    rows = [["model", "span", "one process", "HTTP", "added"]]
    for model, found in latency.items():
        for span, label in (("whole", "encrypt to decrypt"), ("server", "the server alone")):
            local, http = found[f"{span}_local_s"], found[f"{span}_http_s"]
            rows.append([model, label, duration(local), duration(http), f"{http / local - 1:.0%}"])
    print_table(rows, left_columns=2)
    first, second = halves(load)
    print(
        f"\n{load['exact']:,} of {load['requests']:,} requests from {load['clients']} clients were exact, in "
        f"{duration(load['seconds'])}. Memory: {size(first)} in the first half, and {size(second)} in the second."
    )
    met = all(found["whole_http_s"] < (1 + MAX_OVERHEAD) * found["whole_local_s"] for found in latency.values())
    met &= load["exact"] == load["requests"] and second < (1 + MAX_GROWTH) * first
    print(f"Under {MAX_OVERHEAD:.0%} added, all exact, and flat memory: {'met' if met else 'MISSED'}")
    return met


if __name__ == "__main__":
    raise SystemExit(main())
