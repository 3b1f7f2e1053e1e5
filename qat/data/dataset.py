"""A data set in memory: raw inputs and their labels, in three splits."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Shape
from fiw.processing import Task

Redraw = Callable[[NDArray[np.intp]], NDArray[Any]]
"""Gives the inputs of these indices anew, from a data set that augments them at random."""


@dataclass(frozen=True, eq=False)
class Split:
    """Raw inputs (uint8 images [count, C, H, W], or float64 features), and a label or a target for each."""

    x: NDArray[Any]
    y: NDArray[Any]

    def __len__(self) -> int:
        return len(self.y)

    def take(self, indices: NDArray[np.intp] | slice) -> "Split":
        """The chosen examples."""
        return Split(self.x[indices], self.y[indices])


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labels are int64 indices into `class_names`; for regression they are float64.

    With several labels or targets, each example has a row of them, and `class_names` names its entries.
    """

    name: str
    train: Split
    validation: Split
    test: Split
    task: Task = "classes"
    class_names: tuple[str, ...] | None = None
    feature_names: tuple[str, ...] | None = None
    path: Path | None = None  # of the user's file or folder, which a run must not write over
    ranges: tuple[tuple[float, float] | None, ...] | None = None  # of each feature or channel, where the user set one
    given_shape: Shape | None = None  # of one input, before its channels were put first
    redraw: Redraw | None = None  # of the training split

    @property
    def outputs(self) -> int:
        """How many outputs a network for this data has."""
        return len(self.class_names or ()) if self.task == "classes" else self.train.y[:1].size or 1


def hold_out(split: Split, share: float, seed: int) -> tuple[Split, Split]:
    """Cut a random `share` off `split`. Returns the rest and that part, each in its old order."""
    order = np.random.default_rng(seed).permutation(len(split))
    count = max(1, round(share * len(split)))
    return split.take(np.sort(order[count:])), split.take(np.sort(order[:count]))
