"""Load a data set by its name."""

from pathlib import Path

import numpy as np

from fiw.errors import FileError, InputError
from fiw.files import PathLike
from qat.data.dataset import Dataset, Split, hold_out
from qat.data.idx import read_idx_set


def load_data(source: str, *, root: PathLike | None = None, validation: float = 0.1, seed: int = 0) -> Dataset:
    """The data set `source`, with a `validation` share cut off its training split."""
    folder = Path(root or "~/.cache/fewbits").expanduser()
    if source not in ("mnist", "fashion-mnist", "cifar10"):
        raise InputError(f"the data set {source!r} is unknown; pick one of mnist, fashion-mnist, cifar10")
    found = _read_cifar10(folder / "cifar-10-batches-bin") if source == "cifar10" else read_idx_set(source, folder)
    if found is None:
        raise FileError(f"{folder} does not hold {source}; give another root")
    train, test, class_names = found
    return Dataset(source, *hold_out(train, validation, seed), test, class_names=class_names)


def _read_cifar10(folder: Path) -> tuple[Split, Split, tuple[str, ...]] | None:
    def read(*names: str) -> Split:
        records = np.concatenate([np.fromfile(folder / f"{name}.bin", np.uint8) for name in names]).reshape(-1, 3073)
        return Split(records[:, 1:].reshape(-1, 3, 32, 32).copy(), records[:, 0].astype(np.int64))

    if not folder.is_dir():
        return None
    names = tuple((folder / "batches.meta.txt").read_text().split())
    return read(*(f"data_batch_{i}" for i in range(1, 6))), read("test_batch"), names
