"""Say what a float model would cost with squares, with fewer squares and with staircases, before it is trained.

The proof and the planner are asked about random weights. A route that cannot work is refused, with the reason.

examples: fewbits forecast hcnn-mnist --weight-bits 4
          fewbits forecast lenet.onnx --squares 2
"""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bfv_runtime.compiler.options import Options
from fewbits.cli import planning
from fewbits.cli.sources import numbers, positive
from fewbits.loading import is_onnx
from fewbits.shipped import CONFIGS
from fewbits_base.errors import InputError
from fewbits_base.extras import require_extra
from fewbits_base.files import as_path
from fewbits_base.progress import progress_bar
from qat.training.errors import ConfigError

if TYPE_CHECKING:
    from qat.standins import Architecture

_BITS = ("weight_bits", "input_bits", "act_bits")
_MNIST, _CIFAR = (1, 28, 28), (3, 32, 32)
DATA_SHAPES = {"mnist": (_MNIST, 10), "fashion-mnist": (_MNIST, 10), "cifar10": (_CIFAR, 10), "cifar100": (_CIFAR, 100)}
"""The input's shape and the outputs of each built-in data set, so that a forecast needs no data."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="FLOAT_MODEL", help="a .onnx file, or the name of a model config or a recipe")
    add("--weight-bits", type=positive, metavar="N", help="(default: the config's, or 2)")
    add("--input-bits", type=positive, metavar="N", help="(default: the config's, or 4)")
    add("--act-bits", type=positive, metavar="N", help="of each staircase (default: the config's, or 4)")
    add(
        "--squares",
        type=int,
        metavar="N",
        help="of the route with fewer squares (default: 2, or 1 for two activations)",
    )
    add("--input-shape", type=numbers, metavar="LIST", help="such as 3,32,32, if the model leaves it open")
    add("--outputs", type=positive, default=10, metavar="N", help="of a config with --input-shape (default: 10)")
    add("--config-dir", type=as_path, action="append", default=[], metavar="DIR", help="a folder with your own configs")
    add("--thorough", action="store_true", help="also plan very large networks, which can take minutes")
    add("--json", action="store_true", help="print JSON in place of the table")
    planning.add_arguments(parser, default_goal="latency")


def run(options: argparse.Namespace) -> int:
    require_extra("train", "fewbits forecast")
    planner = Options(**planning.planner_arguments(options))
    with progress_bar("Proving and planning each route"):
        from fewbits.forecasting import forecast_routes, quant_settings
        from qat.standins import Architecture

        if is_onnx(as_path(options.model)):
            architecture, configured = Architecture.of_model(options.model, options.input_shape), dict[str, Any]()
        else:
            architecture, configured = _configured(options)
        quant = quant_settings(configured | {name: bits for name in _BITS if (bits := getattr(options, name))})
        found = forecast_routes(architecture, quant, planner, options.squares, thorough=options.thorough)
    print(found.to_json() if options.json else f"{found}\n", end="")
    return 0


def _configured(options: argparse.Namespace) -> tuple["Architecture", dict[str, Any]]:
    """The architecture that a config describes, and its `quant` settings."""
    from qat.standins import Architecture
    from qat.training.hydra_app import compose_config

    folders: list[Path] = [CONFIGS, *options.config_dir]
    groups = {
        path.stem: group for group in ("recipe", "model") for each in folders for path in each.glob(f"{group}/*.y*ml")
    }
    if options.model not in groups:
        raise InputError(
            f"{options.model!r} is no .onnx file, model config or recipe; pick from {', '.join(sorted(groups))}"
        )
    chosen = f"{groups[options.model]}={options.model}"
    config, sizes = compose_config(folders, [chosen, "data=none"]), None
    if options.input_shape:
        sizes = tuple(options.input_shape), options.outputs
    else:
        with suppress(ConfigError):  # a config for the user's own files leaves their source open
            sizes = DATA_SHAPES.get(str(compose_config(folders, [chosen])["data"]["source"]))
    if sizes is None:
        raise InputError(f"{options.model} takes no built-in data set; give --input-shape and --outputs")
    return Architecture.of_config(config["model"]["layers"], *sizes), config["quant"]
