"""The encrypted inference of Legiest et al.: their packing and parameters on stock SEAL, and a model of its time."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from time import process_time
from typing import Any

import numpy as np
import seal

import fewbits as fb
from bfv_runtime.backends.base import ScalarRows
from bfv_runtime.backends.seal import SealBackend
from bfv_runtime.client.ciphers import SealCipher
from bfv_runtime.plan import Width
from bfv_runtime.program import Diagonals
from bfv_runtime.schemes.bfv import BfvParams
from bfv_runtime.schemes.keyswitch import RELINEARISATION
from bfv_runtime.schemes.security import MAX_Q_BITS
from fiw.bounds import Range
from fiw.layers import Conv, Dense
from fiw.primes import primes_below, primes_from

from .timing import at_full_q

_ROUND_SIZE = 16  # weights that are encoded at a time


@dataclass(frozen=True)
class Ring:
    """A degree of the paper's Table III, and its plaintext moduli in the order in which they are added."""

    n: int
    listed: tuple[int, ...]
    narrow: int | None = None  # a smaller modulus, for networks that fit into it alone

    @property
    def q(self) -> tuple[int, ...]:
        """SEAL's default data primes, which are the paper's, and the largest special prime that our limit allows."""
        *data, _ = (prime.value() for prime in seal.CoeffModulus.BFVDefault(self.n))
        return *data, next(primes_below(2 ** MAX_Q_BITS[self.n] // math.prod(data), self.n))

    def moduli(self, largest: int) -> tuple[int, ...]:
        """The fewest that hold logits up to `largest` of either sign. After the listed ones come the next primes."""
        if self.narrow is not None and self.narrow > 2 * largest:
            return (self.narrow,)
        primes: Iterator[int] = chain(self.listed, primes_from(max(self.listed) + 1, self.n))
        moduli: tuple[int, ...] = (next(primes),)
        while math.prod(moduli) <= 2 * largest:
            moduli += (next(primes),)
        return moduli


MNIST_RING = Ring(16384, (35184371138561,), narrow=1073643521)
CIFAR_RING = Ring(32768, (1376257, 1769473, 2424833, 2752513, 3604481, 3735553, 5767169, 6750209, 8257537, 6946817))


def their_plan(net: fb.Network, ring: Ring, moduli: tuple[int, ...]) -> fb.Plan:
    """No prime of q is dropped, and each weight is encoded when it is needed.

    The compiler refuses moduli that leave no bit over to detect a wrapped logit, so they are put in afterwards.
    """
    plan, half = fb.compile(net, method="legiest", n=ring.n, q=ring.q), math.prod(moduli) // 2
    accepted = Range(-half, half)
    width = Width(accepted, accepted.bits, proven=False)
    spec = replace(plan.client_spec, params=BfvParams(ring.n, ring.q, moduli), width=width)
    steps = (
        replace(step, stored=False, round_size=_ROUND_SIZE) if isinstance(step, Diagonals) else step
        for step in plan.steps
    )
    return at_full_q(replace(plan, client_spec=spec, steps=tuple(steps), miss_chance=1.0))


def operations(net: fb.Network, ring: Ring, *, zero_skipping: bool = True) -> dict[str, int]:
    """Of one instance. They depend only on which weights are zero, so the weights' signs are compiled."""
    nodes = tuple(
        replace(node, layer=replace(node.layer, weight=np.sign(node.layer.weight), bias=np.sign(node.layer.bias)))
        if isinstance(node.layer, Conv | Dense)
        else node
        for node in net.nodes
    )
    plan = fb.compile(replace(net, nodes=nodes), method="legiest", n=ring.n, q=ring.q, zero_skipping=zero_skipping)
    return fb.operation_counts(plan)


def operation_seconds(ring: Ring, repeats: int = 5) -> dict[str, float]:
    """The median CPU time of each operation on stock SEAL, under the full q. A product includes the encoding."""
    params = BfvParams(ring.n, ring.q, ring.listed[:1])
    level, t, cipher = params.top_level, params.moduli[0], SealCipher(params)
    evaluator = SealBackend(params, cipher.evaluation_keys({1: level, RELINEARISATION: level})).evaluator(t)
    slots = np.random.default_rng(0).integers(-1, 2, ring.n)
    x = evaluator.load(cipher.encrypt(slots, 0))
    double = ScalarRows(*(np.array(each) for each in ([0, 1], [0], [2], [0])))

    def products() -> None:
        row = [(baby, evaluator.encode(slots, level)) for baby in range(_ROUND_SIZE)]
        evaluator.diagonal_products([(x, 0)] * _ROUND_SIZE, [row], level)

    def seconds(work: Callable[[], Any], count: int = 1) -> float:
        times = []
        for _ in range(repeats):
            start = process_time()
            work()
            times.append(process_time() - start)
        return round(float(np.median(times)) / count, 6)

    addition = seconds(lambda: evaluator.rotate_sum([(x, 0)] * (_ROUND_SIZE + 1), level), _ROUND_SIZE)
    return {
        "rotations": seconds(lambda: evaluator.rotations([(x, 1)], level)),
        "plaintext products": round(seconds(products, _ROUND_SIZE) - addition, 6),
        "scalar products": seconds(lambda: evaluator.combine([x], double, level)),
        "additions": addition,
        "plaintext additions": seconds(lambda: evaluator.add_plain(x, slots)),
        "squares": seconds(lambda: evaluator.square(x)),
        "relinearisations": 0.0,  # each square has one, and its time includes it
    }


def predicted_seconds(counts: Mapping[str, int], costs: Mapping[str, float]) -> float:
    """Of one instance."""
    return sum(count * costs[name] for name, count in counts.items())
