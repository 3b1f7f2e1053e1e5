"""How many low bits of a request and of a response lie under the noise, so that they need not be sent."""

import math
from bisect import bisect_left
from collections.abc import Callable

from bfv_runtime.compiler.bfv.noise import MARGIN_BITS, Ends, NoiseModel, budget_of
from bfv_runtime.plan.spec import Transport
from bfv_runtime.schemes.bfv import FLOODED_BUDGET_BITS, BfvParams
from bfv_runtime.schemes.forms import KEPT_BITS, Trims

PRICE_BITS = 0.25
"""Of the final budget, which trimming the request may cost; and as much again for the response."""


def transport_for(
    model: NoiseModel, params: BfvParams, levels: list[int], flooding_bits: int
) -> tuple[Transport, list[float]]:
    """The transport, and the budget that is left under it after each step."""
    t, most = params.moduli[-1], params.q[0].bit_length() - KEPT_BITS

    def budgets(ends: Ends) -> list[float]:
        return model.with_ends(ends).budgets(params.basis, t, levels)

    def both(bits: int) -> Trims:
        return bits, max(bits - math.ceil(math.log2(2 * params.n / 3) / 2), 0)  # the second is multiplied by the secret

    def largest(fits: Callable[[int], bool]) -> int:
        return bisect_left(range(1, most + 1), True, key=lambda bits: not fits(bits))

    def affordable(ends_for: Callable[[int], Ends]) -> int:
        least = max(budgets(ends_for(0))[-1] - PRICE_BITS, MARGIN_BITS)
        return largest(lambda bits: budgets(ends_for(bits))[-1] >= least)

    planned = model.ends.public_key
    if flooding_bits:  # they are trimmed after that, and may cost one bit of what it leaves
        unit = t / math.prod(map(float, params.q[: levels[-1]]))
        response = both(largest(lambda bits: budget_of(model.trimming(both(bits)) * unit) >= FLOODED_BUDGET_BITS))
    else:
        response = both(affordable(lambda bits: Ends(planned, response_trims=both(bits))))
    counted = (0, 0) if flooding_bits else response
    secret = Ends(False, (affordable(lambda bits: Ends(False, (bits, 0), counted)), 0), counted)
    public = Ends(True, both(affordable(lambda bits: Ends(True, both(bits), counted))), counted)
    public_trims = public.request_trims if budgets(public)[-1] >= MARGIN_BITS else None
    left = list(map(min, budgets(secret), budgets(public))) if planned else budgets(secret)
    if flooding_bits:
        left[-1] = FLOODED_BUDGET_BITS - 2
    return Transport(secret.request_trims[0], public_trims, response, flooding_bits), left
