"""Kim and Guyot's method: each convolution runs within the bootstrap ahead of its activation.

An image lies pixel after pixel in the coefficients, with zeros behind each row for the padding. A stride takes an
extraction first, which moves the pixels between two steps into further channels. What is left has no stride.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bfv_runtime.compiler.approximate.fitting import bases
from bfv_runtime.compiler.approximate.stages import Curve, Stage, Stages
from bfv_runtime.compiler.approximate.styles import Style, Written
from bfv_runtime.compiler.approximate.ways import Bootstrapped, Composite
from bfv_runtime.compiler.ckks.grids import in_lanes
from bfv_runtime.compiler.ckks.sums import sampled, spread
from bfv_runtime.compiler.frontend.stages import Indices
from bfv_runtime.compiler.frontend.sums import Sum
from bfv_runtime.compiler.layouts import Layout, all_kept, compact, power_of_two
from bfv_runtime.compiler.lowering.diagonals import by_diagonals
from bfv_runtime.compiler.lowering.draft import Writer
from bfv_runtime.compiler.lowering.folds import BitFolds
from bfv_runtime.compiler.options import Options
from bfv_runtime.program import Bootstrap
from bfv_runtime.program.approximate_steps import MAX_LANES, fixed_point
from bfv_runtime.program.coefficients import convolved
from bfv_runtime.schemes.embedding import bit_reversal
from fewbits_base.arrays import Shape
from fewbits_base.errors import CapacityError
from fiw.graph import INPUT

_COMPOSITES = ((8, 8), (16, 16), (8, 8, 16), (16, 16, 16))
_REMEDY = "method='coefficient' takes a chain of convolutions with no shortcuts; pick another method"


@dataclass(frozen=True, eq=False)
class _Convolution:
    """For each weight of a stage: its output's lane, its operand's, and how many rows and columns away that lies."""

    source: Shape
    shape: Shape
    stride: Shape
    entries: Indices

    @classmethod
    def of(cls, stage: Stage, shapes: dict[str, Shape]) -> "_Convolution | None":
        x = stage.sum
        if stage.curve is None or len(x.shape) != 3:
            return None
        if len(x.matrices) > 1 or len(source := shapes[x.matrices[0].source]) != 3:
            raise CapacityError(f"{stage.label}: {_REMEDY}")
        (matrix,) = x.matrices
        (output, y, column), stride = np.unravel_index(matrix.rows, x.shape), x.strides[matrix.source]
        lane, source_y, source_column = _coarse(source, stride)[:, matrix.columns]
        return cls(source, x.shape, stride, np.stack([output, lane, source_y - y, source_column - column]))

    def least(self) -> tuple[int, int, int]:
        """The rows, the pitch and the lanes that it needs."""
        (lanes, height, width), columns = _coarse(self.source, self.stride).max(axis=1) + 1, self.entries[3]
        pitch = max(width - min(columns.min(), 0), self.shape[2] + max(columns.max(), 0))
        return max(height, self.shape[1]), power_of_two(int(pitch)), power_of_two(int(max(lanes, self.shape[0], 4)))


class InCoefficients(Style):
    may_level, clears = False, True

    def __init__(self, stages: Stages, n: int, options: Options) -> None:
        super().__init__(stages, n, options)
        self._layouts, self._sizes = dict[str, Layout](), dict[str, tuple[int, int]]()  # the pitch and the lanes

    @classmethod
    def span(cls, stages: Stages, options: Options) -> int:
        shapes = stages.shapes
        found = filter(None, (_Convolution.of(stage, shapes) for stage in stages.stages))
        return max([super().span(stages, options), *(power_of_two(int(np.prod(each.least()))) for each in found)])

    @staticmethod
    def ladder(curve: Curve) -> Iterator[list[Bootstrapped]]:
        if not curve.is_relu:
            return Style.ladder(curve)
        return ([Composite(curve, basis, lengths) for basis in bases(2)] for lengths in _COMPOSITES)

    def request(self) -> Layout:
        first = self._stages.stages[0]
        if conv := _Convolution.of(first, self._shapes):
            self._sizes[INPUT] = sizes = conv.least()[1:]
            self._layouts[INPUT] = self._layout(first, conv.source, conv.stride, *sizes)
        else:
            self._layouts[INPUT] = compact(all_kept(self._stages.input_shape), self.slots)
        return self._layouts[INPUT]

    def write(self, writer: Writer, stage: Stage, x: Sum) -> Written:
        sources = [self._layouts[each.source] for each in x.matrices]
        values = [writer.value[each.source] for each in x.matrices]
        if (conv := _Convolution.of(stage, self._shapes)) is None:
            whole = x.as_stage(stage.label)
            lowering = by_diagonals(sampled(whole), sources, compact(whole.kept, self.slots), self._context)
            self._layouts[stage.name] = lowering.layout
            return Written(lowering.layout, lowering.write(writer, whole, sources, tuple(values)))
        name, (value,), (_, pitch, lanes) = x.matrices[0].source, values, conv.least()
        if conv.stride == (1, 1) and name in self._sizes and min(np.subtract(self._sizes[name], (pitch, lanes))) >= 0:
            pitch, lanes = self._sizes[name]
        wanted = self._layout(stage, conv.source, conv.stride, pitch, lanes)
        if wanted != sources[0] or name not in self._sizes:
            moves = Sum.of(name, conv.source).as_stage(stage.label)
            extraction = by_diagonals(moves, sources, wanted, self._context, [BitFolds()])
            value = extraction.write(writer, moves, sources, (value,))
        self._sizes[stage.name] = pitch, lanes
        self._layouts[stage.name] = layout = self._layout(stage, conv.shape, (1, 1), pitch, lanes)
        return Written(layout, value, self._fields(stage, conv, wanted, layout))

    def _layout(self, stage: Stage, shape: Shape, stride: Shape, pitch: int, lanes: int) -> Layout:
        lane, y, x = _coarse(shape, stride)
        if lanes > MAX_LANES or (coefficients := (y * pitch + x) * lanes + lane).max() >= self.slots:
            raise CapacityError(f"{stage.label}: its image does not fit one polynomial; pick another method")
        return in_lanes(bit_reversal(self.slots)[coefficients], self.slots, self.slots)

    def _fields(self, stage: Stage, conv: _Convolution, source: Layout, layout: Layout) -> dict[str, object]:
        """The convolution's fields of the Bootstrap step. Refuses a sum that turns out to be no convolution."""
        pitch, lanes = self._sizes[stage.name]
        output, lane, rows, columns = conv.entries
        (matrix,) = stage.sum.matrices
        taps, tap = np.unique(rows * pitch + columns, return_inverse=True)
        kernel = np.zeros((len(taps), lanes, lanes))
        kernel[tap, output, lane] = matrix.weights
        both, shift = fixed_point(np.append(spread(layout, stage.sum.bias, 0, self.slots, self.slots), kernel))
        bias, integers = both[: self.slots], both[self.slots :].reshape(kernel.shape)
        step = Bootstrap(layer="", sources=(), count=1, period=1, kernel=integers, taps=taps, bias=bias, shift=shift)
        trial = np.random.default_rng(0).normal(size=len(source.address))
        wanted = np.bincount(matrix.rows, matrix.weights * trial[matrix.columns], len(layout.address))
        found = convolved(step, spread(source, trial, 0, self.slots, self.slots)[0])
        if not np.allclose(found[layout.address], wanted):
            raise CapacityError(f"{stage.label}: {_REMEDY}")
        return {"kernel": integers, "taps": taps, "bias": bias, "shift": shift}


def _coarse(shape: Shape, stride: Shape) -> Indices:
    """The lane, the row and the column of each value of an image, once the pixels between two steps are channels."""
    channel, y, x = np.indices(shape).reshape(3, -1)
    return np.stack([(y % stride[0] * stride[1] + x % stride[1]) * shape[0] + channel, y // stride[0], x // stride[1]])
