"""Make a drawn or photographed digit look like one of MNIST's.

Those are light on black, fit a box of 20 pixels, and have their centre of mass in the middle of 28.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

SIDE, _BOX, _STROKE = 28, 20, 2.4  # in pixels of the result
_WORKING_SIDE, _COARSE_SIDE = 400, 48
_LEAST_INK = 0.3  # of the strongest
_LEAST_PART = 0.12  # of the heaviest part's ink; a lighter one is a speck

Grey = NDArray[np.floating[Any]]


def as_digit(image: Image.Image) -> Image.Image:
    """Invert, crop and centre. An image that has MNIST's size and background already stays as it is."""
    image = image.convert("L")
    if image.size == (SIDE, SIDE) and np.median(np.asarray(image)) <= 25:
        return image
    factor = np.clip(max(image.size), 4 * SIDE, _WORKING_SIDE) / max(image.size)
    ink = _ink(_resized(np.asarray(image, dtype=np.float64), factor))
    if not ink.any():
        return Image.new("L", (SIDE, SIDE))
    digit = _cropped(_thickened(_cropped(ink * _main_parts(ink))))
    digit = _resized(digit, _BOX / max(digit.shape), Image.Resampling.BOX)
    y, x = ((digit.sum(axis=1 - axis) @ np.arange(digit.shape[axis])) / digit.sum() for axis in (0, 1))
    left, top = (
        int(np.clip(round(SIDE / 2 - at), 0, SIDE - size)) for at, size in zip((x, y), digit.shape[::-1], strict=True)
    )
    result = Image.new("L", (SIDE, SIDE))
    result.paste(_picture(digit * 255 / digit.max()), (left, top))
    return result


def _ink(grey: Grey) -> Grey:
    """From 0 for paper to 1. Ink is the side that lies farther from the commonest shade, once shadows are taken out."""
    coarse = _picture(_resized(grey, _COARSE_SIDE / max(grey.shape)))
    local = _filled(coarse.filter(ImageFilter.MedianFilter(_COARSE_SIDE // 2 + 1)), grey)
    border = np.median(np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]]))
    is_flat = np.mean(np.abs(grey - border) < 8) > 0.4  # a drawing, whose strokes may be too wide for the median
    difference = grey - (border if is_flat else local)
    if np.sum(difference**3) < 0:
        difference = -difference / (1 if is_flat else np.maximum(local, 1))
    strength = np.asarray(_picture(difference * 255 / max(difference.max(), 1e-9)).filter(ImageFilter.BoxBlur(0.5)))
    full = np.quantile(strength[strength >= _LEAST_INK * strength.max()], 0.7)
    return np.asarray(np.clip((strength / max(full, 1) - _LEAST_INK) / (1 - _LEAST_INK), 0, 1))


def _main_parts(ink: Grey) -> NDArray[np.bool_]:
    """Where the digit is: its heaviest connected part, and those that are not far lighter. A frame is none of it."""
    mass = _resized(ink, _COARSE_SIDE / max(ink.shape), Image.Resampling.BOX)
    canvas, parts = _picture((mass > 0.02) * 255.0).copy(), []
    while (unvisited := np.asarray(canvas) == 255).any():
        row, column = np.argwhere(unvisited)[0].tolist()
        ImageDraw.floodfill(canvas, (column, row), 0)
        parts.append(unvisited & (np.asarray(canvas) == 0))
    rim = np.pad(np.zeros(np.maximum(np.subtract(mass.shape, 2), 0), dtype=bool), 1, constant_values=True)
    inner = [part for part in parts if (part & rim[: len(part), : part.shape[1]]).sum() < min(mass.shape) / 2] or parts
    heaviest = max((mass[part].sum() for part in inner), default=0)
    kept = [part for part in inner if mass[part].sum() >= _LEAST_PART * heaviest]
    if not kept:
        return ink > 0
    return _filled(_picture(np.any(kept, axis=0) * 255.0).filter(ImageFilter.MaxFilter(3)), ink) > 0


def _thickened(ink: Grey) -> Grey:
    """A pen's line would fade when it is scaled down. A stroke's width is twice its area over its outline."""
    padded = np.pad(ink, 1)
    width = 2 * ink.sum() / np.hypot(*np.gradient(padded)).sum()
    for _ in range(round((_STROKE * max(ink.shape) / _BOX - width) / 2)):
        padded = np.asarray(_picture(np.pad(padded, 1) * 255).filter(ImageFilter.MaxFilter(3))) / 255
    return padded


def _cropped(ink: Grey) -> Grey:
    rows, columns = np.nonzero(ink)
    return ink[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]


def _resized(grey: Grey, factor: float, how: Image.Resampling = Image.Resampling.BILINEAR) -> Grey:
    height, width = (max(round(size * factor), 1) for size in grey.shape)
    return np.asarray(Image.fromarray(grey.astype(np.float32)).resize((width, height), how), dtype=np.float64)


def _filled(coarse: Image.Image, like: Grey) -> Grey:
    return np.asarray(coarse.resize((like.shape[1], like.shape[0]), Image.Resampling.BILINEAR), dtype=np.float64)


def _picture(grey: Grey) -> Image.Image:
    return Image.fromarray(np.rint(grey).clip(0, 255).astype(np.uint8))
