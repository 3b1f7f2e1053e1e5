"""Load a data set from a name, a path or memory."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from fewbits_base.arrays import Shape
from fewbits_base.checks import check_one_of, check_within, int_tuple
from fewbits_base.errors import FileError, InputError
from fewbits_base.files import PathLike, as_path
from fewbits_base.readers.arrays import as_inputs, check_complete, read_arrays
from fewbits_base.readers.checks import ReadOptions, existing_path, listing
from fewbits_base.readers.csv_file import TABLE_SUFFIXES, read_table
from fewbits_base.readers.frames import is_frame, table_of_frame
from fewbits_base.readers.table import LABEL_NAMES
from fewbits_base.readers.text import tidy
from fiw.processing import Task
from qat.data.arrays import from_memory, from_named
from qat.data.builtin import BUILTIN, load_builtin
from qat.data.dataset import Dataset
from qat.data.examples import Examples, make_dataset
from qat.data.features import Columns, read_examples
from qat.data.folders import read_image_folder
from qat.data.frames import as_named, as_one_table, frames_in, holds_text
from qat.data.quantiser import with_ranges

DEFAULT_TEST_SHARE = 0.2


def load_data(
    source: object,
    *,
    root: PathLike | None = None,
    download: bool = True,
    validation: float = 0.1,
    test: float | None = None,
    seed: int = 0,
    task: Task | None = None,
    class_names: Iterable[str] | None = None,
    shape: Iterable[int] | None = None,
    missing: Literal["fill", "refuse"] = "fill",
    label: str | Iterable[str] | None = None,
    features: Iterable[str] | None = None,
    ignore: Iterable[str] | None = None,
    categorical: Iterable[str] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    ranges: Mapping[str | int, Iterable[float]] | Iterable[float] | None = None,
) -> Dataset:
    """A data set in three splits. docs/data.md describes every source and option.

    `source` is "mnist", "fashion-mnist", "cifar10" or "cifar100"; the path of a folder of images per class, a .npz or
    a CSV file; a data frame; arrays `(x, y)`; a torch-style data set of (input, label) pairs; or a Dataset.

    >>> import numpy as np
    >>> data = load_data((np.arange(40.0).reshape(20, 2), ["no", "yes"] * 10))
    >>> data.task, data.class_names, len(data.train), len(data.validation), len(data.test)
    ('binary', ('no', 'yes'), 14, 2, 4)
    """
    test_share = DEFAULT_TEST_SHARE if test is None else test
    for option, share in (("validation", validation), ("test", test_share)):
        if not isinstance(share, Real) or not 0 <= float(share) < 1:
            raise InputError(f"{option}={share!r} is not a share; give a number from 0 to below 1, such as 0.1")
    check_within("seed", seed, 0, math.inf, InputError)
    if task is not None:
        check_one_of("task", task, get_args(Task), InputError)
    options = ReadOptions(missing, decimal, encoding, header)
    folder = None if root is None else as_path(root or ".")
    table_options: dict[str, object] = {
        "label": label,
        "features": features,
        "ignore": ignore,
        "categorical": categorical,
    }
    table_options |= {"decimal": decimal, "encoding": encoding, "header": header}

    if isinstance(source, Dataset) or (isinstance(source, str) and source in BUILTIN):
        name, own_task = (source.name, source.task) if isinstance(source, Dataset) else (source, "classes")
        other_task = None if task == own_task else task
        _refuse(name, test=test, task=other_task, class_names=class_names, shape=shape, **table_options)
        data = (
            source if isinstance(source, Dataset) else load_builtin(source, folder, validation, seed, download=download)
        )
        return with_ranges(data, ranges)

    sizes = None if shape is None else int_tuple(shape, "shape", least=1)
    columns = Columns(_names(label), _names(features), _names(ignore) or (), _names(categorical) or ())
    name, path = "the data", None
    if is_frame(source):
        _refuse("a data frame", encoding=encoding, header=header)
        examples = _shaped(read_examples(table_of_frame(source), options, columns), sizes)
    elif (frames := frames_in(source)) and (holds_text(frames) or any(table_options.values())):
        _refuse("a data frame with its labels beside it", label=label, encoding=encoding, header=header)
        examples = _shaped(as_one_table(frames, options, columns, task), sizes)
    elif not isinstance(source, str | os.PathLike):
        _refuse("data in memory", **table_options)
        examples = from_memory(as_named(frames, source) if frames else source, sizes, task)
    else:
        path = _locate(source, folder)
        name = tidy(Path(os.path.abspath(path)).name) or "the data"
        if path.is_dir():
            _refuse("a folder of images", **table_options)
            examples = read_image_folder(path, sizes)
        elif path.suffix.lower() == ".npz":
            _refuse("a .npz file", **table_options)
            examples = from_named(read_arrays(path), sizes, str(path), task)
        elif path.suffix.lower() in TABLE_SUFFIXES:
            table = read_table(path, columns.labels or LABEL_NAMES, encoding, header)
            examples = _shaped(read_examples(table, options, columns), sizes)
        else:
            raise FileError(f"{path} is of no known kind; give a folder of images per class, a .csv or a .npz file")
    if missing == "refuse":
        check_complete(examples.x, name)
    data = make_dataset(
        name, examples, task=task, class_names=_names(class_names), validation=validation, test=test_share, seed=seed
    )
    return with_ranges(replace(data, path=path and path.absolute()), ranges)


def _shaped(examples: Examples, shape: Shape | None) -> Examples:
    """A table's rows in `shape`. Those of whole numbers from 0 to 255 become images of bytes."""
    if shape is None or shape == examples.x.shape[1:]:
        return examples
    x, names = examples.x, examples.feature_names or ()
    if math.prod(shape) != len(names):
        raise InputError(
            f"shape={list(shape)} takes {math.prod(shape):,} values, and the table has {len(names):,} features "
            f"({listing(names, 3)}); correct the shape, or leave out columns with ignore"
        )
    check_complete(x, "a table of images")
    are_bytes = len(shape) > 1 and x.min() >= 0 and 127 < x.max() <= 255 and not (x % 1).any()
    x = as_inputs(x.astype(np.uint8) if are_bytes else x, shape, "the table")
    return replace(examples, x=x, feature_names=None, one_hot=None)


def _locate(source: PathLike, root: Path | None) -> Path:
    path = (root or Path()) / os.path.expanduser(source)
    if not os.fspath(source) or (not os.path.lexists(path) and not path.suffix):
        raise FileError(f"there is no data set or folder {str(source)!r}; give a path, or one of {listing(BUILTIN)}")
    return existing_path(path)


def _refuse(kind: str, **options: object) -> None:
    if given := [option for option, value in options.items() if value is not None]:
        raise InputError(f"the option(s) {listing(given)} do not apply to {kind}; leave them unset")


def _names(value: Any) -> tuple[str, ...] | None:
    """An option's name or names as text, since YAML reads a column called 2024 as a number."""
    if value is None:
        return None
    return tuple(map(str, value)) if isinstance(value, Iterable) and not isinstance(value, str) else (str(value),)
