"""The raw inputs that a command line names, each with a name to show beside its prediction."""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits.inputs import read_image_inputs, read_inputs
from fewbits_base.files import PathLike
from fewbits_base.readers.checks import DECIMAL_MARKS, MISSING_POLICIES, existing_path
from fewbits_base.readers.images import IMAGE_SUFFIXES, find_images
from fiw.processing import InputSpec


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading a CSV file").add_argument
    add("--decimal", choices=DECIMAL_MARKS, metavar="MARK", help="either . or , (default: as the file shows)")
    add("--encoding", metavar="NAME", help="such as cp1252 (default: as the file shows)")
    add("--missing", choices=MISSING_POLICIES, default="fill", help="what to do about an empty cell (default: fill)")


def table_options(options: argparse.Namespace) -> dict[str, Any]:
    """What `add_table_arguments` gathered, as keywords for `read_raw_inputs`."""
    return {"decimal": options.decimal, "encoding": options.encoding, "missing": options.missing}


def read_raw_inputs(paths: Sequence[PathLike], spec: InputSpec, **options: Any) -> tuple[NDArray[Any], list[str]]:
    """One batch for `spec.quantize`, in the order of `paths`, and a name for each input.

    An image is named by its path, and the second row of a table or an array like "data.csv #2".
    The options are those of `read_inputs`.
    """
    batches = []
    names: list[str] = []
    for path in map(existing_path, paths):
        if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
            files = find_images(path) if path.is_dir() else [path]
            batches.append(read_image_inputs(files, spec))
            names += map(str, files)
        else:
            batches.append(read_inputs(path, spec, **options))
            names += (f"{path} #{row}" for row in range(1, len(batches[-1]) + 1))
    return np.concatenate(batches), names
