"""The arguments that name a model and its inputs, and what they stand for."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits.shipped import pretrained, pretrained_names, sample_mnist
from fiw.errors import FileError, InputError
from fiw.network import Network, load
from qat.data.builtin import BUILTIN
from qat.data.inputs import read_inputs
from qat.data.sources import load_data


@dataclass(frozen=True, eq=False)
class Inputs:
    """Integer inputs, their labels if there are any, and where they come from."""

    x: NDArray[np.int64]
    labels: NDArray[Any] | None
    origin: str


def positive(text: str) -> int:
    """An argparse type."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def add_model(parser: argparse.ArgumentParser) -> None:
    names = ", ".join(pretrained_names())
    parser.add_argument("model", metavar="MODEL", help=f"a network file, a training run's folder, or one of {names}")


def add_arguments(parser: argparse.ArgumentParser, default_count: int) -> None:
    add_model(parser)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--data-root", metavar="DIR", help="the root of the model's data set; its test split is used")
    source.add_argument("--inputs", metavar="PATH", help="raw inputs: an image, a folder of them, a .csv, .npy or .npz")
    parser.add_argument(
        "-n",
        "--count",
        type=positive,
        default=default_count,
        help="use the first N inputs (default: %(default)s)",
        metavar="N",
    )


def load_model(name: str) -> Network:
    """A file if there is one of that name, and otherwise a pretrained model."""
    if name in pretrained_names() and not Path(name).is_file():
        return pretrained(name)
    if not Path(name).suffix and len(Path(name).parts) == 1 and not Path(name).exists():
        raise FileError(
            f"there is no file or pretrained model {name!r}; the models are {', '.join(pretrained_names())}"
        )
    return load(Path(name, "network.fbn") if Path(name, "network.fbn").is_file() else name)


def load_inputs(net: Network, options: argparse.Namespace) -> Inputs | None:
    """The inputs that the options name; else the packaged sample for an MNIST model; else None."""
    dataset, count = net.notes.get("dataset"), options.count
    if options.inputs is not None:
        return Inputs(net.quantize(read_inputs(options.inputs, net.input)[:count]), None, options.inputs)
    if options.data_root is not None:
        if dataset not in BUILTIN:
            raise InputError(f"{options.model} was not trained on a built-in data set; give its inputs with --inputs")
        test, origin = load_data(dataset, root=options.data_root).test, f"the {dataset} test set"
    elif dataset == "mnist":
        test, origin = sample_mnist().test, "the packaged MNIST sample"
    else:
        return None
    return Inputs(net.quantize(test.x[:count]), test.y[:count], origin)
