"""Train a model from Hydra configs, and export its integer network.

The same command run again resumes from the last finished epoch.

examples: fewbits train model=hcnn-mnist quant.weight_bits=2 data.root=DIR
          fewbits train --multirun model=hcnn-mnist,lola-mnist quant.weight_bits=2,4
"""

import argparse
import logging
from typing import Any

from fewbits.cli.output import print_facts
from fewbits.shipped import CONFIGS
from fewbits.text import printable
from fewbits_base.extras import require_extra
from fewbits_base.files import as_path
from qat.metrics import clipping_note, headline
from qat.training.errors import ConfigError
from qat.training.folder import NETWORK_FILE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over comma-separated values")
    add_config_arguments(parser)


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    about = "a folder with your own model/, data/, recipe/ or experiment/ configs"
    parser.add_argument("--config-dir", type=as_path, action="append", default=[], metavar="DIR", help=about)
    parser.add_argument("--show-config", action="store_true", help="print the composed config, and stop")


def run(options: argparse.Namespace) -> int:
    require_extra("train", "fewbits train")
    from omegaconf import OmegaConf

    from qat.training.hydra_app import compose_config, multirun, single_run

    logging.getLogger("qat").setLevel(logging.INFO)
    folders = [CONFIGS, *options.config_dir]
    if options.show_config:
        print(OmegaConf.to_yaml(compose_config(folders, options.overrides)), end="")
    elif options.multirun:
        multirun(folders, options.overrides, _train_in_sweep)
    else:
        single_run(folders, options.overrides, _train)
    return 0


def _train_in_sweep(config: dict[str, Any]) -> dict[str, Any]:
    if config["output_dir"] is not None:
        raise ConfigError("the runs of a sweep cannot share output_dir; set output_root instead")
    metrics = _train(config)
    print(flush=True)
    return metrics


def _train(config: dict[str, Any]) -> dict[str, Any]:
    """Gives the run's metrics and its `folder`, which Hydra's callbacks get."""
    from qat.training.from_config import train_from_config

    result, folder = train_from_config(config)
    metrics = result.metrics
    facts = []
    for kind in ("float", "integer"):
        if scores := [f"{split} {headline(figures)}" for split, figures in metrics.get(kind, {}).items()]:
            facts.append((f"{kind.capitalize()} network", "; ".join(scores)))
    if clipped := metrics.get("clipped"):
        facts.append(("Clipped inputs", printable(clipping_note(clipped))))
    if metrics["best_epoch"] is not None:
        facts.append(("Epoch kept", f"{metrics['best_epoch']} of {len(metrics['history'])}"))
    if tables := metrics.get("tables", {}).values():
        bits, span = (max(table[key] for table in tables) for key in ("bits", "span"))
        facts.append(("Accumulators", f"proven at {bits} bits or fewer, with spans of {span:,} or less"))
        facts.append(("Table calls", str(sum(table["calls"] for table in tables))))
    elif result.network is not None:
        facts.append(("Proven width", f"{metrics['proven_bits']} bits"))
        if costs := metrics["fold_cost_bits"]:
            facts.append(("Fold costs", ", ".join(f"{name} +{bits:g} bits" for name, bits in costs.items())))
    print_facts([*facts, ("Saved", str(folder if result.network is None else folder / NETWORK_FILE))])
    return metrics | {"folder": str(folder)}
