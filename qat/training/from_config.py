"""Train the model that a config describes, perhaps from an earlier run's weights or with it as the teacher."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fiw.processing import InputSpec
from qat.data.dataset import Dataset
from qat.data.quantiser import fit_input_spec
from qat.data.sources import load_data
from qat.floatnet import Op
from qat.training.architecture import build_parts
from qat.training.checkpoint import Checkpoint
from qat.training.errors import ConfigError
from qat.training.model import Model
from qat.training.objective import output_spec
from qat.training.run import Job, Result, run
from qat.training.settings import QuantSettings, read_settings
from qat.training.trainer import Teacher, calibration_sample, predict, quantised


def train_from_config(config: Mapping[str, Any], *, paths_count: bool = True) -> tuple[Result, Path]:
    """Run a composed config. Returns the result and the folder that holds its files.

    A caller whose `output_dir` stands for the contents of train.init and train.teacher turns off `paths_count`, and
    the run then resumes after those have moved.
    """
    quant, settings = read_settings(config)
    data = load_data(**config["data"])
    job = Job(data, quant, settings, {"layers": config["model"]["layers"]}, paths_count)
    model = fresh_model(job)
    model.to(job.device())
    imitate = {} if settings.init is None else _warm_start(model, _earlier_model(settings.init, data))
    model.calibrate(quantised(model, calibration_sample(data, settings).x), imitate)
    teacher = None if settings.teacher is None else teacher_from_run(settings.teacher, job)

    # The same settings give the same folder, so that a command run again resumes.
    digest = hashlib.sha256(json.dumps(job.identity(), sort_keys=True).encode()).hexdigest()[:8]
    width = "float" if quant.method == "float" else f"{quant.weight_bits}bit"
    folder = Path(config["output_dir"] or Path(config["output_root"], f"{config['model']['name']}-{width}-{digest}"))
    return run(job, model, teacher, folder.expanduser()), folder


def fresh_model(job: Job) -> Model:
    """The untrained model of a job whose origin is a list of layers."""
    spec = fit_input_spec(job.data, job.quant.input_bits, centred=job.quant.centred_input)
    return Model(spec, build_parts(job.origin["layers"], spec.shape, job.data.outputs, job.settings.seed), job.quant)


def teacher_from_run(folder: str | Path, job: Job) -> Teacher:
    """The best epoch of an earlier run, as a function from raw inputs to scores."""
    model, output = _earlier_model(folder, job.data).to(job.device()), output_spec(job.data)
    return lambda raw: predict(model, raw).double().numpy() * output.scale + output.offset


def _earlier_model(folder: str | Path, data: Dataset) -> Model:
    checkpoint = Checkpoint.load(Path(folder).expanduser())
    identity, spec = checkpoint.facts["identity"], InputSpec(**checkpoint.facts["input"])
    if "layers" not in identity or "best" not in checkpoint.groups:
        raise ConfigError(f"{folder} holds no finished run of a model config; give the folder of one")
    mismatch = ConfigError(f"the run in {folder} has other inputs or outputs than {data.name}; train it on this data")
    if spec.shape != data.train.x.shape[1:]:
        raise mismatch
    model = Model(
        spec, build_parts(identity["layers"], spec.shape, data.outputs, 0), QuantSettings(**identity["quant"])
    )
    try:
        model.load_state_dict(checkpoint.groups["best"])
    except RuntimeError:
        raise mismatch from None
    return model


def _warm_start(model: Model, earlier: Model) -> dict[str, Op]:
    """Copy the state of blocks without weights, and return the layers that the others should imitate."""

    def outline(of: Model) -> object:
        return of.wiring, {name: tensor.shape for name, tensor in of.state_dict().items()}

    if outline(model) != outline(earlier):
        raise ConfigError("train.init holds a model with other layers; use the same model, or make it the teacher")
    if model.spec != earlier.spec:
        raise ConfigError("train.init quantises its input in another way; use its quant.input_bits and centred_input")
    for name, block in model.by_name.items():
        if name not in model.weighted:
            block.load_state_dict(earlier.by_name[name].state_dict())
    return {name: block.freeze() for name, block in earlier.weighted.items()}
