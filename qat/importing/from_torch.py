"""Import a PyTorch or Brevitas module."""

import warnings
from collections.abc import Iterable
from typing import Literal, Unpack, overload

from torch import nn

from fiw.network import Network
from fiw.real.network import AnyNetwork, ApproximateNetwork
from qat.importing.approximate import to_approximate
from qat.importing.inputs import InputRange
from qat.importing.modules import UNTRAINED_MARK, digest
from qat.importing.network import to_network
from qat.importing.options import ImportOptions, check_options
from qat.importing.refusals import AgreementWarning
from qat.importing.trace import trace_module

_NOT_FINE_TUNED = (
    "this model comes straight from fb.convert, which changed what it computes, so its answers mean little; "
    "fine-tune it, as with fb.train(model, data)"
)


@overload
def from_torch(
    module: nn.Module,
    input_shape: Iterable[int],
    input_range: InputRange | None = None,
    *,
    exact: Literal[True] = True,
    **options: Unpack[ImportOptions],
) -> Network: ...
@overload
def from_torch(
    module: nn.Module,
    input_shape: Iterable[int],
    input_range: InputRange | None = None,
    *,
    exact: Literal[False],
    **options: Unpack[ImportOptions],
) -> ApproximateNetwork: ...
def from_torch(
    module: nn.Module,
    input_shape: Iterable[int],
    input_range: InputRange | None = None,
    *,
    exact: bool = True,
    **options: Unpack[ImportOptions],
) -> AnyNetwork:
    """The integer network for what `module` computes in evaluation mode. The module is left as it is.

    `input_shape` leaves out the batch. `input_range` gives the least and the greatest raw input: two ints, or real
    values with `input_bits`. A model that quantises its own input needs none.

    Whole-number weights are taken as they are, and the result is then exact. Brevitas's weights keep their integers,
    and its quantised activations become staircases.
    Float weights need `weight_bits`. What was rounded, what the folds cost and the agreement on a `sample` are
    printed, and kept in the network's `notes`. See ImportOptions for the rest.

    With `exact=False` nothing is rounded, and ReLU, SiLU, GELU and their kin stay. The result is an ApproximateNetwork,
    whose ranges come from `sample`, and whose decrypted scores only lie near the model's.

    >>> layer = nn.Linear(2, 1, bias=False)
    >>> _ = nn.init.constant_(layer.weight, 2)
    >>> from_torch(layer, input_shape=(2,), input_range=(0, 3))([[1, 3]]).tolist()
    [[8]]
    """
    check_options(options, exact)
    traced = trace_module(module, input_shape, keep_quantised=True, exact=exact, output=options.get("output"))
    if (mark := getattr(module, UNTRAINED_MARK, None)) and mark == digest(module):
        warnings.warn(AgreementWarning(_NOT_FINE_TUNED), stacklevel=2)
    return (to_network if exact else to_approximate)(traced, input_range, options)
