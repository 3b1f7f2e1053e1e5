"""Rewrite a network over the reals into one that computes the same with fewer kinds of operation."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fewbits_base.arrays import Shape
from fiw.graph import INPUT, unused
from fiw.layers import Add, Reshape
from fiw.processing import InputSpec
from fiw.real.floatnet import SQUARE, FloatNet, FloatNode, Op, Quadratic, ScaleShift
from qat.export.absorb import IDENTITY, Absorber, is_identity

# Completing the square leaves a channel's linear term to weights that are scaled by its `a`. These are the least
# shares of the largest |a| that a channel with the largest |b| may have: in floats, and ahead of rounding.
_LEAST_FLOAT_SHARE = 2.0**-12
_LEAST_ROUNDED_SHARE = 2.0**-5
_FARTHEST_VERTEX = 2.0**20  # beyond it, the constant that completing the square takes off cancels too many digits


def on_integers(net: FloatNet, spec: InputSpec) -> FloatNet:
    """From a network on raw units, the same network on the integers of `spec`."""
    net.check_input(spec.shape)
    return after(ScaleShift(np.array(spec.scale), np.array(spec.offset)), "input.scale", net)


def after(affine: ScaleShift, name: str, net: FloatNet) -> FloatNet:
    """The network that applies `affine` to its input, and then `net`."""
    return net if is_identity(affine) else _behind(affine, name, net)


def after_reshape(shape: Shape, net: FloatNet) -> FloatNet:
    """The network that takes inputs of `shape`, and gives them to `net` in its own."""
    return replace(_behind(Reshape(net.input_shape), "input.shape", net), input_shape=shape)


def _behind(op: Op, name: str, net: FloatNet) -> FloatNet:
    name = unused(name, {node.name for node in net.nodes})
    nodes = (replace(node, inputs=tuple(name if n == INPUT else n for n in node.inputs)) for node in net.nodes)
    return FloatNet(net.input_shape, (FloatNode(name, op, (INPUT,)), *nodes))


def fold(net: FloatNet) -> FloatNet:
    """`net` with each ScaleShift and Quadratic absorbed into float weights and biases, where that is exact.

    A ScaleShift stays where it shifts a square or the input ahead of zero padding, or where no weights can take it.
    A Quadratic stays where some channel is linear, or all but linear. Plain squares are SQUARE itself.
    """
    expanded, _ = _expand(net, _LEAST_FLOAT_SHARE, split=False)
    absorber = Absorber(expanded, keep_steps=False)
    for name, affine in _affines(expanded, absorber):
        for early, late in _factorings(affine):
            back, ahead = absorber.backward(name, early), absorber.forward(name, late)
            if back is not None and ahead is not None:
                absorber.change(back | ahead | {name: IDENTITY})
                break
    return absorber.result()


def fold_for_export(net: FloatNet) -> tuple[FloatNet, dict[str, str]]:
    """`net` rewritten with no Quadratic but SQUARE, and the node of `net` that each new node comes from.

    Float weights take the per-channel scales that follow them, and biases take the shifts, so that each is rounded
    once. Quantised weights stay as they are.
    """
    expanded, origins = _expand(net, _LEAST_ROUNDED_SHARE, split=True)
    absorber = Absorber(expanded, keep_steps=True)
    for name, affine in _affines(expanded, absorber):
        if (changes := absorber.backward(name, affine)) is not None:
            absorber.change(changes | {name: IDENTITY})
    for name, affine in _affines(expanded, absorber):
        early, late = _shift_first(affine)
        if (changes := absorber.backward(name, early)) is not None:
            absorber.change(changes | {name: late})
    return absorber.result(), origins


def with_plain_squares(net: FloatNet) -> FloatNet:
    """The same function with no Quadratic but SQUARE, and with nothing absorbed."""
    return _expand(net, _LEAST_ROUNDED_SHARE, split=True)[0]


def _affines(net: FloatNet, absorber: Absorber) -> Iterator[tuple[str, ScaleShift]]:
    for node in net.nodes:
        if isinstance(op := absorber.op(node.name), ScaleShift):
            yield node.name, op


def _factorings(affine: ScaleShift) -> Iterator[tuple[ScaleShift, ScaleShift]]:
    """Pairs that give `affine` when applied in turn."""
    yield affine, IDENTITY
    yield IDENTITY, affine
    yield ScaleShift(affine.scale, np.zeros(1)), ScaleShift(np.ones(1), affine.shift)
    yield _shift_first(affine)


def _shift_first(affine: ScaleShift) -> tuple[ScaleShift, ScaleShift]:
    """s x + t as s (x + t / s). A channel whose scale is all but zero keeps its shift."""
    scale, shift = np.broadcast_arrays(affine.scale, affine.shift)
    live = np.abs(scale) > np.abs(scale).max() / _FARTHEST_VERTEX
    early = np.divide(shift, scale, out=np.zeros(len(scale)), where=live)
    return ScaleShift(np.ones(1), early), ScaleShift(affine.scale, np.where(live, 0.0, shift))


def _expand(net: FloatNet, least_share: float, *, split: bool) -> tuple[FloatNet, dict[str, str]]:
    """Write each Quadratic as a (x + h)^2 + k or, failing that and if `split`, as the sum of a x^2 + c and b x."""
    net.check_parameters()
    nodes: list[FloatNode] = []
    origins = {node.name: node.name for node in net.nodes}
    alias: dict[str, str] = {}

    def added(whole: str, role: str, op: ScaleShift | Add, *inputs: str) -> str:
        name = unused(f"{whole}.{role}", origins)
        origins[name] = whole
        nodes.append(FloatNode(name, op, inputs))
        return name

    for node in net.pruned().nodes:
        name, op, inputs = node.name, node.op, tuple(alias.get(source, source) for source in node.inputs)
        if not isinstance(op, Quadratic):
            nodes.append(FloatNode(name, op, inputs))
        elif not op.a.any():
            nodes.append(FloatNode(name, ScaleShift(op.b, op.c), inputs))
        elif _completes(op, least_share):
            h = op.b / np.where(op.a == 0, 1, 2 * op.a)
            shifted = added(name, "shift", ScaleShift(np.ones(1), h), *inputs)
            nodes.append(FloatNode(name, SQUARE, (shifted,)))
            alias[name] = added(name, "scale", ScaleShift(op.a, op.c - op.b * h / 2), name)
        elif split:
            nodes.append(FloatNode(name, SQUARE, inputs))
            curved = added(name, "scale", ScaleShift(op.a, op.c), name)
            alias[name] = added(
                name, "add", Add(), curved, added(name, "linear", ScaleShift(op.b, np.zeros(1)), *inputs)
            )
        else:
            nodes.append(FloatNode(name, op, inputs))
    return FloatNet(net.input_shape, tuple(nodes)), origins


def _completes(op: Quadratic, least_share: float) -> bool:
    a, b = np.abs(op.a), np.abs(op.b)
    return bool((b / _FARTHEST_VERTEX <= a).all() and (a / a.max() * b.max() >= least_share * b).all())
