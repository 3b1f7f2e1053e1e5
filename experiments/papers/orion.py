"""Ebel et al., Orion (the 2023 version): the layer microbenchmarks, packing density, and hoisting."""

from collections.abc import Iterable
from typing import Any, get_args

import fewbits as fb
from bfv_runtime.program import Hoisting

from .layers import batched, conv, dense
from .timing import at_full_q, server_seconds, summary
from .workshop import Record, Workshop

METHODS = ("orion-square", "orion-hybrid", "orion-partitioned")
_N, _LONG_Q = 8192, [42] * 4 + [46]
_MODULI = [30]  # bits; a product then spends most of a prime, as it spends a level in CKKS
_PAPERS_SLOTS = 32768
_SAME = (1, 1, 1, 1)


def kernels() -> dict[str, fb.Network]:
    """Three of each of the paper's classes: traditional, challenge and batched. Only 1024→256 is the paper's own."""
    small = conv((4, 8, 8), 4, (3, 3), padding=_SAME)
    return {
        "8@3x3 on 8x16x16, padded": conv((8, 16, 16), 8, (3, 3), padding=_SAME),
        "16@3x3 s2 on 8x16x16, padded": conv((8, 16, 16), 16, (3, 3), padding=_SAME, stride=(2, 2)),
        "1024→256": dense(1024, 256),
        "6@5x5 on 3x19x19": conv((3, 19, 19), 6, (5, 5)),
        "8@2x5 on 4x16x16": conv((4, 16, 16), 8, (2, 5)),
        "5@3x3 on 5x12x14, padded unevenly": conv((5, 12, 14), 5, (3, 3), padding=(0, 2, 1, 3)),
        "8 times 4@3x3 on 4x8x8, padded": batched(small, 8),
        "8 times 8@3x3 s2 on 4x8x8, padded": batched(conv((4, 8, 8), 8, (3, 3), padding=_SAME, stride=(2, 2)), 8),
        "8 times 128→32": batched(dense(128, 32), 8),
    }


def measure(_: Workshop) -> Record:
    layers = kernels()
    return {
        "kernels": {name: by_method(net) for name, net in layers.items()},
        "copies": by_copies(layers["1024→256"], (2, 4, 8, 16, 32), _PAPERS_SLOTS),
        "hoisting": by_hoisting(layers["8@3x3 on 8x16x16, padded"]),
    }


def by_method(net: fb.Network) -> Record:
    """Under the shortest q that each method needs, as at the paper's least level; and all under one long q."""
    return {
        method: {"short": _timed(net, method=method, n=_N), "long": _timed(net, method=method, n=_N, q=_LONG_Q)}
        for method in METHODS
    }


def by_copies(net: fb.Network, counts: Iterable[int], n: int) -> Record:
    """Hybrid++ with each number of copies of the input. With one copy it is the partitioned method."""
    options = {"n": n, "q": [48] * 4}
    found = {"1": _timed(net, method="orion-partitioned", **options)}
    return found | {str(count): _timed(net, method="orion-hybrid", copies=count, **options) for count in counts}


def by_hoisting(net: fb.Network) -> Record:
    options = {"method": "orion-partitioned", "n": _N, "q": _LONG_Q}
    return {hoisting: _timed(net, hoisting=hoisting, **options) for hoisting in get_args(Hoisting)}


def _timed(net: fb.Network, **options: Any) -> Record:
    """A q that is given is kept throughout."""
    plan = fb.compile(net, moduli=_MODULI, **options)
    plan = at_full_q(plan) if "q" in options else plan
    found = summary(plan)
    return {
        "rotations": found["rotations"],
        "products": found["products"],
        "primes": plan.params.top_level,
        "measured_s": server_seconds(net, plan),
    }
