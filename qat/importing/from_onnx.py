"""Import an ONNX model. Needs no PyTorch."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, Unpack, overload

from fewbits_base.extras import require_extra
from fewbits_base.files import PathLike
from fiw.network import Network
from fiw.real.network import AnyNetwork, ApproximateNetwork
from qat.importing.approximate import to_approximate
from qat.importing.inputs import InputRange
from qat.importing.network import to_network
from qat.importing.options import ImportOptions, check_options

if TYPE_CHECKING:
    import onnx


@overload
def from_onnx(
    model: "PathLike | onnx.ModelProto",
    input_shape: Iterable[int] | None = None,
    input_range: InputRange | None = None,
    *,
    exact: Literal[True] = True,
    **options: Unpack[ImportOptions],
) -> Network: ...
@overload
def from_onnx(
    model: "PathLike | onnx.ModelProto",
    input_shape: Iterable[int] | None = None,
    input_range: InputRange | None = None,
    *,
    exact: Literal[False],
    **options: Unpack[ImportOptions],
) -> ApproximateNetwork: ...
def from_onnx(
    model: "PathLike | onnx.ModelProto",
    input_shape: Iterable[int] | None = None,
    input_range: InputRange | None = None,
    *,
    exact: bool = True,
    **options: Unpack[ImportOptions],
) -> AnyNetwork:
    """The integer network for an ONNX file or model, Brevitas's QCDQ and QONNX exports included.

    The arguments are those of `from_torch`. `input_shape` is needed only where the model leaves it open.
    """
    require_extra("onnx", "importing an ONNX model")
    from qat.importing.onnx_trace import trace_onnx

    check_options(options, exact)
    traced = trace_onnx(model, input_shape, exact=exact, output=options.get("output"))
    return (to_network if exact else to_approximate)(traced, input_range, options)
