"""Proposals for the certificate, from the semidefinite relaxation. Nothing here has to be right for a proof to hold.

The relaxation gives each variable a short vector in the unit ball in place of a number, and climbs the form by
projected gradient steps. At the top, the lengths of the gradients are the diagonal D of least trace with D >= Q.

A square that is known to stay under a ceiling may do better there than in the form. So each positive term keeps
only a share of its weight in the form, and that share falls for as long as the term's vector is over its ceiling.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fiw.proof.forms import Terms
from fiw.proof.rounding import Floats

Singles = NDArray[np.float32]

_MOMENTUM = 0.8
_SHARE_RATE = 0.3  # a share changes in each step by this power of the room under its ceiling
_SETTLING_STEPS = 4  # at the end, with the shares fixed
_VALUES_PER_CHUNK = 2**19
_TINY = np.float32(1e-18)


@dataclass(frozen=True)
class Effort:
    """How hard to try: the length of the vectors, the steps of the climb, and what is added to D for safety."""

    rank: int
    steps: int
    margin: float

    @staticmethod
    def for_forms(count: int) -> "Effort":
        """With many forms, give up a few percent of each bound for half the time."""
        return Effort(rank=10, steps=22, margin=0.008) if count <= 128 else Effort(rank=6, steps=16, margin=0.025)


@dataclass(frozen=True, eq=False)
class Proposal:
    """The weights [windows, rows, forms] that stay in each form, and diagonals [variables, forms] that may bound it."""

    weights: Floats
    diagonals: Floats


class _Operator:
    """Products with B and B', in float32 and scaled to entries of at most 1. Vectors are the last axis."""

    def __init__(self, terms: Terms) -> None:
        self.scale = np.abs(terms.matrix).max() or 1.0
        self.matrix = (terms.matrix / self.scale).astype(np.float32)
        self.squared = self.matrix**2
        self.variables = np.minimum(terms.variables, terms.size - 1)
        # Row i of `readers` lists the taps that read variable i, filled up with a tap that `gather` sets to zero.
        flat = terms.variables.ravel()
        taps = np.argsort(flat, kind="stable")[: np.count_nonzero(flat < terms.size - 1)]
        turn = np.arange(len(taps)) - np.searchsorted(flat[taps], flat[taps])
        self.readers = np.full((turn.max(initial=0) + 1, terms.size), flat.size - 1)
        self.readers[turn, flat[taps]] = taps

    def forward(self, vectors: Singles) -> Singles:
        return self.matrix @ vectors[self.variables]

    def backward(self, outputs: Singles) -> Singles:
        return self.gather(self.matrix.mT @ outputs)

    def gather(self, taps: Singles) -> Singles:
        """[windows, taps, vectors] -> the sum for each variable. Overwrites `taps`."""
        constant = taps[:, -1].sum(axis=0)
        taps[-1, -1] = 0
        result: Singles = taps.reshape(-1, taps.shape[2])[self.readers].sum(axis=0)
        result[-1] = constant
        return result


def propose(terms: Terms, weights: Floats, ceilings: Floats) -> Proposal:
    """For forms with `weights` [windows, rows, forms], whose squares stay under `ceilings` [windows, rows]."""
    operator, effort = _Operator(terms), Effort.for_forms(weights.shape[2])
    unit = np.abs(weights).max(axis=(0, 1))
    scaled, limits = (weights / unit).astype(np.float32), (ceilings / operator.scale**2).astype(np.float32)
    count = max(16, _VALUES_PER_CHUNK // (effort.rank * terms.variables.size))
    chunks = [_climb(operator, scaled[..., i : i + count].copy(), limits, effort) for i in range(0, len(unit), count)]
    shares, diagonals = (np.concatenate(parts, axis=-1) for parts in zip(*chunks, strict=True))
    return Proposal(weights * shares, diagonals * (unit * operator.scale**2))


def _climb(operator: _Operator, weights: Singles, ceilings: Singles, effort: Effort) -> tuple[Singles, Singles]:
    """The share of each weight that stays in the form, and the diagonals."""
    windows, rows, forms = weights.shape
    scales = operator.gather(operator.squared.mT @ np.abs(weights))  # how much each variable matters
    scales += 1e-6 * scales.mean(axis=0) + _TINY
    lowest = _eigenvalues(lambda v: operator.backward(weights * operator.forward(v)), scales, steps=8)[0]
    damping = (np.maximum(-lowest, 0.05) * scales)[:, None]  # the curvature that a stable step must allow for

    start = np.random.default_rng(0).standard_normal((len(scales), effort.rank, 1), dtype=np.float32)
    vectors = previous = np.repeat(start / _lengths(start), forms, axis=2)
    shares, positive = np.ones_like(weights), weights > 0
    for step in range(effort.steps + 1):
        ahead = vectors + (_MOMENTUM if step < effort.steps else 0) * (vectors - previous)
        outputs = operator.forward(ahead.reshape(len(ahead), -1)).reshape(windows, rows, effort.rank, forms)
        if step < effort.steps - _SETTLING_STEPS:
            room = ceilings[..., None] / (np.einsum("wrkf,wrkf->wrf", outputs, outputs) + _TINY)
            shares = np.where(positive, np.minimum(shares * np.clip(room, 0.25, 4) ** _SHARE_RATE, 1), shares)
        outputs *= (weights * shares)[:, :, None]
        gradient = operator.backward(outputs.reshape(windows, rows, -1)).reshape(vectors.shape)
        moved = gradient + damping * ahead
        previous, vectors = vectors, moved / np.maximum(_lengths(moved), damping)

    # Short of the top, D - Q still has negative eigenvalues. Raise D until it has none.
    kept, diagonals = weights * shares, _lengths(gradient)[:, 0]
    lift = diagonals + 0.3 * scales * (diagonals.sum(axis=0) / scales.sum(axis=0) + 1e-3)
    excess = _eigenvalues(lambda v: operator.backward(kept * operator.forward(v)) - diagonals * v, lift, steps=32)
    return shares, diagonals + (1.15 * np.maximum(excess[1], 0) + effort.margin) * lift


def _lengths(vectors: Singles) -> Singles:
    lengths: Singles = np.sqrt(np.einsum("nkf,nkf->nf", vectors, vectors))[:, None]
    return lengths


def _eigenvalues(times: Callable[[Singles], Singles], scales: Singles, steps: int) -> tuple[Singles, Singles]:
    """Lanczos estimates of the least and the greatest t with A v = t diag(scales) v, for each form's A = `times`."""
    steps, forms, root = min(steps, len(scales)), scales.shape[1], np.sqrt(scales)
    start = np.random.default_rng(1).standard_normal((len(scales), 1), dtype=np.float32)
    vector, previous = np.repeat(start / np.linalg.norm(start), forms, axis=1), np.zeros_like(scales)
    tridiagonal = np.zeros((forms, steps + 1, steps + 1), dtype=np.float32)
    for i in range(steps):
        image = times(vector / root) / root - tridiagonal[:, i, i - 1] * previous
        tridiagonal[:, i, i] = np.einsum("nf,nf->f", image, vector)
        image -= tridiagonal[:, i, i] * vector
        tridiagonal[:, i + 1, i] = np.sqrt(np.einsum("nf,nf->f", image, image))
        previous, vector = vector, image / (tridiagonal[:, i + 1, i] + np.float32(1e-9))
    values = np.linalg.eigvalsh(np.nan_to_num(tridiagonal[:, :-1, :-1], posinf=0, neginf=0)).astype(np.float32)
    return values[:, 0], values[:, -1]
