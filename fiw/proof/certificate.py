"""The check that accepts a bound on a quadratic form.

For any diagonal D >= 0 and any matrix L at all, let R = D - Q - L L'. Where every |w_i| <= 1,

    w' Q w  =  w' D w - |L' w|^2 - w' R w  <=  trace(D) + sum of |R_ij|.

So nothing rests on how D or L was found. If D - Q is positive definite, its Cholesky factor makes R tiny. R is what
is left of D - Q after the elimination below, which works on square blocks and never stores those that stay zero.
"""

from contextlib import suppress
from itertools import combinations_with_replacement, pairwise

import numpy as np

from fiw.proof.cones import Indices
from fiw.proof.forms import Terms
from fiw.proof.rounding import Floats, round_up

_VALUES_PER_CHUNK = 2**23
_MAX_GAP = 6  # zeros across a gap this small cost less than one more product

Piece = tuple[int, slice, Floats]
"""A block, a run of variables in it, and their columns of a window's matrix."""
Blocks = dict[tuple[int, int], Floats]
"""The lower triangle of symmetric matrices: (i, j) with i >= j -> [forms, rows, columns]."""


def certify(terms: Terms, weights: Floats, diagonals: Floats) -> Floats:
    """Proven upper bounds on the forms with `weights` [windows, rows, forms], given `diagonals` [variables, forms].

    A bound is infinite where the diagonal is too small.
    """
    diagonals = np.maximum(diagonals, 0)
    block = 128 if terms.front > 400 else 32
    edges = np.array([*range(0, terms.size - 1, block), terms.size - 1, terms.size])
    pieces = [_pieces(terms, window, edges) for window in range(len(terms.matrix))]
    count = max(1, _VALUES_PER_CHUNK // (terms.size * (terms.front + block)))
    bounds = []
    for start in range(0, weights.shape[2], count):
        c, d = weights[..., start : start + count], diagonals[:, start : start + count]
        residual, factor_magnitude = _eliminate(_assemble(pieces, edges, c, d), len(edges) - 1)
        form_magnitude = np.einsum("wr,wrf->f", terms.magnitudes**2, np.abs(c))
        total = d.sum(axis=0) + residual
        bounds.append(round_up(total, 2 * total + form_magnitude + factor_magnitude))
    return np.concatenate(bounds)


def _pieces(terms: Terms, window: int, edges: Indices) -> list[Piece]:
    """A window's taps, cut into runs of nearby variables that each lie in one block."""
    taps = np.argsort(terms.variables[window], kind="stable")
    taps = taps[terms.variables[window, taps] < terms.size]
    variables = terms.variables[window, taps]
    blocks = np.searchsorted(edges, variables, side="right") - 1
    cuts = np.flatnonzero((np.diff(variables) > _MAX_GAP) | (np.diff(blocks) != 0)) + 1
    pieces = []
    for a, b in pairwise([0, *cuts.tolist(), len(taps)]):
        places = variables[a:b] - edges[blocks[a]]
        columns = np.zeros((terms.matrix.shape[1], places[-1] - places[0] + 1))
        columns[:, places - places[0]] = terms.matrix[window][:, taps[a:b]]  # a window reads no variable twice
        pieces.append((int(blocks[a]), slice(places[0], places[-1] + 1), columns))
    return pieces


def _assemble(pieces: list[list[Piece]], edges: Indices, weights: Floats, diagonals: Floats) -> Blocks:
    """D - Q."""
    sizes = np.diff(edges).tolist()
    blocks = {(i, i): diagonals[a:b].T[:, None] * np.eye(b - a) for i, (a, b) in enumerate(pairwise(edges))}
    for window, c in zip(pieces, weights, strict=True):
        for i, rows, left in window:
            weighted = (c.T[:, None] * left.T).reshape(-1, len(left))
            for j, columns, right in window:
                if j <= i:
                    if (i, j) not in blocks:
                        blocks[i, j] = np.zeros((c.shape[1], sizes[i], sizes[j]))
                    blocks[i, j][:, rows, columns] -= (weighted @ right).reshape(c.shape[1], left.shape[1], -1)
    return blocks


def _eliminate(blocks: Blocks, count: int) -> tuple[Floats, Floats]:
    """Subtract L L' for an approximate Cholesky factor L. Gives the sum of |R| and the sum of |L| |L|'."""
    residual, magnitude = np.zeros((2, len(blocks[0, 0])))
    for k in range(count):
        factor = {k: _cholesky(blocks[k, k])}
        if below := [i for i in range(k + 1, count) if (i, k) in blocks]:
            inverse = _invert(factor[k]).mT.copy()
            factor |= {i: blocks[i, k] @ inverse for i in below}
        for j, i in combinations_with_replacement(factor, 2):
            product = factor[i] @ factor[j].mT
            blocks[i, j] = np.subtract(blocks.get((i, j), 0), product, out=product)
        residual += sum((1 if i == k else 2) * np.abs(blocks.pop((i, k))).sum(axis=(1, 2)) for i in factor)
        magnitude += np.square(sum(np.abs(part).sum(axis=1) for part in factor.values())).sum(axis=1)
    return residual, magnitude


def _cholesky(matrices: Floats) -> Floats:
    """The factor of each matrix, or NaNs where it is not positive definite."""
    factors = np.full(matrices.shape, np.nan)
    for factor, matrix in zip(factors, matrices, strict=True):
        with suppress(np.linalg.LinAlgError):
            factor[:] = np.linalg.cholesky(matrix)
    return factors


def _invert(lower: Floats) -> Floats:
    """The inverses of lower triangular matrices, by halves: NumPy has no triangular solver."""
    if (half := lower.shape[1] // 2) <= 8:
        return np.asarray(np.linalg.inv(lower), dtype=np.float64)
    inverse = np.zeros_like(lower)
    inverse[:, :half, :half] = first = _invert(lower[:, :half, :half])
    inverse[:, half:, half:] = second = _invert(lower[:, half:, half:])
    inverse[:, half:, :half] = -second @ lower[:, half:, :half] @ first
    return inverse
