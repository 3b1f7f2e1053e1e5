"""Train each network of a sweep once, however many runs want it. PyTorch is loaded only when one is missing."""

import re
from dataclasses import asdict
from pathlib import Path

from fewbits.sweep import machine
from fewbits.sweep.format_v1 import SharedScores
from fewbits.sweep.identity import Data, float_start, training_id
from fewbits.sweep.settings import Config
from fewbits.sweep.store import Store
from qat.training.folder import CHECKPOINT_FILE, NETWORK_FILE
from qat.training.settings import TrainSettings, read_settings


def product_of(store: Store, config: Config, data: Data) -> Path:
    """The file that training a settled config leaves: an integer network, or the checkpoint of a float one."""
    quant, model = config["quant"], re.sub(r"[^\w.-]", "_", config["model"]["name"], flags=re.ASCII)
    kind = "float" if quant["method"] == "float" else f"{quant['method']}-{quant['weight_bits']}bit"
    folder = store.root / "networks" / f"{model}-{kind}-{training_id(config, data)}"
    return folder / (CHECKPOINT_FILE if kind == "float" else NETWORK_FILE)


def check_model(config: Config, data: Data) -> None:
    """Refuse layers that cannot be built for this data."""
    from qat.training.from_config import fresh_model
    from qat.training.job import Job

    fresh_model(Job(data.splits, *read_settings(config), {"layers": config["model"]["layers"]}))


def trained(store: Store, config: Config, data: Data) -> SharedScores:
    """A network's figures by split, and the versions that trained it. An unfinished one goes on from its last epoch."""
    product = product_of(store, config, data)
    return store.once(product.parent.name, SharedScores, lambda: _train(store, config, data, product.parent), product)


def _train(store: Store, config: Config, data: Data, folder: Path) -> SharedScores:
    from qat.training.from_config import train_from_config

    train = config["train"]
    if (start := float_start(config)) is not None:
        trained(store, start, data)
        source = str(product_of(store, start, data).parent)
        if config["quant"]["method"] == "ptq":
            train = asdict(TrainSettings(epochs=0, init=source, seed=train["seed"], device=train["device"]))
        else:
            train = train | {key: source for key in ("init", "teacher") if config["floats"][key]}
    changes = {"train": train, "data": {"source": data.splits}, "output_dir": folder}
    result, _ = train_from_config(config | changes, in_sweep=True)
    figures = result.metrics["float" if result.network is None else "integer"]
    scores = {split: {k: v for k, v in each.items() if isinstance(v, float | None)} for split, each in figures.items()}
    return SharedScores(machine.versions(machine.TRAINING_PACKAGES), **scores)
