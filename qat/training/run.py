"""One training run, from a model that is ready to learn to an integer network and its figures."""

import hashlib
import json
import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from fewbits_base.progress import progress_bar
from fiw.network import Network
from qat.data.dataset import Dataset
from qat.export.integer import Export, export
from qat.export.ptq import PtqScale
from qat.metrics import headline, measure_network
from qat.training.checkpoint import Checkpoint
from qat.training.errors import ConfigError, TrainingError
from qat.training.fixed_scale import rounded_at_fixed_scale
from qat.training.folder import CHECKPOINT_FILE, NETWORK_FILE
from qat.training.model import Model
from qat.training.objective import output_spec
from qat.training.records import write_records
from qat.training.settings import QuantSettings, TrainSettings
from qat.training.trainer import Teacher, Trainer

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """What a run is given. `origin` says in JSON where the model comes from: a resume must find the same."""

    data: Dataset
    quant: QuantSettings
    settings: TrainSettings
    origin: dict[str, Any]
    paths_count: bool = True  # whether a resume must also find the same paths in train.init and train.teacher

    def __post_init__(self) -> None:
        if len(self.data.train) < 2 or not len(self.data.validation):
            raise ConfigError(f"{self.data.name} needs two examples to train on and one to validate; give it more data")

    def identity(self) -> dict[str, Any]:
        """All that decides the result."""
        digest = hashlib.sha256()
        for split in (self.data.train, self.data.validation):
            digest.update(np.ascontiguousarray(split.x).data)
            digest.update(np.ascontiguousarray(split.y).data)
        train = asdict(replace(self.settings, device="auto"))
        train |= {} if self.paths_count else {"init": None, "teacher": None}
        identity = {**self.origin, "data": digest.hexdigest(), "quant": asdict(self.quant), "train": train}
        as_stored: dict[str, Any] = json.loads(json.dumps(identity, default=lambda array: array.tolist()))
        return as_stored

    def device(self) -> torch.device:
        """The device that was asked for, checked to work."""
        name = self.settings.device
        if name == "auto":
            name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        try:
            return torch.ones(1, device=name).device
        except (RuntimeError, AssertionError, ImportError, TypeError) as error:
            raise ConfigError(f"train.device={name} is not available here; set it to auto or cpu") from error


@dataclass(frozen=True)
class Result:
    """`network` is None for quant.method=float. `metrics` is what metrics.json holds."""

    network: Network | None
    metrics: dict[str, Any]


def run(job: Job, model: Model, teacher: Teacher | None, folder: Path | None) -> Result:
    """Train, resuming from `folder` if it holds this job's checkpoint, and export the best epoch."""
    trainer = Trainer(model, job.data, job.settings, teacher, job.quant.max_fiw, lambda: _export(job, model).network)
    _train(job, trainer, folder)
    if trainer.best_epoch is not None:
        model.load_state_dict(trainer.best_state)

    metrics: dict[str, Any] = {"history": trainer.history, "best_epoch": trainer.best_epoch}
    splits = {name: split for name in ("validation", "test") if len(split := getattr(job.data, name))}
    if job.quant.method != "qat":
        metrics["float"] = {name: trainer.evaluate(split) for name, split in splits.items()}
    network = None
    if job.quant.method != "float":
        with progress_bar("Exporting and proving the width"):
            exported = _export(job, model)
            metrics["integer"] = {name: measure_network(exported.network, split) for name, split in splits.items()}
            notes = {name: headline(figures) for name, figures in metrics["integer"].items()}
            network = replace(exported.network, notes={**exported.network.notes, **notes})
            metrics |= {
                "proven_bits": network.proven_range.bits,
                "fold_cost_bits": {cost.name: cost.bits for cost in exported.fold_costs},
            }
    if folder is not None:
        write_records(folder, metrics)
    if job.quant.max_fiw is not None and metrics["proven_bits"] > job.quant.max_fiw:
        narrowest = min([metrics["proven_bits"], *(r["proven_bits"] for r in trainer.history if "proven_bits" in r)])
        raise TrainingError(
            f"could not meet quant.max_fiw={job.quant.max_fiw}: the narrowest network was proven at {narrowest} bits; "
            "raise the budget, lower quant.input_bits or quant.weight_bits, or train for more epochs"
        )
    if folder is not None and network is not None:
        network.save(folder / NETWORK_FILE)
    return Result(network, metrics)


def _train(job: Job, trainer: Trainer, folder: Path | None) -> None:
    identity, epochs = job.identity(), job.settings.epochs
    if folder is not None and (folder / CHECKPOINT_FILE).exists():
        found = Checkpoint.load(folder)
        if changed := [key for key in identity if found.facts["identity"].get(key) != identity[key]]:
            raise ConfigError(f"{folder} holds a run that differs in {', '.join(changed)}; pick another output folder")
        trainer.restore(found)
        _log.info("resuming %s after epoch %d of %d", folder, len(trainer.history), epochs)
    steps = trainer.steps_per_epoch
    with progress_bar("Training", epochs * steps, len(trainer.history) * steps) as advance:
        while len(trainer.history) < epochs:
            trainer.run_epoch(advance)
            record = trainer.history[-1]
            width = f", proven at {record['proven_bits']} bits" if "proven_bits" in record else ""
            _log.info("epoch %d of %d: validation %s%s", record["epoch"], epochs, headline(record), width)
            if folder is not None:
                trainer.checkpoint({"identity": identity, "input": asdict(trainer.model.spec)}).save(folder)


def _export(job: Job, model: Model) -> Export:
    quant, net = job.quant, model.freeze()
    bits = {name: quant.bits_of(name) for name in model.weighted}
    if quant.method == "ptq" and quant.ptq_scale == "fixed":
        net = rounded_at_fixed_scale(net, bits)
    return export(
        net,
        model.spec,
        weight_bits=bits,
        ptq_scale=cast(PtqScale, quant.ptq_scale),
        fold_bits=quant.fold_bits,
        output=output_spec(job.data),
        notes={"dataset": job.data.name},
    )
