"""Choose the integers that stand for a model's raw input."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fewbits_base.arrays import Shape, finite_numbers
from fewbits_base.checks import check_within, name_tuple
from fewbits_base.errors import InputError
from fiw.processing import InputSpec, OutOfRange
from fiw.real.floatnet import Floats, ScaleShift
from qat.importing.graph import InputQuantiser

InputRange = tuple[ArrayLike, ArrayLike]
"""The least and the greatest raw value: two numbers, or two lists with an entry for each channel or feature."""


@dataclass(frozen=True, eq=False)
class RawInput:
    """What a user says of the raw input. The model itself takes (raw - mean) / std."""

    shape: Shape
    range: InputRange | None = None
    input_bits: int | None = None
    mean: ArrayLike = 0.0
    std: ArrayLike = 1.0
    out_of_range: OutOfRange | None = None
    feature_names: Iterable[str] | None = None

    @property
    def mean_and_std(self) -> tuple[Floats, Floats]:
        """Both, checked, as per-channel arrays."""
        mean, std = self._per_channel(self.mean, "mean"), self._per_channel(self.std, "std")
        if (std <= 0).any():
            raise InputError(f"std holds {std.min():g}; give positive numbers")
        return mean, std

    @property
    def normalisation(self) -> ScaleShift:
        """From raw values to what the model takes."""
        mean, std = self.mean_and_std
        return ScaleShift(1 / std, -mean / std)

    @property
    def has_real_ends(self) -> bool:
        """Whether `range` is anything but two ints."""
        ends = self.range if isinstance(self.range, tuple | list | np.ndarray) else ()
        return any(np.asarray(end).dtype.kind == "f" or np.size(end) > 1 for end in ends)

    def is_whole(self, quantiser: InputQuantiser | None) -> bool:
        """Whether raw values are the network's integers as they are."""
        return quantiser is None and self.input_bits is None

    def spec(self, quantiser: InputQuantiser | None) -> InputSpec:
        """The model's own quantiser if any; else `input_bits` spread over the range; else the range's integers."""
        if quantiser is not None:
            return self._of_quantiser(quantiser)
        low, high = self.ends
        if self.input_bits is None:
            if self.has_real_ends:
                raise InputError(
                    f"input_range is {self.range!r}; for real values or a range per feature pass input_bits (8 is a "
                    "good start), and for whole-number inputs give two ints"
                )
            return self.spec_of((int(low[0]), int(high[0])), np.ones(1), np.zeros(1), "refuse")
        check_within("input_bits", self.input_bits, 1, 32, InputError)
        steps = 2 ** int(self.input_bits) - 1
        scale = (high - low) / steps
        # The integer zero goes where the model sees zero, on average: that keeps the integers and the biases small.
        norm = self.normalisation
        zero = round(float(np.clip((-norm.shift / norm.scale - low) / scale, 0, steps).mean()))
        return self.spec_of((-zero, steps - zero), scale, low + zero * scale, "refuse")

    def _of_quantiser(self, quantiser: InputQuantiser) -> InputSpec:
        if self.input_bits is not None:
            raise InputError(f"{quantiser.layer} quantises the input already; leave out input_bits, or remove it")
        norm, (least, most) = self.normalisation, quantiser.range
        scale, offset = quantiser.scale / norm.scale, (quantiser.offset - norm.shift) / norm.scale
        if self.range is None:
            return self.spec_of((least, most), scale, offset, "clip")
        low, high = (np.rint((end - offset) / scale) for end in self.ends)
        if low.min() >= most or high.max() <= least or low.min() == high.max():
            raise InputError(f"{quantiser.layer} rounds all of input_range to one value; check the range and its units")
        saturates = low.min() < least or high.max() > most
        ends = int(max(least, low.min())), int(min(most, high.max()))
        return self.spec_of(ends, scale, offset, "clip" if saturates else "refuse")

    def spec_of(self, ends: tuple[int, int], scale: Floats, offset: Floats, default: OutOfRange) -> InputSpec:
        """The spec with these integers, and with the user's names and choice for values out of range."""
        scales, offsets = (tuple(v[:1] if (v == v[0]).all() else v) for v in (scale, offset + 0.0))
        names = name_tuple(self.feature_names, "feature names")
        return InputSpec(self.shape, ends, scales, offsets, "float", self.out_of_range or default, names)

    @property
    def ends(self) -> tuple[Floats, Floats]:
        """The ends of `range`, checked, as per-channel arrays."""
        if not isinstance(self.range, tuple | list | np.ndarray) or len(self.range) != 2:
            raise InputError(f"input_range is {self.range!r}; give (low, high), the least and the greatest raw input")
        low, high = np.broadcast_arrays(*(self._per_channel(end, "an end of input_range") for end in self.range))
        if (empty := low >= high).any():
            raise InputError(
                f"input_range goes from {low[empty][0]:g} to {high[empty][0]:g}; put the low end below the high one"
            )
        return low, high

    def _per_channel(self, values: ArrayLike, what: str) -> Floats:
        numbers = finite_numbers(values, what).astype(np.float64).ravel()
        if len(numbers) not in (1, self.shape[0]):
            raise InputError(f"{what} has {len(numbers)} values; give one, or {self.shape[0]}")
        return numbers
