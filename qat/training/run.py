"""One training run, from a model that is ready to learn to an integer network and its figures."""

import logging
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from fewbits_base.progress import progress_bar
from fewbits_base.records import refusing
from fiw.network import Network
from fiw.real.network import ApproximateNetwork
from fiw.real.survey import HEADROOM
from fiw.tables import tables
from qat.data.quantiser import clipped_shares, look_for
from qat.export.integer import Export, export
from qat.export.layouts import Layout, in_layout
from qat.export.ptq import PtqScale, rounded_at_fixed_scale
from qat.metrics import clipping_note, headline, measure_network
from qat.training.accumulator import listed, misfits
from qat.training.checkpoint import REMEDY, Checkpoint
from qat.training.errors import ConfigError, TrainingError
from qat.training.folder import CHECKPOINT_FILE
from qat.training.job import Job
from qat.training.model import Model
from qat.training.objective import output_spec
from qat.training.outputs import check_outputs, write_outputs
from qat.training.trainer import Teacher, Trainer

_MOST_LOST = 0.5  # of the weights' energy; ternary weights at their best step lose about 0.2
_RANGE_INPUTS = 1000

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """`network` is None for quant.method=float. `metrics` is what metrics.json holds."""

    network: Network | None
    metrics: dict[str, Any]


def run(job: Job, model: Model, teacher: Teacher | None, folder: Path | None, layout: Layout | None = None) -> Result:
    """Train, resuming from `folder` if it holds this job's checkpoint, and export the best epoch.

    The network takes its inputs in `layout`, or else as the data has them.
    """
    if folder is not None:
        check_outputs(folder, [path for path in (job.data.path, *(each.path for each in job.earlier.values())) if path])
    trainer = Trainer(model, job.data, job.settings, teacher, job.quant, lambda: _export(job, model).network, job.loss)
    clipped = clipped_shares(job.data, model.spec)
    _train(job, trainer, folder)
    if trainer.best_epoch is not None:
        model.load_state_dict(trainer.best_state)
    for former in model.former_relus:  # a run that takes no further step still has them whole
        former.relu_share = 0.0

    metrics: dict[str, Any] = {"history": trainer.history, "best_epoch": trainer.best_epoch}
    notes = {}
    if any(share for share, _ in clipped.values()):
        metrics["clipped"] = {name: {"share": share, "feature": feature} for name, (share, feature) in clipped.items()}
        notes["clipped"] = clipping_note(metrics["clipped"])
    splits = {name: split for name in ("validation", "test") if len(split := getattr(job.data, name))}
    if job.quant.method != "qat":
        metrics["float"] = {name: trainer.evaluate(split) for name, split in splits.items()}
    network = None
    if job.quant.method != "float":
        with progress_bar("Exporting and proving the width"):
            exported = _export(job, model)
            metrics["integer"] = {name: measure_network(exported.network, split) for name, split in splits.items()}
            notes |= {name: headline(figures) for name, figures in metrics["integer"].items()}
            spec = replace(exported.network.input, look=look_for(job.data))
            network = in_layout(
                replace(exported.network, input=spec, notes={**exported.network.notes, **notes}), layout
            )
            metrics["proven_bits"] = network.proven_range.bits
            metrics["fold_cost_bits"] = {cost.name: cost.bits for cost in exported.fold_costs}
    approximate = _approximate(job, model, notes, metrics) if job.quant.approximate else None
    faults: dict[str, str] = {}
    if network is not None and model.staircases:
        faults, metrics["tables"] = misfits(network, job.quant), _table_figures(network)
    is_too_wide = job.quant.max_fiw is not None and metrics["proven_bits"] > job.quant.max_fiw
    if folder is not None:
        write_outputs(folder, metrics, None if is_too_wide or faults else network or approximate)
    if faults:
        raise TrainingError(listed("fitted in no epoch", faults))
    if is_too_wide:
        narrowest = min([metrics["proven_bits"], *(r["proven_bits"] for r in trainer.history if "proven_bits" in r)])
        raise TrainingError(
            f"could not meet quant.max_fiw={job.quant.max_fiw}: the narrowest network was proven at {narrowest} bits; "
            "raise the budget, lower quant.input_bits or quant.weight_bits, or train for more epochs"
        )
    return Result(network, metrics)


def _train(job: Job, trainer: Trainer, folder: Path | None) -> None:
    epochs = job.settings.epochs
    if folder is not None and (folder / CHECKPOINT_FILE).exists():
        _resume(job, trainer, folder)
        _log.info("resuming %s after epoch %d of %d", folder, len(trainer.history), epochs)
    elif epochs and job.quant.method != "float" and job.quant.max_fiw is None:
        _check_export(job, trainer.model)
    steps = trainer.steps_per_epoch
    with progress_bar("Training", epochs * steps, len(trainer.history) * steps) as advance:
        while len(trainer.history) < epochs:
            trainer.run_epoch(advance)
            record = trainer.history[-1]
            width = f", proven at {record['proven_bits']} bits" if "proven_bits" in record else ""
            _log.info("epoch %d of %d: validation %s%s", record["epoch"], epochs, headline(record), width)
            if folder is not None:
                trainer.checkpoint(job.identity).save(folder)
            if job.callback is not None and job.callback(dict(record)) is True:
                break


def _check_export(job: Job, model: Model) -> None:
    """Export the model as it starts, so that one with no usable integer form is refused before it has trained."""
    network = _export(job, model).network
    if not model.staircases:
        return
    faults = misfits(network, job.quant)
    for name, accumulator in model.accumulators.items():
        if accumulator.lost_share() > _MOST_LOST:
            faults[name] = "to fit, most weights before it round to zero; lower quant.act_bits, or raise any budget"
    if faults:
        raise ConfigError(listed("cannot fit a table call", faults))


def _table_figures(network: Network) -> dict[str, dict[str, Any]]:
    found = ((table.accumulator, table) for table in tables(network))
    return {a.name: {"bits": a.bits, "span": a.span, "kind": table.kind, "calls": table.calls} for a, table in found}


def _resume(job: Job, trainer: Trainer, folder: Path) -> None:
    found = Checkpoint.load(folder)
    if changed := job.differences(found):
        raise ConfigError(f"{folder} holds a run that differs in {', '.join(changed)}; pick another output folder")
    if found.version == 1 and job.earlier and not job.in_sweep:
        _log.warning(
            "the checkpoint in %s is from an earlier release, and knows its %s only by path; "
            "if you have put another run there since, delete the checkpoint",
            folder,
            " and ".join(job.earlier),
        )
    with refusing("checkpoint", str(folder / CHECKPOINT_FILE), REMEDY):
        trainer.restore(found)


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


def _approximate(job: Job, model: Model, notes: dict[str, str], metrics: dict[str, Any]) -> ApproximateNetwork:
    """The float network, with its ranges from training examples."""
    spec, train = replace(model.spec, look=look_for(job.data)), job.data.train
    sample = train.take(np.random.default_rng(job.settings.seed).permutation(len(train))[:_RANGE_INPUTS])
    with progress_bar("Finding the ranges"), warnings.catch_warnings(action="ignore"):
        network = ApproximateNetwork.of(spec, model.freeze(), spec.quantize(sample.x), output_spec(job.data), HEADROOM)
    figures = {name: headline(each) for name, each in metrics["float"].items()}
    return replace(network, notes={"approximate": network.survey.note, "dataset": job.data.name, **notes, **figures})
