"""The program that a server runs: its steps, their order, and the packing of its inputs and logits."""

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
    "Combine",
    "Conceal",
    "Diagonals",
    "Hoisting",
    "Lookup",
    "RotateSum",
    "Square",
    "SquareSums",
    "Step",
    "has_keys",
    "key_levels",
]
