"""Upper bounds on weighted sums of squares: set up the forms, ask for a proposal, and have it checked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fiw.proof import cones, relaxation
from fiw.proof.certificate import certify
from fiw.proof.cones import Cone, Indices, Stencil, Sums
from fiw.proof.forms import Terms, terms_over_box
from fiw.proof.rounding import Floats, round_up

_INFLATIONS = (1.0, 1.04, 1.25)  # of a proposed diagonal, tried in turn until the check accepts one


@dataclass(frozen=True, eq=False)
class Problem:
    """Sums constant + sum of weights * z^2, whose bounds hold at each of `positions`."""

    positions: Indices
    terms: Terms
    weights: Floats  # [windows, rows, sums]
    ceilings: Floats  # [windows, rows]: what each z^2 is known to stay under
    constant: Floats  # [sums]
    magnitude: Floats  # [sums], with every square at its ceiling: it covers the rounding in weights and constant

    @property
    def work(self) -> float:
        """An estimate of the time that `solve` takes, in floating-point operations of a matrix product."""
        windows, rows, taps = self.terms.matrix.shape
        effort = relaxation.Effort.for_forms(len(self.constant))
        climb = effort.rank * effort.steps * windows * (2 * rows * taps + 100 * (rows + taps))
        check = windows * (taps**2 * (rows + 50) + 5e5) + self.terms.size * (self.terms.front + 256) ** 2
        return len(self.constant) * float(climb + check) + 2e8

    def solve(self, known: Floats) -> Floats:
        """A proven upper bound on each sum; infinity where none was found that beats the `known` one."""
        bounds = np.full(len(known), np.inf)
        forms = np.flatnonzero((self.weights > 0).any(axis=(0, 1)))
        if not forms.size:
            return bounds
        weights = self.weights[..., forms]
        proposal = relaxation.propose(self.terms, weights, self.ceilings)
        rest = self.constant[forms] + np.einsum("wr,wrf->f", self.ceilings, np.maximum(weights - proposal.weights, 0))
        for inflation in _INFLATIONS:
            diagonals = proposal.diagonals * inflation
            due = np.isinf(bounds[forms]) & (rest + diagonals.sum(axis=0) < known[forms])
            if due.any():
                top = certify(self.terms, proposal.weights[..., due], diagonals[:, due])
                bounds[forms[due]] = round_up(rest[due] + top, top + 2 * self.magnitude[forms[due]])
        return bounds


def problems(members: Sequence[Cone], sums: Sums, inner: Stencil, box: Floats, ceilings: Floats) -> Iterator[Problem]:
    """The problems of one class of cones, whose ends are the squares of the outputs of `inner`.

    `box` [2, inputs] bounds the inputs of `inner`, and `ceilings` [members, ends] the squares. Positions that share
    a problem get the least box and ceilings that hold for them all.
    """
    positions = np.array([cone.position for cone in members])
    for chosen, reach, inputs in cones.share([cone.inner for cone in members if cone.inner]):
        highest = ceilings[chosen].max(axis=0)
        yield Problem(
            positions=positions[chosen],
            terms=terms_over_box(inner, reach, box[0, inputs].min(axis=0), box[1, inputs].max(axis=0)),
            weights=inner.by_window(reach, sums.weights),
            ceilings=inner.by_window(reach, highest[:, None])[..., 0],
            constant=sums.constant,
            magnitude=sums.magnitude(highest),
        )
