"""Train the model that a config describes, perhaps from an earlier run's weights or with it as the teacher."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fewbits_base.files import PathLike, as_path
from fiw.real.floatnet import Op
from qat.data.sources import load_data
from qat.importing.modules import in_normal_mode
from qat.training.architecture import build_nodes
from qat.training.blocks import AespaBlock, ReluBlock
from qat.training.checkpoint import Checkpoint
from qat.training.errors import ConfigError
from qat.training.folder import CHECKPOINT_FILE
from qat.training.job import Identity, Job
from qat.training.model import Model
from qat.training.objective import output_spec, score_terms
from qat.training.run import Result, run
from qat.training.settings import QuantSettings, read_settings
from qat.training.staircase import StaircaseBlock
from qat.training.trainer import Teacher, calibration_sample, predict, quantised
from qat.training.user_code import code_named_by


@in_normal_mode
def train_from_config(config: Mapping[str, Any], *, in_sweep: bool = False) -> tuple[Result, Path]:
    """Run a composed config. Returns the result and the folder that holds its files.

    A caller whose `output_dir` is named after the contents of train.init and train.teacher sets `in_sweep`.
    """
    quant, settings = read_settings(config)
    data = load_data(**config["data"])
    sources = {"init": settings.init, "teacher": settings.teacher}
    earlier = {role: earlier_run(source) for role, source in sources.items() if source is not None}
    job = Job(data, quant, settings, {"layers": config["model"]["layers"]}, earlier, in_sweep)
    folder = Path(config["output_dir"] or _folder_of(job, Path(config["output_root"]), config["model"]["name"]))
    model = fresh_model(job, as_path(folder))
    model.to(job.device())
    imitate = _warm_start(model, _earlier_model(job, "init")) if "init" in earlier else {}
    model.calibrate(quantised(model, calibration_sample(data, settings).x), imitate)
    teacher = teacher_from_run(job) if "teacher" in earlier else None
    return run(job, model, teacher, as_path(folder)), folder


def fresh_model(job: Job, folder: Path | None = None) -> Model:
    """The untrained model of a job whose origin is a list of layers."""
    spec = job.input_spec(folder, may_bend=True)
    return Model(spec, build_nodes(job.origin["layers"], spec.shape, job.data.outputs, job.settings.seed), job.quant)


def earlier_run(folder: PathLike) -> Checkpoint:
    """The checkpoint of a run that another starts from, or learns from."""
    checkpoint = Checkpoint.load(as_path(folder))
    if "layers" not in checkpoint.facts.identity or "best" not in checkpoint.groups:
        raise ConfigError(f"{folder} holds no finished run of a model config; give the folder of one")
    return checkpoint


def teacher_from_run(job: Job) -> Teacher:
    """The best epoch of the job's teacher, as a function from raw inputs to scores."""
    model, (factors, shifts) = _earlier_model(job, "teacher").to(job.device()), score_terms(output_spec(job.data))
    return lambda raw: predict(model, raw).double().numpy() * factors + shifts


def _folder_of(job: Job, root: Path, model_name: str) -> Path:
    """The same job gives the same folder, so that a command run again resumes."""

    def named_after(identity: Identity) -> Path:
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:8]
        width = "float" if job.quant.method == "float" else f"{job.quant.weight_bits}bit"
        return root / f"{model_name}-{width}-{digest}"

    folder, by_path = named_after(job.identity), named_after(job.identity_by_path)
    began_by_path = by_path != folder and (as_path(by_path) / CHECKPOINT_FILE).exists()
    return by_path if began_by_path and not job.differences(Checkpoint.load(as_path(by_path))) else folder


def _earlier_model(job: Job, role: str) -> Model:
    checkpoint, data = job.earlier[role], job.data
    identity, spec = checkpoint.facts.identity, checkpoint.facts.input_spec()
    allowed = code_named_by(job.origin.get("layers"), job.quant.recorded())
    if foreign := [each for each in code_named_by(identity["layers"], identity["quant"]) if each not in allowed]:
        raise ConfigError(  # a checkpoint from elsewhere must not decide what code runs
            f"train.{role} was trained with {foreign[0]!r}, which this run does not name; "
            "use the same module and quantiser"
        )
    mismatch = ConfigError(f"train.{role} has other inputs or outputs than {data.name}; train that run on this data")
    if spec.shape != data.train.x.shape[1:]:
        raise mismatch
    nodes = build_nodes(identity["layers"], spec.shape, data.outputs, 0)
    model = Model(spec, nodes, QuantSettings(**identity["quant"]))
    try:
        model.load_state_dict(checkpoint.groups["best"])
    except RuntimeError:
        raise mismatch from None
    return model


def _warm_start(model: Model, earlier: Model) -> dict[str, Op]:
    """Copy the state of blocks without weights, and return the layers that the others should imitate."""
    pairs = list(zip(model.blocks, earlier.blocks, strict=False))
    replacing = {ours for ours, theirs in pairs if isinstance(ours, AespaBlock) and isinstance(theirs, ReluBlock)}

    def outline(of: Model) -> object:
        places = {name: place for place, name in enumerate(of.by_name)}
        states = ({} if b in replacing or isinstance(b, StaircaseBlock) else b.state_dict() for b in of.blocks)
        wiring = [[places.get(source) for source in inputs] for _, inputs in of.wiring]
        return wiring, [{name: tensor.shape for name, tensor in state.items()} for state in states]

    if outline(model) != outline(earlier):
        raise ConfigError("train.init holds a model with other layers; use the same model, or make it the teacher")
    if model.spec != earlier.spec:
        raise ConfigError("train.init quantises its input in another way; use its quant.input_bits and centred_input")
    imitate = {}
    for (name, block), source in zip(model.by_name.items(), earlier.by_name.values(), strict=True):
        if isinstance(block, StaircaseBlock):
            block.imitate(source)
        elif isinstance(block, AespaBlock) and block in replacing:
            block.replaces_relu, block.relu_share = True, 1.0
        elif name in model.weighted:
            imitate[name] = source.freeze()
        elif not isinstance(source, StaircaseBlock):
            block.load_state_dict(source.state_dict())
    return imitate
