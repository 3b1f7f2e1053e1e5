"""Trace a model, then check the trace against it on other inputs."""

from collections.abc import Callable

import numpy as np

from fewbits_base.arrays import Shape
from fewbits_base.errors import NetworkError
from qat.channels import by_channel
from qat.floatnet import Floats
from qat.importing.graph import InputQuantiser, Traced

TracingRun = Callable[[Floats], tuple[Traced, Floats]]
"""Runs a model in float64 on a batch. Gives its trace, and its outputs ahead of any softmax or sigmoid."""

_TOLERANCE = 1e-6  # of the largest output; a model may hold parts of its arithmetic in float32


def checked_trace(run: TracingRun, shape: Shape, batches: tuple[int, int]) -> Traced:
    """The trace of a first batch, if it also computes what the model does on a second one."""
    rng = np.random.default_rng(0)
    traced, _ = run(rng.uniform(0, 1, (batches[0], *shape)))
    x = seen = rng.uniform(-2, 2, (batches[1], *shape))
    if traced.quantiser is not None:
        x, seen = _around_steps(rng, traced.quantiser, x.shape)
    _, outputs = run(x)
    with np.errstate(all="ignore"):
        ours, theirs = traced.net(seen), outputs.reshape(len(x), -1)
    finite = np.isfinite(theirs)
    largest = np.abs(theirs[finite]).max(initial=0)
    if ours.shape != theirs.shape or (np.abs(ours[finite] - theirs[finite]) > _TOLERANCE * largest).any():
        raise NetworkError(
            "the traced network does not compute what the model does; look for steps that tracing cannot follow: "
            "NumPy calls, in-place changes through a view, state kept between calls, or an unusual input quantiser"
        )
    return traced


def _around_steps(rng: np.random.Generator, quantiser: InputQuantiser, shape: Shape) -> tuple[Floats, Floats]:
    """Inputs that lie off the quantiser's steps, and the values that it must round them to."""
    scale, offset = (by_channel(values, len(shape) - 1) for values in (quantiser.scale, quantiser.offset))
    steps = rng.integers(*quantiser.range, size=shape, endpoint=True)
    return (steps + rng.uniform(-0.4, 0.4, shape)) * scale + offset, steps * scale + offset
