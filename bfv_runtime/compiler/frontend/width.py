"""How wide the plaintext moduli must be: by the proof, or by what a sample reaches."""

import math
from numbers import Integral

from numpy.typing import ArrayLike

from bfv_runtime.errors import ParameterError
from bfv_runtime.plan import Width
from fiw.bounds import Range
from fiw.network import Network


def choose_width(net: Network, policy: str, sample: ArrayLike | None, headroom_bits: int, check_bits: int) -> Width:
    """Under the "observed" policy a client accepts logits up to `headroom_bits` wider than the sample's. The moduli
    hold `check_bits` more, so that a logit which wrapped is unlikely to land among the accepted ones.
    """
    if policy not in ("proven", "observed"):
        raise ParameterError(f"width={policy!r} is unknown; pick 'proven' or 'observed'")
    if (policy == "observed") != (sample is not None):
        raise ParameterError("width='observed' and sample= go together; pass integer inputs like those to come")
    for name, bits, least in (("headroom_bits", headroom_bits, 0), ("check_bits", check_bits, 1)):
        if not isinstance(bits, Integral) or bits < least:
            raise ParameterError(f"{name} is {bits!r}; give a whole number of {least} or more")
    proven = net.proven_range
    if sample is not None:
        if not (logits := net(sample)).size:
            raise ParameterError("the sample is empty; pass integer inputs like those to come")
        bits = Range(int(logits.min()), int(logits.max())).bits + int(headroom_bits)
        if bits + check_bits < proven.bits:  # otherwise the proof is the cheaper policy
            return Width(Range(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1), bits + int(check_bits), proven=False)
    return Width(proven, proven.bits, proven=True)


def miss_chance(width: Width, moduli: tuple[int, ...]) -> float:
    """The share of residues that pass for a logit: the chance of missing one wrapped logit, taken to be uniform."""
    return 0.0 if width.proven else (width.accepted.high - width.accepted.low + 1) / math.prod(moduli)
