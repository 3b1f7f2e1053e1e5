"""Find the data sets that have a name, and download those that are missing."""

import os
from http.client import HTTPException
from pathlib import Path

from fewbits_base.errors import FileError
from fewbits_base.extras import require_extra
from qat.data.cifar import read_cifar_set
from qat.data.dataset import Dataset, hold_out
from qat.data.idx import read_idx_set

_READERS = {"mnist": read_idx_set, "fashion-mnist": read_idx_set, "cifar10": read_cifar_set, "cifar100": read_cifar_set}
BUILTIN = tuple(_READERS)


def load_builtin(name: str, root: Path | None, validation: float, seed: int, *, download: bool) -> Dataset:
    """The official test split, and the official training split less a `validation` share."""
    root = root or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fewbits", "data")
    found = _READERS[name](name, root)
    if found is None and download:
        _download(name, root)
        found = _READERS[name](name, root)
    if found is None:
        raise FileError(f"{root} does not hold all files of {name}; give the root that does, or set download=True")
    train, test, class_names = found
    return Dataset(name, *hold_out(train, validation, seed), test, class_names=class_names)


def _download(name: str, root: Path) -> None:
    require_extra("train", f"{root} does not hold all files of {name}, and downloading them")
    from torchvision import datasets

    try:
        root.mkdir(parents=True, exist_ok=True)
        if not os.access(root, os.W_OK):
            raise PermissionError("the folder is read-only")
        if name in ("mnist", "fashion-mnist"):
            (datasets.MNIST if name == "mnist" else datasets.FashionMNIST)(str(root), download=True)
        else:  # only the archive is fetched: constructing these classes would unpickle it
            cifar = datasets.CIFAR10 if name == "cifar10" else datasets.CIFAR100
            datasets.utils.download_and_extract_archive(
                cifar.url, str(root), filename=cifar.filename, md5=cifar.tgz_md5, remove_finished=True
            )
    except (OSError, RuntimeError, HTTPException) as error:
        raise FileError(
            f"{root} does not hold all files of {name}, and the download failed ({' '.join(str(error).split())}); "
            "give the root that holds them, or a writable one on a machine that is online"
        ) from error
