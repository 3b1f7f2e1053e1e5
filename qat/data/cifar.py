"""Read CIFAR-10 and CIFAR-100, in the binary or the Python version, unpacked or in their archives."""

import os
import tarfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from fewbits_base.files import read_bytes
from fewbits_base.readers.checks import undamaged
from fewbits_base.records import require
from qat.data.dataset import Split
from qat.data.pickles import read_batch

MAX_BATCH_BYTES = 2**28
_PIXELS = 3 * 32 * 32
_TEN = "airplane automobile bird cat deer dog frog horse ship truck"
_HUNDRED = """
    apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly camel can castle
    caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile cup dinosaur dolphin elephant
    flatfish forest fox girl hamster house kangaroo keyboard lamp lawn_mower leopard lion lizard lobster man maple_tree
    motorcycle mountain mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree plain plate
    poppy porcupine possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk skyscraper snail snake spider
    squirrel streetcar sunflower sweet_pepper table tank telephone television tiger tractor train trout tulip turtle
    wardrobe whale willow_tree wolf woman worm
"""


@dataclass(frozen=True)
class _Edition:
    stem: str  # of the official folders and archives
    files: tuple[str, ...]  # the test batch last
    label_bytes: int  # before each binary record; the last of them is the class
    label_key: str
    class_names: tuple[str, ...]


_EDITIONS = {
    "cifar10": _Edition(
        "cifar-10", (*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"), 1, "labels", tuple(_TEN.split())
    ),
    "cifar100": _Edition("cifar-100", ("train", "test"), 2, "fine_labels", tuple(_HUNDRED.split())),
}


def read_cifar_set(name: str, root: Path) -> tuple[Split, Split, tuple[str, ...]] | None:
    """The training split, the test split and the class names, or None if `root` does not hold the set `name`."""
    edition = _EDITIONS[name]
    homes = [root, *(root / folder for folder in (name, name.upper(), edition.stem, edition.stem.upper()))]
    batches = _from_folder(edition, homes) or _from_archive(edition, homes)
    if batches is None:
        return None
    *train, test = batches
    counts = ", ".join(f"{file} {len(batch):,}" for file, batch in zip(edition.files, batches, strict=True))
    with undamaged(f"a file of {name} under {root}"):  # this shows a cut between two records too
        require(all(len(batch) * len(train) == 5 * len(test) for batch in train), f"images: {counts}")
    joined = Split(np.concatenate([batch.x for batch in train]), np.concatenate([batch.y for batch in train]))
    return joined, Split(test.x.copy(), test.y), edition.class_names


def _from_folder(edition: _Edition, homes: list[Path]) -> list[Split] | None:
    names = [f"{edition.stem}-{version}" for version in ("batches-bin", "binary", "batches-py", "python")]
    for folder in (home / name for home in homes for name in (*names, ".")):
        for suffix in (".bin", ""):
            paths = [folder / f"{file}{suffix}" for file in edition.files]
            if all(map(os.path.isfile, paths)):
                return [_parse(edition, read_bytes(path, MAX_BATCH_BYTES), path) for path in paths]
    return None


def _from_archive(edition: _Edition, homes: list[Path]) -> list[Split] | None:
    archives = (home / f"{edition.stem}-{version}.tar.gz" for home in homes for version in ("binary", "python"))
    path = next(filter(os.path.isfile, archives), None)
    if path is None:
        return None
    batches: dict[str, Split] = {}
    with undamaged(path), tarfile.open(path, "r:gz") as archive:
        for member in archive:
            require(member.offset_data + member.size <= MAX_BATCH_BYTES, f"it unpacks past {MAX_BATCH_BYTES:,} bytes")
            name = PurePosixPath(member.name).name
            file = name.removesuffix(".bin")
            if file in edition.files and member.isfile() and (stream := archive.extractfile(member)):
                batches[file] = _parse(edition, stream.read(), path / name)
        while archive.fileobj.read(2**20):  # gzip checks its checksum only at the end
            pass
        require(len(batches) == len(edition.files), f"it lacks {', '.join(sorted({*edition.files} - {*batches}))}")
    return [batches[file] for file in edition.files]


def _parse(edition: _Edition, raw: bytes, path: Path) -> Split:
    record_bytes, last = edition.label_bytes + _PIXELS, len(edition.class_names) - 1
    with undamaged(path):
        if path.suffix == ".bin":
            require(raw and not len(raw) % record_bytes, f"its bytes are not whole records of {record_bytes:,}")
            records = np.frombuffer(raw, np.uint8).reshape(-1, record_bytes)
            pixels, labels = records[:, edition.label_bytes :], records[:, edition.label_bytes - 1].tolist()
        else:
            pixels, labels = read_batch(raw, edition.label_key)
        require(pixels.shape == (len(labels), _PIXELS), f"it has pixels of {pixels.shape} for {len(labels):,} labels")
        require(0 <= min(labels) <= max(labels) <= last, f"it holds a label outside 0 to {last}")
    return Split(pixels.reshape(-1, 3, 32, 32), np.array(labels, np.int64))
