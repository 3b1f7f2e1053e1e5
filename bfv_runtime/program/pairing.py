"""Two real sums at the price of one: as the real and the imaginary part of a ciphertext.

A convolution is two products (compiler/lowering/blocks.py), with giant steps between them. The first makes a sum for
each tap, and all take the same rotations. So two taps can share a ciphertext, with complex weights, until the second
product picks them apart. That halves the first product and its giant steps, and changes no step of the program.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from bfv_runtime.program.steps import Diagonals, Lookup, RotateSum, Step

Pairs = dict[int, int]
"""The output that is the real part -> the one that is the imaginary part."""


def paired_outputs(steps: tuple[Step, ...]) -> dict[int, Pairs]:
    """By a product's index among the steps, the outputs that share a ciphertext.

    The imaginary error of a source reaches the other sum, so sources must be requests or tables, which have least.
    """
    real = {0, *(value for value, step in enumerate(steps, 1) if isinstance(step, Lookup))}
    readers = Counter(source for step in steps for source in step.sources)
    found = {}
    for first, step in enumerate(steps):
        if len(real) == 1 or not isinstance(step, Diagonals) or step.tile_starts or not real.issuperset(step.sources):
            continue
        giants = list[RotateSum]()
        for value, later in enumerate(steps[first + 1 :], first + 1):
            if later.sources != (value,) or readers[value] != 1:
                break
            if isinstance(later, Diagonals):
                found[first] = dict(_pairs(giants, steps[value - 1].outputs))
            if not (isinstance(later, RotateSum) and _reads_each_once(later)):
                break
            giants.append(later)
    return found


def _reads_each_once(step: RotateSum) -> bool:
    return set(Counter(source for row in step.rows for source, _ in row).values()) == {1}


def _pairs(giants: list[RotateSum], outputs: int) -> Iterator[tuple[int, int]]:
    """Two results of the giant steps can share a ciphertext if they are sums of the same shape."""

    def tree(depth: int, output: int) -> tuple[Hashable, list[int]]:
        if depth == 0:
            return (), [output]
        branches = [(rotation, *tree(depth - 1, source)) for source, rotation in giants[depth - 1].rows[output]]
        return tuple(branch[:2] for branch in branches), [leaf for *_, leaves in branches for leaf in leaves]

    alike = defaultdict[Hashable, list[list[int]]](list)
    for shape, leaves in (tree(len(giants), output) for output in range(outputs)):
        alike[shape].append(leaves)
    for each in alike.values():
        for real, imaginary in zip(each[::2], each[1::2], strict=False):
            yield from zip(real, imaginary, strict=True)
