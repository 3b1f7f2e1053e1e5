"""The products with diagonals and the sums of rotations of a CKKS program, as a circuit."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.program.circuit import Circuit, Plaintexts, Products, Wire
from bfv_runtime.program.pairing import Pairs
from bfv_runtime.program.steps import Diagonals
from bfv_runtime.schemes.embedding import Slots
from bfv_runtime.schemes.geometry import Rotation

_Baby = tuple[int, Rotation]  # a wire's number, and its rotation
_Term = tuple[int, complex]  # a diagonal, and its factor


def diagonal_products(circuit: Circuit, step: Diagonals, tile: range, operands: list[Wire], pairs: Pairs) -> list[Wire]:
    """Each diagonal takes the scale that brings its product back to the usual one, whatever its source had."""
    is_mixed, imaginary = any(x.part for x in operands), set(pairs.values())
    wanted = circuit.params.scale * circuit.dropped(step.level) / (1 + is_mixed)
    outputs, rows = [output for output in tile if output not in imaginary], list[dict[_Baby, list[_Term]]]()
    for output in outputs:
        rows.append(row := dict[_Baby, list[_Term]]())
        for each, unit in [(output, 1), (pairs[output], 1j)] if output in pairs else [(output, 1)]:
            for baby, diagonal in step.rows[each]:
                x = operands[baby]
                factor = unit * (x.part or 1) * wanted / x.scale * 2.0**-step.shift
                row.setdefault((x.number, step.babies[baby][1]), []).append((diagonal, factor))
    place = {baby: index for index, baby in enumerate(sorted(set().union(*rows)))}
    wires = {x.number: x for x in operands}
    sums = [terms for row in rows for terms in row.values()]
    products = Products(
        step.level,
        [wires[number] for number, _ in place],
        [circuit.rotation_key(rotation, step.level) for _, rotation in place],
        [[place[baby] for baby in row] for row in rows],
        Plaintexts(len(sums), step.diagonals.shape[1], partial(_slots, step, sums)),
    )
    made = dict(zip(outputs, circuit.add(products, wanted * (1 + is_mixed), drops=1, count=len(rows)), strict=True))
    for real, other in pairs.items():
        made[real], made[other] = made[real]._replace(part=1), made[real]._replace(part=-1j)
    return [circuit.twice_real(made[output]) if is_mixed else made[output] for output in tile]


class RotatedSums:
    """Writes sums of rotations. The two sums that share a ciphertext are one."""

    def __init__(self, circuit: Circuit) -> None:
        self._circuit, self._shared = circuit, dict[tuple[_Baby, ...], Wire]()

    def __call__(self, terms: Sequence[tuple[Wire, Rotation]], level: int) -> Wire:
        first, name = terms[0][0], tuple((x.number, rotation) for x, rotation in terms)
        total = self._shared.pop(name, None) or self._circuit.rotate_sum(terms, level, first.scale)
        if first.part == 1:
            self._shared[name] = total
        return total._replace(part=first.part)


def _slots(step: Diagonals, sums: list[list[_Term]]) -> Slots:
    slots: NDArray[np.complex128] = np.zeros((len(sums), step.diagonals.shape[1]), dtype=np.complex128)
    for row, terms in zip(slots, sums, strict=True):
        for diagonal, factor in terms:
            row += step.diagonals[diagonal] * factor
    return slots
