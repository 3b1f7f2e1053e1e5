"""Tell when images look unlike those that a network learned from."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fewbits_base.readers.checks import warn

Look = Literal["light on dark", "dark on light", "digit"]
"""What nearly all of a network's training images were. A digit is light on dark, cropped and centred, as in MNIST."""

_SAMPLE, _LEAST_SIDE = 2000, 8
_NEARLY_ALL, _CONTRAST = 0.97, 0.05


def look_of(images: NDArray[Any]) -> Look | None:
    """What a batch [count, C, H, W] has in common, if anything."""
    contrast = _contrast(images[:_SAMPLE])
    if len(images) < 20 or max((contrast > 0).mean(), (contrast < 0).mean()) < _NEARLY_ALL:
        return None
    return "light on dark" if contrast.mean() > 0 else "dark on light"


def check_look(images: NDArray[Any], look: Look) -> None:
    """Warn if most of a batch [count, C, H, W] is the negative of what the network knows."""
    sign, known = (-1, "dark on light") if look == "dark on light" else (1, "light on dark")
    if (sign * _contrast(images[:_SAMPLE]) < -_CONTRAST).mean() > 0.5:
        files = ", or give image files to read_inputs, which does so" if look == "digit" else ""
        warn(f"the network learned from images that are {known}, and these are the opposite; invert them{files}")


def check_scale(values: NDArray[Any], white: float) -> None:
    """Warn if a batch for a network whose inputs reach `white` seems to have been divided by that."""
    is_like_pixels = white >= 100 and values[:1].size >= _LEAST_SIDE**2 and values.dtype.kind in "fb"
    if is_like_pixels and 0 < values.max() <= 1 and values.min() >= 0:
        warn(f"the inputs lie from 0 to 1, and the network takes them from 0 to {white:g}; do not normalise them")


def _contrast(images: NDArray[Any]) -> NDArray[np.float64]:
    """How much lighter each image is than its border, as a share of its range."""
    grey = images.astype(np.float64).mean(axis=1)
    if min(grey.shape[1:]) < _LEAST_SIDE:
        return np.zeros(len(grey))
    border = np.median(np.hstack([grey[:, 0], grey[:, -1], grey[:, :, 0], grey[:, :, -1]]), axis=1)
    spread = np.ptp(grey, axis=(1, 2))
    return np.asarray((grey.mean(axis=(1, 2)) - border) / np.where(spread > 0, spread, 1))
