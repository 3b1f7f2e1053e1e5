"""The program that a server runs: its steps, their order, and the packing of its inputs and logits."""

from bfv_runtime.program.approximate_steps import ApproximateStep, Bootstrap, Chebyshev, Fourier, Product
from bfv_runtime.program.base import CkksOnly
from bfv_runtime.program.steps import (
    AddPlain,
    Combine,
    Conceal,
    Diagonals,
    Hoisting,
    Lookup,
    RotateSum,
    Square,
    SquareSums,
    Step,
    has_keys,
    key_levels,
)

__all__ = [
    "AddPlain",
    "ApproximateStep",
    "Bootstrap",
    "Chebyshev",
    "CkksOnly",
    "Combine",
    "Conceal",
    "Diagonals",
    "Fourier",
    "Hoisting",
    "Lookup",
    "Product",
    "RotateSum",
    "Square",
    "SquareSums",
    "Step",
    "has_keys",
    "key_levels",
]
