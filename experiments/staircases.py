"""Measure networks with staircases under encryption.

python experiments/staircases.py speed DATA_ROOT             one image each, beside Lattigo; needs Go and 20 GB
python experiments/staircases.py speed DATA_ROOT --beside resnet20-silu.npz       with that approximate model too
python experiments/staircases.py exact DATA_ROOT MODEL       four extreme inputs and 30 test images; it can be resumed
python experiments/staircases.py exact DATA_ROOT TFC_2W2A.onnx --dataset mnist --std 255      the same for any model
"""

import argparse
import json
import math
import os
import subprocess
import sys
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import fewbits as fb
from fewbits.cli import planning, serving, sources
from fewbits.evaluation import EngineFactory, evaluate
from fewbits.loading import load_model
from fewbits.sweep.machine import processor
from fewbits_base.files import write_atomically
from fiw.search import widest_input

HERE = Path(__file__).parent
RESULTS = HERE / "results" / "staircases"
MODELS = ("resnet20-cifar-4bit", "fast-cifar-4bit")
TEST_IMAGES = 30
MOST_BOOTSTRAPS, MOST_BYTES, MOST_KEY_BYTES = 4.5, 10e9, 3.3e9  # for the first of MODELS
MOST_MISPREDICTED = 0.3
APPROXIMATE_BOOTSTRAPS = {"resnet20-silu": 2.2, "resnet20-cifar-aespa": 1.5}


def exact(options: argparse.Namespace) -> int:
    net = load_model(options.model, sources.importing(options))
    images = fb.load_data(net.notes.get("dataset", options.dataset), root=options.root).test.x[: options.images]
    black, noise = np.zeros_like(images[0]), np.random.default_rng(0).choice([0, 255], images[0].shape)
    x = np.concatenate([widest_input(net), net.quantize(np.stack([black, black + 255, noise, *images]))])
    engine = EngineFactory(options.backend, options.workers, options.ray)
    record = RESULTS / f"{Path(options.model).stem}.json"
    done = evaluate(net, x, None, partial(planning.plan_for, net, options), engine, record)
    print(f"{done.record.exact} inputs are exact, with at least {done.record.least_budget_bits} bits of noise budget")
    return 0


def one_image(name: str, root: Path, folder: str) -> dict[str, Any]:
    """The figures of `fewbits eval`. Its memory is that of one process, with the compiler and the client in it."""
    path = Path(folder, f"{name}.json")
    command = ["eval", name, "-n", "1", "--data-root", str(root), "--record", str(path)]
    subprocess.run([sys.executable, "-m", "fewbits", *command], check=True)
    record, plan = json.loads(path.read_text()), fb.compile(fb.pretrained(name))
    fb.calibrate()
    return {
        "plan": plan.client_spec.plan_id,
        "table_calls": plan.table_calls,
        "seconds": record["seconds"]["server"],
        "predicted_seconds": round(plan.predicted_seconds, 1),
        "peak_bytes": record["peak_bytes"],
        "predicted_peak_bytes": plan.peak_bytes(),
        "key_bytes": plan.client_spec.key_bytes,
        "request_bytes": plan.client_spec.request_bytes,
        "response_bytes": plan.client_spec.response_bytes,
    }


def speed(options: argparse.Namespace) -> int:
    with TemporaryDirectory() as folder:
        subprocess.run(["go", "build", "-o", f"{folder}/peer", "."], cwd=HERE / "bench/players/lattigo", check=True)
        limits = {"GOMAXPROCS": "1", "GOMEMLIMIT": "18GiB"}
        lattigo = json.loads(subprocess.check_output([f"{folder}/peer"], env=os.environ | limits))
        models = {name: one_image(name, options.root, folder) for name in MODELS}
        timing = [sys.executable, str(HERE / "approximate.py"), "--one-image", str(options.root)]
        others = {Path(name).stem: json.loads(subprocess.check_output([*timing, name])) for name in options.beside}
    for figures in (models | others).values():
        figures["bootstraps"] = round(figures["seconds"] / min(lattigo["seconds"]), 2)
    results = {"date": f"{datetime.now(UTC):%F}", "processor": processor(), "lattigo": lattigo, **models, **others}
    write_atomically(RESULTS / "speed.json", json.dumps(results, indent=1).encode() + b"\n")
    print(json.dumps(results, indent=1))
    first = models[MODELS[0]]
    within = [
        first["bootstraps"] <= MOST_BOOTSTRAPS,
        first["peak_bytes"] < MOST_BYTES,
        first["key_bytes"] < MOST_KEY_BYTES,
        *(each["bootstraps"] <= APPROXIMATE_BOOTSTRAPS.get(name, math.inf) for name, each in others.items()),
        *(each["peak_bytes"] < MOST_BYTES for each in others.values()),
    ]
    ratios = [each[f"predicted_{name}"] / each[name] for each in models.values() for name in ("seconds", "peak_bytes")]
    return 0 if all(within) and all(abs(ratio - 1) <= MOST_MISPREDICTED for ratio in ratios) else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["speed", "exact"])
    parser.add_argument("root", type=Path, help="holds the data set; if it does not, that is downloaded")
    parser.add_argument("model", nargs="?", default=MODELS[0], help="a shipped model, or a network or ONNX file")
    parser.add_argument("--dataset", default="cifar10", help="for a model that does not name its own")
    parser.add_argument("--images", type=int, default=TEST_IMAGES, help="how many test images to run")
    about = "an approximate model to time as well, as approximate.py takes it; may repeat"
    parser.add_argument("--beside", action="append", default=fb.pretrained_names(exact=False), help=about)
    sources.add_onnx_arguments(parser)
    serving.add_server_arguments(parser)
    planning.add_arguments(parser, default_goal="latency")
    options = parser.parse_args()
    return speed(options) if options.what == "speed" else exact(options)


if __name__ == "__main__":
    sys.exit(main())
