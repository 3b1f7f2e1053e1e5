"""The arguments that name a model and its inputs, and what they stand for."""

import argparse
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from fewbits.inputs import read_inputs
from fewbits.shipped import all_names, sample_mnist
from fewbits_base.errors import InputError
from fiw.processing import Task
from fiw.real.network import AnyNetwork
from fiw.real.survey import HEADROOM
from qat.data.builtin import BUILTIN
from qat.data.sources import load_data

_IMPORTING = (
    "input_range",
    "mean",
    "std",
    "input_bits",
    "weight_bits",
    "input_shape",
    "task",
    "class_names",
    "sample",
    "approximate",
    "headroom",
)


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
    names = ", ".join(all_names())
    parser.add_argument(
        "model", metavar="MODEL", help=f"a network or ONNX file, a training run's folder, or one of {names}"
    )
    add_onnx_arguments(parser)


def add_onnx_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("importing an ONNX file").add_argument
    about = "the least and the greatest raw input; each may be a list by channel or feature"
    add("--input-range", nargs=2, type=reals, metavar=("LOW", "HIGH"), help=about)
    add("--mean", type=reals, metavar="LIST", help="the model takes (raw - mean) / std (default: 0)")
    add("--std", type=reals, metavar="LIST", help="(default: 1)")
    add("--input-bits", type=positive, metavar="N", help="(default: 8, unless the model quantises its input)")
    add("--weight-bits", type=positive, metavar="N", help="of weights that are floats (default: 8)")
    add("--input-shape", type=numbers, metavar="LIST", help="such as 3,32,32, if the file leaves it open")
    add("--onnx-output", action="append", metavar="NAME", help="which of several outputs to take; may repeat")
    add("--task", choices=get_args(Task), help="(default: as the model's last layer shows)")
    add("--class-names", type=lambda text: text.split(","), metavar="LIST", help="such as cat,dog")
    add("--sample", metavar="PATH", help="raw inputs on which to compare the network with onnxruntime")
    about = "keep float weights and any activation, for scores that are not exact; it takes its ranges from --sample"
    add("--approximate", action="store_true", default=None, help=about)
    add("--headroom", type=float, metavar="FACTOR", help=f"by which those ranges are widened (default: {HEADROOM:g})")


def importing(options: argparse.Namespace) -> dict[str, Any]:
    """What `add_onnx_arguments` gathered, for `load_model`."""
    return {name: getattr(options, name) for name in _IMPORTING} | {"output": options.onnx_output}


def numbers(text: str) -> list[int]:
    """Parse a list of positive numbers for argparse."""
    return [positive(word.strip()) for word in text.split(",")]


def reals(text: str) -> list[float]:
    """An argparse type."""
    return [float(word) for word in text.split(",")]


def add_arguments(parser: argparse.ArgumentParser, default_count: int) -> None:
    add_model(parser)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--data-root", metavar="DIR", help="the root of the model's data set; its test split is used")
    source.add_argument("--inputs", metavar="PATH", help="raw inputs: an image, a folder of them, a .csv, .npy or .npz")
    about = "use the first N inputs (default: %(default)s)"
    parser.add_argument("-n", "--count", type=positive, default=default_count, metavar="N", help=about)


def load_inputs(net: AnyNetwork, options: argparse.Namespace) -> Inputs | None:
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
