"""Import an ONNX model. Needs no PyTorch."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from fewbits_base.extras import require_extra
from fewbits_base.files import PathLike
from fiw.network import Network
from qat.importing.inputs import InputRange
from qat.importing.network import ImportOptions, check_options, to_network

if TYPE_CHECKING:
    import onnx


def from_onnx(
    model: "PathLike | onnx.ModelProto",
    input_shape: Iterable[int] | None = None,
    input_range: InputRange | None = None,
    **options: Unpack[ImportOptions],
) -> Network:
    """The integer network for an ONNX file or model, Brevitas's QCDQ and QONNX exports included.

    The arguments are those of `from_torch`. `input_shape` is needed only where the model leaves it open.
    """
    require_extra("onnx", "importing an ONNX model")
    from qat.importing.onnx_trace import trace_onnx

    check_options(options)
    return to_network(trace_onnx(model, input_shape, output=options.get("output")), input_range, options)
