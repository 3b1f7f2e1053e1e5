"""Legiest et al., Neural Network Quantisation for Faster Homomorphic Encryption: Tables I to III and Figure 1."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

import fewbits as fb
from fiw.layers import Conv, Dense, Reshape

from . import baseline, quantisation
from .baseline import Ring
from .quantisation import Study
from .timing import server_seconds, summary
from .workshop import Record, Workshop

_TIMED_BITS = (32, 8, 4, 2)
_AUTOMATIC_BITS = (8, 4, 2)
_CHECKED_MAPS = (5,)  # of the 50 in the last convolution; all of them take minutes on SEAL


def measure(shop: Workshop) -> Record:
    return {
        "mnist": measure_study(shop, quantisation.MNIST, baseline.MNIST_RING, _CHECKED_MAPS),
        "cifar10": measure_study(shop, quantisation.CIFAR, baseline.CIFAR_RING, ()),
    }


def measure_study(shop: Workshop, study: Study, ring: Ring, checked_maps: tuple[int, ...]) -> Record:
    """The 2-bit network is run on SEAL, cut down to each of `checked_maps`. Without any, no network is encrypted."""
    result, timed = quantisation.compare(shop, study), {}
    for bits in (bits for bits in _TIMED_BITS if bits in study.qat):
        net, widest = _network(shop, study, bits)
        entry: Record = {"moduli": _moduli(net, ring, widest), "operations": baseline.operations(net, ring)}
        if bits in _AUTOMATIC_BITS:
            entry["automatic"] = _automatic(net, widest if checked_maps else None)
        timed[str(bits)] = entry

    (net, widest), name = _network(shop, study, 2), study.qat_run(shop, 2).name
    checks = {
        str(maps): shop.remembered(f"{name}-seal{maps}", partial(run_on_seal, cut_down(net, maps), ring, widest))
        for maps in checked_maps
    }
    *data_primes, special = ring.q
    return result | {
        "ring": {"n": ring.n, "data_bits": math.prod(data_primes).bit_length(), "special_bits": special.bit_length()},
        "operation_s": baseline.operation_seconds(ring),
        "operations_with_zeros": baseline.operations(net, ring, zero_skipping=False),
        "timed": timed,
        "checks": checks,
    }


def cut_down(net: fb.Network, maps: int) -> fb.Network:
    """A network that ends in a convolution, a square and a dense layer, with only the first `maps` maps."""
    *first, conv, square, flatten, dense = net.nodes
    assert isinstance(conv.layer, Conv)
    assert isinstance(dense.layer, Dense)
    values = maps * math.prod(net.shapes[conv.name][1:])
    last = (
        replace(conv, layer=replace(conv.layer, weight=conv.layer.weight[:maps], bias=conv.layer.bias[:maps])),
        square,
        replace(flatten, layer=Reshape((values,))),
        replace(dense, layer=replace(dense.layer, weight=dense.layer.weight[:, :values])),
    )
    return replace(net, nodes=(*first, *last))


def run_on_seal(net: fb.Network, ring: Ring, x: NDArray[np.int64]) -> Record:
    """The time of all instances, and its prediction from the operations' costs just before and just after."""
    moduli = _moduli(net, ring, x)
    plan, before = baseline.their_plan(net, ring, moduli), baseline.operation_seconds(ring)
    measured_s = server_seconds(net, plan, "seal", x, repeats=1)
    counts, after = fb.operation_counts(plan), baseline.operation_seconds(ring)
    instance_s = (baseline.predicted_seconds(counts, before) + baseline.predicted_seconds(counts, after)) / 2
    return {"operations": counts, "measured_s": measured_s, "predicted_s": round(instance_s * len(moduli), 6)}


def _network(shop: Workshop, study: Study, bits: int) -> tuple[fb.Network, NDArray[np.int64]]:
    """A QAT network, and the test image that gives its widest logit."""
    run = study.qat_run(shop, bits)
    net = shop.network(run)
    return net, net.quantize(shop.data(run.dataset).test.x[[shop.tested(run)["widest"]]])


def _moduli(net: fb.Network, ring: Ring, widest: NDArray[np.int64]) -> tuple[int, ...]:
    return ring.moduli(int(np.abs(net(widest)).max()))


def _automatic(net: fb.Network, x: NDArray[np.int64] | None) -> Record:
    plan = fb.compile(net)
    return summary(plan) | ({} if x is None else {"measured_s": server_seconds(net, plan, x=x)})
