"""Trace a model, then check the trace against it on other inputs."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np

from fewbits_base.arrays import Shape
from fewbits_base.errors import NetworkError
from fewbits_base.readers.arrays import looks_channels_last
from fiw.graph import INPUT
from fiw.layers import MaxPool
from fiw.real.activations import Quantiser
from fiw.real.channels import by_channel
from fiw.real.floatnet import FloatNet, FloatPool, Floats, Weighted, apply
from qat.importing.graph import InputQuantiser, Traced
from qat.importing.refusals import UnsupportedModelError

TracingRun = Callable[[Floats, bool], tuple[Traced, Floats]]
"""Runs a model in float64 on a batch, whose channels may be last. Gives its trace, and its outputs ahead of any
softmax or sigmoid."""

_TOLERANCE = 1e-6  # of the largest value; a model may hold parts of its arithmetic in float32


def in_its_layout(trace: Callable[[bool], Traced], shape: Shape) -> Traced:
    """`trace(channels_last)`. The channels are last if only that works, or if an RGB image is just flattened."""
    may_be_last = len(shape) in (2, 3) and shape[-1] > 1
    try:
        traced = trace(False)
    except UnsupportedModelError as first:
        if not may_be_last:
            raise
        try:
            return trace(True)
        except UnsupportedModelError as second:
            raise min(first, second, key=lambda error: len(error.layers)) from None
    shapes = traced.net.shapes
    slides = (
        isinstance(n.op, Weighted | FloatPool | MaxPool) and shapes[n.inputs[0]] == shape for n in traced.net.nodes
    )
    with suppress(UnsupportedModelError):
        return trace(True) if may_be_last and looks_channels_last(shape) and not any(slides) else traced
    return traced


def checked_trace(run: TracingRun, shape: Shape, batches: tuple[int, int]) -> Traced:
    """The trace of a first batch, if it also computes what the model does on a second one."""
    rng = np.random.default_rng(0)
    first = rng.uniform(0, 1, (batches[0], *shape))
    traced = in_its_layout(lambda channels_last: run(first, channels_last)[0], shape)
    x = rng.uniform(-2, 2, (batches[1], *traced.net.input_shape))
    if traced.quantiser is not None:
        x = _around_steps(rng, traced.quantiser, x.shape)
    second, outputs = run(np.moveaxis(x, 1, -1).copy() if traced.channels_last else x, traced.channels_last)
    with np.errstate(all="ignore"):
        if not _agrees(traced.complete, x, second.observed, outputs.reshape(len(x), -1)):
            raise NetworkError(
                "the traced network does not compute what the model does; look for steps that tracing cannot follow: "
                "NumPy calls, in-place changes through a view, state kept between calls, or an unusual quantiser"
            )
    return traced


def _agrees(net: FloatNet, x: Floats, observed: Mapping[str, Floats], theirs: Floats) -> bool:
    """Whether `net` gives the model's `observed` values, and `theirs` at its end.

    A value on the edge of a step may round either way, so `net` goes on from each quantiser with the model's values.
    """
    values = {INPUT: np.moveaxis(x, 0, -1)}
    for node in net.nodes:
        first, *others = (values[name] for name in node.inputs)
        values[node.name] = apply(node.op, first, *others)
        if (given := observed.get(node.name)) is None:
            continue
        least = most = values[node.name]
        if isinstance(node.op, Quantiser):
            least, most = (apply(node.op, first + side * _margin(first)) for side in (-1, 1))
        if given.shape != least.shape or ((given < least - _margin(given)) | (given > most + _margin(given))).any():
            return False
        values[node.name] = given
    ours = values[net.output].reshape(-1, len(x)).T
    return ours.shape == theirs.shape and not (np.abs(ours - theirs)[np.isfinite(theirs)] > _margin(theirs)).any()


def _margin(values: Floats) -> float:
    return _TOLERANCE * float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _around_steps(rng: np.random.Generator, quantiser: InputQuantiser, shape: Shape) -> Floats:
    """Inputs that lie off the quantiser's steps, all over its range."""
    scale, offset = (by_channel(values, len(shape) - 1) for values in (quantiser.scale, quantiser.offset))
    steps = rng.integers(*quantiser.range, size=shape, endpoint=True)
    return np.asarray((steps + rng.uniform(-0.4, 0.4, shape)) * scale + offset)
