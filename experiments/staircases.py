"""Check a network with staircases under encryption, on four extreme inputs and some test images. It can be resumed.

python experiments/staircases.py DATA_ROOT MODEL
python experiments/staircases.py DATA_ROOT TFC_2W2A.onnx --dataset mnist --std 255
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import numpy as np
from bench.results import FOLDER

import fewbits as fb
from fewbits.cli import planning, serving, sources
from fewbits.evaluation import EngineFactory, evaluate
from fewbits.loading import load_model
from fiw.search import widest_input

RESULTS = FOLDER / "staircases"
TEST_IMAGES = 30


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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds the data set; if it does not, that is downloaded")
    parser.add_argument(
        "model", nargs="?", default="resnet20-cifar-4bit", help="a shipped model, or a network or ONNX file"
    )
    parser.add_argument("--dataset", default="cifar10", help="for a model that does not name its own")
    parser.add_argument("--images", type=int, default=TEST_IMAGES, help="how many test images to run")
    sources.add_onnx_arguments(parser)
    serving.add_server_arguments(parser)
    planning.add_arguments(parser, default_goal="latency")
    return exact(parser.parse_args())


if __name__ == "__main__":
    sys.exit(main())
