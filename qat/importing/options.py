"""The options of both importers, and their checks."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict, get_args

from numpy.typing import ArrayLike

from fewbits_base.checks import check_one_of
from fewbits_base.errors import InputError
from fiw.processing import OutOfRange, Task
from qat.export.integer import BIAS_BITS, FOLD_BITS, check_precision
from qat.export.ptq import PtqScale, WeightBits
from qat.importing.graph import Choice
from qat.importing.obstacles import TooWide

_FOR_INTEGERS = {"weight_bits", "ptq_scale", "fold_bits", "bias_bits", "too_wide"}


class ImportOptions(TypedDict, total=False):
    """The options of both importers."""

    weight_bits: WeightBits  # for float weights: 1 to 8, 16 or 32, or those by layer name
    ptq_scale: PtqScale
    fold_bits: int
    bias_bits: int
    input_bits: int | None  # makes input_range a range of real values, cut into 2^input_bits levels
    mean: ArrayLike  # the model takes (raw - mean) / std
    std: ArrayLike
    out_of_range: OutOfRange | None
    too_wide: TooWide  # what to do about staircases that no table takes
    sample: ArrayLike | None  # raw inputs on which to compare the integer network with the model
    output: Choice  # of a model that has several
    task: Task | None
    class_names: Iterable[str] | None
    feature_names: Iterable[str] | None
    headroom: float  # with exact=False: how much wider each range is than the sample needs
    verbose: bool  # whether the report goes to standard error, besides the network's notes


def check_options(options: ImportOptions, exact: bool = True) -> None:
    """Refuse unknown options, and those of the other route."""
    check_one_of("exact", exact, (True, False), InputError)
    if stray := sorted(options.keys() & ({"headroom"} if exact else _FOR_INTEGERS)):
        route = (
            "an approximate network, as exact=False gives" if exact else "an exact network, whose weights are rounded"
        )
        raise InputError(f"{stray[0]} is for {route}; leave it out")
    if unknown := sorted(options.keys() - ImportOptions.__annotations__.keys()):
        raise InputError(f"{', '.join(unknown)}: no such option; pick from {', '.join(ImportOptions.__annotations__)}")
    check_one_of("too_wide", options.get("too_wide", "refuse"), get_args(TooWide), InputError)
    check_precision(options.get("fold_bits", FOLD_BITS), options.get("bias_bits", BIAS_BITS))


def given_among(options: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}
