"""A program while it is being written, before it has parameters or levels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.compiler.stages import Squared
from bfv_runtime.packing import Packing
from bfv_runtime.program import AddPlain, Conceal, Square, Step
from fiw.graph import INPUT


@dataclass(frozen=True)
class Draft:
    """A whole program for ring degree `n`."""

    n: int
    packing: Packing
    steps: tuple[Step, ...]


class Writer:
    """Collects steps, and knows which value holds each stage."""

    def __init__(self, request_ciphertexts: int) -> None:
        self.steps: list[Step] = []
        self.value = {INPUT: 0}
        self.ciphertexts = {INPUT: request_ciphertexts}

    def add(self, step: Step) -> None:
        """Append a step. Its result is now what holds its layer."""
        self.steps.append(step)
        self.value[step.layer], self.ciphertexts[step.layer] = len(self.steps), step.outputs

    def square(self, stage: Squared) -> None:
        self.add(Square(layer=stage.name, sources=(self.value[stage.source],), count=self.ciphertexts[stage.source]))

    def bias(self, name: str, plaintexts: NDArray[np.object_]) -> None:
        if plaintexts.any():
            self.add(AddPlain(layer=name, sources=(self.value[name],), plaintexts=plaintexts))

    def finish(self, result: str, n: int, packing: Packing) -> Draft:
        self.add(Conceal(layer=result, sources=(self.value[result],), count=self.ciphertexts[result]))
        return Draft(n, packing, tuple(self.steps))
