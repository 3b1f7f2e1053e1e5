"""Read MNIST and Fashion-MNIST from their IDX files, packed with gzip or not."""

import gzip
import io
import math
import os
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fewbits_base.errors import FileError
from fewbits_base.files import read_bytes
from qat.data.checks import FETCH_AGAIN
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
    if images.shape[1:] != (28, 28):
        raise FileError(f"{images_path} holds images of size {images.shape[1:]}, not (28, 28); {FETCH_AGAIN}")
    if len(images) != len(labels):
        raise FileError(f"{images_path} has {len(images):,} images for {len(labels):,} labels; {FETCH_AGAIN}")
    if labels.max() > 9:
        raise FileError(f"{labels_path} holds the label {labels.max()}, and the last class is 9; {FETCH_AGAIN}")
    return Split(images[:, None].copy(), labels.astype(np.int64))


def _read_array(path: Path, axes: int) -> NDArray[np.uint8]:
    raw = read_bytes(path, MAX_IDX_BYTES)
    if raw.startswith(b"\x1f\x8b"):
        try:
            raw = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(MAX_IDX_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise FileError(f"{path} is damaged or cut short ({error}); {FETCH_AGAIN}") from error
        if len(raw) > MAX_IDX_BYTES:
            raise FileError(f"{path} unpacks to more than the limit of {MAX_IDX_BYTES:,} bytes; {FETCH_AGAIN}")
    header = struct.Struct(f">4s{axes}I")
    if len(raw) < header.size or raw[:4] != bytes([0, 0, 8, axes]):
        raise FileError(f"{path} is not an IDX file of bytes on {axes} axes; {FETCH_AGAIN}")
    shape = header.unpack_from(raw)[1:]
    if not 0 < (size := len(raw) - header.size) == math.prod(shape):
        raise FileError(f"{path} is damaged or cut short: it has {size:,} values for the shape {shape}; {FETCH_AGAIN}")
    return np.frombuffer(raw, np.uint8, offset=header.size).reshape(shape)
