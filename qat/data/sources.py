"""Load a data set from a name, a path or memory."""

import math
import os
from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal, get_args

from fewbits_base.checks import check_one_of, check_within, int_tuple
from fewbits_base.errors import FileError, InputError
from fewbits_base.files import PathLike, as_path
from fewbits_base.readers.arrays import check_complete, read_arrays
from fewbits_base.readers.checks import ReadOptions, existing_path, listing
from fewbits_base.readers.table import TABLE_SUFFIXES
from fewbits_base.readers.text import tidy
from fiw.processing import Task
from qat.data.arrays import from_memory, from_named
from qat.data.builtin import BUILTIN, load_builtin
from qat.data.dataset import Dataset
from qat.data.examples import make_dataset
from qat.data.features import read_examples
from qat.data.folders import read_image_folder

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
    label: str | None = None,
    features: Iterable[str] | None = None,
    ignore: Iterable[str] | None = None,
    categorical: Iterable[str] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Dataset:
    """A data set in three splits. docs/data.md describes every source and option.

    `source` is "mnist", "fashion-mnist", "cifar10" or "cifar100"; the path of a folder of images per class, a .npz or
    a CSV file; arrays `(x, y)`; a torch-style data set of (input, label) pairs; or a Dataset, which is returned.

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
    options = ReadOptions(missing, decimal, encoding)
    folder = None if root is None else as_path(root or ".")
    table_options = {"label": label, "features": features, "ignore": ignore, "categorical": categorical}
    table_options |= {"decimal": decimal, "encoding": encoding}

    if isinstance(source, Dataset) or (isinstance(source, str) and source in BUILTIN):
        name, own_task = (source.name, source.task) if isinstance(source, Dataset) else (source, "classes")
        other_task = None if task == own_task else task
        _refuse(name, test=test, task=other_task, class_names=class_names, shape=shape, **table_options)
        if isinstance(source, Dataset):
            return source
        return load_builtin(source, folder, validation, seed, download=download)

    sizes = None if shape is None else int_tuple(shape, "shape", least=1)
    if not isinstance(source, str | os.PathLike):
        _refuse("data in memory", **table_options)
        name, path, examples = "the data", None, from_memory(source, sizes)
    else:
        path = _locate(source, folder)
        name = tidy(Path(os.path.abspath(path)).name) or "the data"
        if path.is_dir():
            _refuse("a folder of images", **table_options)
            examples = read_image_folder(path, sizes)
        elif path.suffix.lower() == ".npz":
            _refuse("a .npz file", **table_options)
            examples = from_named(read_arrays(path), sizes, str(path))
        elif path.suffix.lower() in TABLE_SUFFIXES:
            _refuse("a table", shape=shape)
            columns = _names(features), _names(ignore) or (), _names(categorical) or ()
            examples = read_examples(path, options, None if label is None else str(label), *columns)
        else:
            raise FileError(f"{path} is of no known kind; give a folder of images per class, a .csv or a .npz file")
    if missing == "refuse":
        check_complete(examples.x, name)
    data = make_dataset(
        name, examples, task=task, class_names=_names(class_names), validation=validation, test=test_share, seed=seed
    )
    return replace(data, path=path and path.absolute())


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
