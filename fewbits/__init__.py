"""Train low-bit networks, prove how wide their integers get, and run them exactly on encrypted data.

Importing this package loads no PyTorch. The names that need it are imported when they are first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bfv_runtime.backends.calibration import calibrate
from bfv_runtime.client import Client, PublicClient
from bfv_runtime.cluster import ClusterError
from bfv_runtime.compiler.approximate.simulation import Simulation
from bfv_runtime.compiler.compile import compile, simulate
from bfv_runtime.errors import (
    ApproximationWarning,
    BatchWarning,
    MessageError,
    NoiseError,
    ParameterError,
    PlanReplacedError,
    RangeError,
    ServiceError,
    WrapError,
)
from bfv_runtime.formats import load_keys, load_plan, load_request, load_response, load_spec
from bfv_runtime.plan import ClientSpec, Plan, operation_counts
from bfv_runtime.remote.client import Remote, connect
from bfv_runtime.server import Server
from bfv_runtime.server.engine import Engine
from fewbits.inputs import read_inputs
from fewbits.report import WidthReport, width_report
from fewbits.shipped import pretrained, pretrained_names, sample_mnist
from fewbits.sweep.pareto import pareto_front
from fewbits.sweep.records import RunRecord, read_sweep
from fewbits.sweep.seeds import over_seeds
from fewbits.sweep.tables import latex_table, markdown_table
from fewbits_base.errors import (
    CapacityError,
    FewbitsError,
    FileError,
    InputError,
    MissingExtraError,
    NetworkError,
    WidthError,
)
from fewbits_base.extras import has_extra, require_extra
from fewbits_base.readers.checks import DataWarning
from fiw.analysis import analyze
from fiw.network import Network
from fiw.processing import ClippedInputWarning
from fiw.real.network import ApproximateNetwork, load
from qat.data.sources import load_data
from qat.importing.refusals import AgreementWarning, RoundingWarning, TableWarning
from qat.metrics import measure_network as measure
from qat.training.errors import ConfigError, TrainingError

if TYPE_CHECKING:
    from fewbits.forecasting import forecast as forecast
    from fewbits.sweep.curves import plot_against as plot_against
    from fewbits.sweep.plots import pareto_plots as pareto_plots
    from fewbits.sweep.runner import run_sweep as run_sweep
    from qat.from_sklearn import from_sklearn as from_sklearn
    from qat.importing.convert import convert as convert
    from qat.importing.from_onnx import from_onnx as from_onnx
    from qat.importing.from_torch import from_torch as from_torch
    from qat.layers import Square as Square
    from qat.layers import SumPool2d as SumPool2d
    from qat.training.from_module import train as train

__all__ = [
    "AgreementWarning",
    "ApproximateNetwork",
    "ApproximationWarning",
    "BatchWarning",
    "CapacityError",
    "Client",
    "ClientSpec",
    "ClippedInputWarning",
    "ClusterError",
    "ConfigError",
    "DataWarning",
    "Engine",
    "FewbitsError",
    "FileError",
    "InputError",
    "MessageError",
    "MissingExtraError",
    "Network",
    "NetworkError",
    "NoiseError",
    "ParameterError",
    "Plan",
    "PlanReplacedError",
    "PublicClient",
    "RangeError",
    "Remote",
    "RoundingWarning",
    "RunRecord",
    "Server",
    "ServiceError",
    "Simulation",
    "TableWarning",
    "TrainingError",
    "WidthError",
    "WidthReport",
    "WrapError",
    "analyze",
    "calibrate",
    "compile",
    "connect",
    "latex_table",
    "load",
    "load_data",
    "load_keys",
    "load_plan",
    "load_request",
    "load_response",
    "load_spec",
    "markdown_table",
    "measure",
    "operation_counts",
    "over_seeds",
    "pareto_front",
    "pretrained",
    "pretrained_names",
    "read_inputs",
    "read_sweep",
    "sample_mnist",
    "simulate",
    "width_report",
]

_WITH_AN_EXTRA = {
    "Square": ("train", "qat.layers"),
    "SumPool2d": ("train", "qat.layers"),
    "convert": ("train", "qat.importing.convert"),
    "forecast": ("train", "fewbits.forecasting"),
    "from_onnx": ("onnx", "qat.importing.from_onnx"),
    "from_sklearn": ("sklearn", "qat.from_sklearn"),
    "from_torch": ("train", "qat.importing.from_torch"),
    "pareto_plots": ("train", "fewbits.sweep.plots"),
    "plot_against": ("train", "fewbits.sweep.curves"),
    "run_sweep": ("train", "fewbits.sweep.runner"),
    "train": ("train", "qat.training.from_module"),
}


def __getattr__(name: str) -> Any:
    if name not in _WITH_AN_EXTRA:
        raise AttributeError(f"module 'fewbits' has no attribute {name!r}")
    extra, module = _WITH_AN_EXTRA[name]
    require_extra(extra, f"fewbits.{name}")
    return getattr(import_module(module), name)


def __dir__() -> list[str]:
    """Every public name, but for those of an extra that is not installed: help() would fail on them."""
    usable = (name for name, (extra, _) in _WITH_AN_EXTRA.items() if has_extra(extra))
    return sorted({*__all__, *usable, *(name for name in globals() if name.startswith("__"))})
