"""Random shifts, turns, zooms and flips of raw images, ahead of the input quantiser."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from qat.training.errors import ConfigError
from qat.training.settings import TrainSettings


def augment(raw: NDArray[Any], settings: TrainSettings, rng: np.random.Generator) -> NDArray[Any]:
    """Each image of the batch under a transform of its own, in the dtype that it came in. Edges are repeated."""
    if not (settings.shift or settings.rotate or settings.zoom or settings.flip):
        return raw
    if raw.ndim != 4:
        raise ConfigError(
            f"shift, rotate, zoom and flip need images, but inputs have shape {raw.shape[1:]}; unset them"
        )
    count, _, height, width = raw.shape
    angle = np.radians(rng.uniform(-settings.rotate, settings.rotate, count))
    size = 1 + rng.uniform(-settings.zoom, settings.zoom, count)
    mirror = rng.choice([-1, 1] if settings.flip else [1], count)
    right, down = rng.integers(-settings.shift, settings.shift + 1, (2, count))
    cos, sin = size * np.cos(angle), size * np.sin(angle)
    # The grid runs from -1 to 1 along each axis, whatever its length.
    rows = [
        [mirror * cos, -sin * height / width, 2 * right / width],
        [mirror * sin * width / height, cos, 2 * down / height],
    ]
    transforms = torch.tensor(np.moveaxis(np.array(rows), -1, 0), dtype=torch.float32)
    grid = functional.affine_grid(transforms, list(raw.shape), align_corners=False)
    moved = functional.grid_sample(torch.tensor(raw).float(), grid, padding_mode="border", align_corners=False)
    return (moved.round() if raw.dtype == np.uint8 else moved).numpy().astype(raw.dtype)
