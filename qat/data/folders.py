"""Find the images in a folder, and their classes and splits in the names of its sub-folders."""

import os
from pathlib import Path

import numpy as np

from fewbits_base.arrays import Shape
from fewbits_base.errors import FileError, InputError
from qat.data.checks import listing, warn
from qat.data.examples import PART_NAMES, TRAIN, Examples
from qat.data.images import is_image_shape, read_images
from qat.data.text import tidy

MAX_FILES = 1_000_000
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
    *(".heic", ".heif"),  # these cannot be read, and must not pass for stray files
)
_CLUTTER = ("__macosx", "@eadir", "thumbs.db", "desktop.ini")


def find_images(folder: Path) -> list[Path]:
    """The image files at any depth under `folder`, sorted by path."""
    images: list[Path] = []
    strays: list[Path] = []
    seen: set[str] = set()
    for parent, folders, files in os.walk(folder, onerror=_refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            raise FileError(f"{parent} is a link to a folder that was read before; remove the link")
        seen.add(real)
        folders[:] = filter(_is_visible, folders)
        for path in (Path(parent, name) for name in filter(_is_visible, files)):
            (images if path.suffix.lower() in IMAGE_SUFFIXES else strays).append(path)
        if len(images) + len(strays) + len(seen) > MAX_FILES:
            raise InputError(f"{folder} holds more than the limit of {MAX_FILES:,} files; give a smaller folder")
    if not images:
        raise FileError(f"{folder} holds no image files; give a folder of images, or a .csv or .npz file itself")
    if strays:
        warn(f"{folder}: left out {listing(sorted(path.relative_to(folder) for path in strays))}: not image files")
    return sorted(images)


def read_image_folder(folder: Path, shape: Shape | None) -> Examples:
    """The images of `folder/class/` or of `folder/split/class/`."""
    if shape is not None and not is_image_shape(shape):
        raise InputError(f"shape={list(shape)} does not suit images; give [1 or 3 channels, height, width]")
    places = {path: path.relative_to(folder).parts for path in find_images(folder)}
    tops = sorted({steps[0] for steps in places.values() if len(steps) > 1})
    has_parts = any(PART_NAMES.get(top.lower()) == TRAIN and _has_folders(top, places) for top in tops)
    if has_parts and (others := [top for top in tops if top.lower() not in PART_NAMES]):
        raise InputError(f"{folder} holds {listing(others)} beside its splits; keep only train, val and test there")
    if not has_parts and len(tops) > 1 and all(top.lower() in PART_NAMES for top in tops):
        raise InputError(f"{folder} has splits, but no classes under train; put its images in one folder per class")
    if not has_parts and _look_like_splits(tops, places):
        raise InputError(f"{folder} holds {listing(tops)}, which look like splits; name them train, val and test")

    depth = int(has_parts)  # of the class folders
    paths = [path for path, steps in places.items() if len(steps) > depth + 1]
    labels = [tidy(places[path][depth]) for path in paths]
    if len(set(labels)) < 2:
        raise InputError(
            f"{folder} has images in {len(set(labels))} class folder(s); "
            "give the folder that holds one sub-folder for each of two or more classes"
        )
    if loose := [Path(*steps) for steps in places.values() if len(steps) <= depth + 1]:
        warn(f"{folder}: left out {listing(loose)}: not in the folder of a class")
    homes = [folder / top for top in tops if PART_NAMES[top.lower()] == TRAIN] if has_parts else [folder]
    subfolders = (entry.name for home in homes for entry in sorted(home.iterdir()) if entry.is_dir())
    if empty := [name for name in filter(_is_visible, subfolders) if tidy(name) not in labels]:
        warn(f"{folder}: {listing(empty)} hold(s) no image, and did not become a class")
    parts = np.array([PART_NAMES[places[path][0].lower()] for path in paths]) if has_parts else None
    return Examples(read_images(paths, shape), np.array(labels), parts)


def _has_folders(top: str, places: dict[Path, tuple[str, ...]]) -> bool:
    """This tells the split "train" from a class of that name."""
    return any(steps[0] == top and len(steps) > 2 for steps in places.values())


def _look_like_splits(tops: list[str], places: dict[Path, tuple[str, ...]]) -> bool:
    """Whether a folder such as training_set has the same two or more sub-folders as another."""
    inside: dict[str, set[str]] = {top: set() for top in tops}
    for steps in places.values():
        if len(steps) > 2:
            inside[steps[0]].add(steps[1])
    return any(
        len(inside[top] & inside[other]) > 1 for top in tops if "train" in top.lower() for other in tops if other != top
    )


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER


def _refuse(error: OSError) -> None:
    raise FileError(f"cannot read {error.filename}: {error.strerror}; check the path and its permissions") from error
