"""Train a 2-bit MNIST network, prove its width, and classify encrypted digits with it.

It uses the packaged sample of MNIST, downloads nothing and leaves no files.

example: fewbits demo
"""

import argparse
import os
import shutil
import tempfile
import time

from bfv_runtime.compiler.compile import compile
from fewbits.cli.evaluate import run_encrypted
from fewbits.cli.output import print_facts, print_widths, width_summary
from fewbits.cli.sources import Inputs, positive
from fewbits.evaluation import EngineFactory
from fewbits.shipped import CONFIGS, SAMPLE_ROOT, pretrained, sample_mnist
from fewbits.text import duration
from fewbits_base.extras import has_extra, how_to_install
from fewbits_base.progress import progress_bar
from fewbits_base.signals import cleaning_up
from fiw.analysis import analyze
from fiw.network import Network
from qat.metrics import headline, measure_network

_PRETRAINED = "hcnn-mnist-2bit"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", "--count", type=positive, default=10, metavar="N", help="digits to encrypt (default: 10)")
    parser.add_argument("--pretrained", action="store_true", help=f"take {_PRETRAINED} and skip the training")


def run(options: argparse.Namespace) -> int:
    if options.pretrained or not has_extra("train"):
        advice = "" if options.pretrained else f" To train one here, {how_to_install('train')}."
        print(f"Taking the pretrained {_PRETRAINED}.{advice}\n", flush=True)
        net, model = pretrained(_PRETRAINED), f"{_PRETRAINED}, trained on all of MNIST"
    else:
        print("Training a 2-bit hcnn-mnist on a sample of MNIST (LeCun, Cortes and Burges).\n", flush=True)
        start = time.perf_counter()
        net = _train()
        model = f"2-bit hcnn-mnist, trained on the sample in {duration(time.perf_counter() - start)}"

    test = sample_mnist().test
    x = net.quantize(test.x)
    report = analyze(net, x)
    print_widths(report)
    print(flush=True)
    inputs = Inputs(x[: options.count], test.y[: options.count], "the sample's test digits, encrypted")
    logits, facts = run_encrypted(net, inputs, lambda: compile(net), EngineFactory(), path=None)
    score = f"{headline(measure_network(net, test))} on the sample's {len(test):,} test digits"
    print_facts([("Model", model), ("Integer network", score), ("Final width", width_summary(report)), *facts])
    return 1 if logits is None else 0


def _train() -> Network:
    # A model this small gains little from more threads, and they crawl once another program takes one of their cores.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with progress_bar("Loading PyTorch and Brevitas"):
        from qat.training.from_config import train_from_config
        from qat.training.hydra_app import compose_config

    config = compose_config([CONFIGS], ["model=hcnn-mnist", "quant.weight_bits=2", "train.device=cpu"])
    folder = tempfile.mkdtemp()
    with cleaning_up(lambda: shutil.rmtree(folder, ignore_errors=True)):
        result, _ = train_from_config(config | {"data": config["data"] | {"root": SAMPLE_ROOT}, "output_dir": folder})
    assert result.network is not None
    return result.network
