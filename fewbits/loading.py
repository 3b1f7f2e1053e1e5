"""The network that a name stands for, on the command line or in a config."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from fewbits.inputs import read_inputs
from fewbits.shipped import MODELS, all_names
from fewbits_base.errors import FileError, InputError
from fewbits_base.extras import require_extra
from fewbits_base.files import as_path
from fiw.network import Network
from fiw.real.network import AnyNetwork, exact_only, load
from qat.training.folder import NETWORK_FILE

_ONNX_BITS = 8


def load_model(name: str, importing: Mapping[str, Any] | None = None) -> Network:
    """What `load_any_model` gives, for work that takes only an exact network."""
    return exact_only(load_any_model(name, importing))


def load_any_model(name: str, importing: Mapping[str, Any] | None = None) -> AnyNetwork:
    """The network in `model_file(name)`. An ONNX file is imported, with the arguments `importing` of `from_onnx`."""
    path, given = model_file(name), {key: value for key, value in (importing or {}).items() if value is not None}
    if is_onnx(path):
        return (_approximated if given.pop("approximate", False) else _imported)(path, **given)
    if given:
        raise InputError(f"{', '.join(given)}: that is for an ONNX file, and {name} is imported already; leave it out")
    return load(path)


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def _imported(
    path: Path, input_shape: Any = None, input_range: Any = None, sample: str | None = None, **options: Any
) -> Network:
    """Float weights and inputs get 8 bits, unless told otherwise. The `sample` is the path of raw inputs."""
    require_extra("onnx", "an ONNX file")
    from qat.importing.first_quantiser import first_quantiser
    from qat.importing.network import to_network
    from qat.importing.onnx_trace import trace_onnx
    from qat.importing.options import ImportOptions, check_options

    check_options(chosen := cast(ImportOptions, {"weight_bits": _ONNX_BITS} | options))
    traced = trace_onnx(path, input_shape, output=chosen.get("output"))
    if traced.quantiser is None and first_quantiser(traced.complete, traced.dtype) is None:
        _check_range(path, input_range)
        chosen.setdefault("input_bits", _ONNX_BITS)
    if sample is not None:
        chosen["sample"] = read_inputs(sample, to_network(traced, input_range, {**chosen, "verbose": False}).input)
    return to_network(traced, input_range, chosen)


def _approximated(
    path: Path, input_shape: Any = None, input_range: Any = None, sample: str | None = None, **options: Any
) -> AnyNetwork:
    require_extra("onnx", "an ONNX file")
    from qat.importing.approximate import as_given, raw_input, to_approximate
    from qat.importing.onnx_trace import trace_onnx
    from qat.importing.options import ImportOptions, check_options

    check_options(chosen := cast(ImportOptions, options), exact=False)
    traced = trace_onnx(path, input_shape, exact=False, output=chosen.get("output"))
    if traced.quantiser is None:
        _check_range(path, input_range)
    if sample is not None:
        spec = raw_input(traced, input_range, chosen).spec(traced.quantiser)
        chosen["sample"] = read_inputs(sample, as_given(spec, traced))
    return to_approximate(traced, input_range, chosen)


def _check_range(path: Path, input_range: object) -> None:
    if input_range is None:
        raise InputError(
            f"{path} does not say what range its inputs have; give it, as in --input-range 0 255 --std 255 for a "
            "model that takes pixels / 255 (in a sweep, +importing.input_range=[0,255] +importing.std=255)"
        )


def model_file(name: str) -> Path:
    """The file of that name if there is one, and otherwise that of a pretrained model or in a training run's folder."""
    path, shipped = as_path(name), all_names()
    if name in shipped and not path.is_file():
        return MODELS / f"{name}.fbn"
    if not path.suffix and len(path.parts) == 1 and not path.exists():
        raise FileError(f"there is no file or pretrained model {name!r}; the models are {', '.join(shipped)}")
    if path.is_dir() and not as_path(path := path / NETWORK_FILE).exists():
        raise FileError(f"{name} holds no {NETWORK_FILE}; give the folder of a finished run of QAT or PTQ")
    return path
