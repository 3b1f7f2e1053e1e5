"""Read MNIST and Fashion-MNIST from their IDX files, packed with gzip or not."""

import gzip
import io
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fewbits_base.files import read_bytes
from fewbits_base.readers.checks import undamaged
from fewbits_base.records import require
from qat.data.dataset import Split

MAX_IDX_BYTES = 2**28
CLASS_NAMES = {
    "mnist": tuple("0123456789"),
    "fashion-mnist": (
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ),
}

_FOLDERS = {
    "mnist": ("MNIST", "mnist"),
    "fashion-mnist": ("FashionMNIST", "fashion-mnist", "fashion_mnist", "Fashion-MNIST", "fashionmnist", "fashion"),
}
# The two sets share their format and their file names. The first labels of the official test split tell them apart.
_OPENINGS = {
    (7, 2, 1, 0, 4, 1, 4, 9, 5, 9, 0, 6): "mnist",
    (9, 2, 1, 1, 6, 1, 4, 6, 5, 7, 4, 5): "fashion-mnist",
}


def read_idx_set(name: str, root: Path) -> tuple[Split, Split, tuple[str, ...]] | None:
    """The training split, the test split and the class names, or None if `root` does not hold the set `name`."""
    homes = [*(root / folder for folder in _FOLDERS[name]), root]
    for folder in (place for home in homes for place in (home / "raw", home)):
        parts = [(_find(folder, part, "images", 3), _find(folder, part, "labels", 1)) for part in ("train", "t10k")]
        (train_images, train_labels), (test_images, test_labels) = parts
        if train_images and train_labels and test_images and test_labels and _identify(test_labels) == name:
            return _split(train_images, train_labels), _split(test_images, test_labels), CLASS_NAMES[name]
    return None


def _find(folder: Path, part: str, kind: str, axes: int) -> Path | None:
    """Unpacking can turn the hyphen before `idx` into a dot."""
    names = [f"{part}-{kind}{mark}idx{axes}-ubyte{suffix}" for suffix in (".gz", "") for mark in "-."]
    return next((folder / name for name in names if os.path.isfile(folder / name)), None)


def _identify(test_labels: Path) -> str | None:
    """Which set a file belongs to: by its contents if they are official, and else by the name of its folder."""
    if official := _OPENINGS.get(tuple(_read_array(test_labels, 1)[:12].tolist())):
        return official
    folder = test_labels.absolute().parent
    home = folder.parent if folder.name == "raw" else folder
    return next((name for name, folders in _FOLDERS.items() if home.name in folders), None)


def _split(images_path: Path, labels_path: Path) -> Split:
    images, labels = _read_array(images_path, 3), _read_array(labels_path, 1)
    with undamaged(images_path.parent):
        require(images.shape[1:] == (28, 28), f"{images_path.name} holds images of size {images.shape[1:]}")
        require(len(images) == len(labels), f"{images_path.name} has {len(images):,} images for {len(labels):,} labels")
        require(labels.max() <= 9, f"{labels_path.name} holds the label {labels.max()}, and the last class is 9")
    return Split(images[:, None].copy(), labels.astype(np.int64))


def _read_array(path: Path, axes: int) -> NDArray[np.uint8]:
    raw = read_bytes(path, MAX_IDX_BYTES)
    with undamaged(path):
        if raw.startswith(b"\x1f\x8b"):
            raw = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(MAX_IDX_BYTES + 1)
        require(len(raw) <= MAX_IDX_BYTES, f"it unpacks to more than the limit of {MAX_IDX_BYTES:,} bytes")
        require(raw[:4] == bytes([0, 0, 8, axes]), f"it is not an IDX file of bytes on {axes} axes")
        shape = np.frombuffer(raw, ">u4", axes, offset=4).tolist()
        require(all(shape), "it is empty")
        return np.frombuffer(raw, np.uint8, offset=4 + 4 * axes).reshape(shape)
