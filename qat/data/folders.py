"""Take the classes and the splits of images from the names of their folders."""

from pathlib import Path

import numpy as np

from fewbits_base.arrays import Shape
from fewbits_base.errors import InputError
from fewbits_base.readers.arrays import SPLIT_NAMES, TRAIN
from fewbits_base.readers.checks import listing, warn
from fewbits_base.readers.images import find_images, is_image_shape, is_visible, read_images
from fewbits_base.readers.text import tidy
from qat.data.examples import Examples


def read_image_folder(folder: Path, shape: Shape | None) -> Examples:
    """The images of `folder/class/` or of `folder/split/class/`."""
    if shape is not None and not is_image_shape(shape):
        raise InputError(f"shape={list(shape)} does not suit images; give [1 or 3 channels, height, width]")
    places = {path: path.relative_to(folder).parts for path in find_images(folder)}
    tops = sorted({steps[0] for steps in places.values() if len(steps) > 1})
    inside: dict[str, set[str]] = {top: set() for top in tops}  # sub-folders tell the split "train" from a class
    for top, below, *_ in (steps for steps in places.values() if len(steps) > 2):
        inside[top].add(below)
    has_splits = any(SPLIT_NAMES.get(top.lower()) == TRAIN and inside[top] for top in tops)
    if has_splits and (others := [top for top in tops if top.lower() not in SPLIT_NAMES]):
        raise InputError(f"{folder} holds {listing(others)} beside its splits; keep only train, val and test there")
    if not has_splits and len(tops) > 1 and all(top.lower() in SPLIT_NAMES for top in tops):
        raise InputError(f"{folder} has splits, but no classes under train; put its images in one folder per class")
    shared = (inside[top] & inside[other] for top in tops if "train" in top.lower() for other in tops if other != top)
    if not has_splits and any(len(classes) > 1 for classes in shared):
        raise InputError(f"{folder} holds {listing(tops)}, which look like splits; name them train, val and test")

    depth = 1 if has_splits else 0  # of the class folders
    paths = [path for path, steps in places.items() if len(steps) > depth + 1]
    labels = [tidy(places[path][depth]) for path in paths]
    if len(set(labels)) < 2:
        raise InputError(
            f"{folder} has images in {len(set(labels))} class folder(s); "
            "give the folder that holds one sub-folder for each of two or more classes"
        )
    if loose := [Path(*steps) for steps in places.values() if len(steps) <= depth + 1]:
        warn(f"{folder}: left out {listing(loose)}: not in the folder of a class")
    homes = [folder / top for top in tops if SPLIT_NAMES[top.lower()] == TRAIN] if has_splits else [folder]
    subfolders = (entry.name for home in homes for entry in sorted(home.iterdir()) if entry.is_dir())
    if empty := [name for name in filter(is_visible, subfolders) if tidy(name) not in labels]:
        warn(f"{folder}: {listing(empty)} hold(s) no image, and did not become a class")
    splits = np.array([SPLIT_NAMES[places[path][0].lower()] for path in paths]) if has_splits else None
    return Examples(read_images(paths, shape), np.array(labels), splits)
