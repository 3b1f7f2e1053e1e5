"""Train or fine-tune a user's own module from Python."""

import hashlib
import inspect
import os
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from fewbits_base.arrays import Shape
from fewbits_base.files import PathLike, as_path
from fiw.graph import INPUT, unused
from fiw.network import Network
from qat.channels import by_channel
from qat.data.dataset import Dataset
from qat.data.quantiser import fit_input_spec
from qat.data.sources import load_data
from qat.export.absorb import Absorber
from qat.export.fold import after, fold, on_integers
from qat.floatnet import FloatNet, FloatNode, ScaleShift, Weighted
from qat.importing.inputs import RawInput
from qat.importing.modules import copy_of
from qat.importing.refusals import UnsupportedModelError
from qat.importing.trace import trace_module
from qat.training.errors import ConfigError
from qat.training.from_config import earlier_run, teacher_from_run
from qat.training.job import Job
from qat.training.model import Model, ModelNode
from qat.training.objective import Objective, output_spec
from qat.training.run import run
from qat.training.settings import QuantSettings, TrainSettings, check_names, names_of
from qat.training.trainer import Teacher, calibration_sample, predict, quantised

_LEAST_STEPS = 1000
_LEAST_CHANCE = 1e-7  # about as near as float32 comes to 1


def train(
    module: nn.Module,
    data: object,
    *,
    mean: ArrayLike = 0.0,
    std: ArrayLike | None = None,
    output_dir: PathLike | None = None,
    **settings: Any,
) -> Network:
    """The integer network that quantisation-aware training makes of `module`, starting from its present weights.

    `data` is a Dataset, or anything that `load_data` takes. The module, which is left as it is, takes
    (raw - mean) / std; by default that is pixels / 255 for uint8 images, and the raw values otherwise.
    `settings` are the fields of QuantSettings and TrainSettings, such as weight_bits, max_fiw, epochs and teacher.
    With `act_bits`, the module may have ReLUs and max pools, and each ReLU becomes a staircase of that many bits.
    With `output_dir`, the run saves its checkpoints, metrics and curves there, and resumes from them.
    """
    teacher = settings.pop("teacher", None)
    quant, options = _split(settings)
    dataset = load_data(data)
    if "epochs" not in settings:  # a small table has few steps in an epoch
        steps = max(len(dataset.train) // options.batch_size, 1)
        options = replace(options, epochs=max(options.epochs, _LEAST_STEPS // steps))
    if std is None:
        std = 255.0 if dataset.train.x.dtype == np.uint8 else 1.0
    spec = fit_input_spec(dataset, quant.input_bits, centred=quant.centred_input)
    normalise = RawInput(spec.shape, mean=mean, std=std).normalisation
    traced = _traced(module, spec.shape, quant)
    dataset = _for_outputs(dataset, int(np.prod(traced.shapes[traced.output])))
    net = fold(on_integers(_standardised(after(normalise, "input.normalise", traced), dataset), spec))
    if quant.act_bits is not None:
        net = _with_whole_shift(net)

    origin: dict[str, Any] = {"module": _digest(module), "normalise": [normalise.scale, normalise.shift]}
    origin["teacher"] = _digest(teacher) if isinstance(teacher, nn.Module) else str(teacher)
    earlier = {"teacher": earlier_run(teacher)} if isinstance(teacher, str | os.PathLike) else {}
    job = Job(dataset, quant, options, origin, earlier)
    model = Model(spec, [ModelNode(node.name, node.op, node.inputs) for node in net.nodes], quant).to(job.device())
    _start_from(model, net, job)
    folder = None if output_dir is None else as_path(output_dir or ".")
    network = run(job, model, _teacher(teacher, normalise, job), folder).network
    assert network is not None
    return network


def _split(settings: dict[str, Any]) -> tuple[QuantSettings, TrainSettings]:
    quant_names = names_of(QuantSettings)
    if misplaced := sorted(settings.keys() & inspect.signature(load_data).parameters.keys() - {"seed"}):
        raise ConfigError(f"{', '.join(misplaced)} describes the data; pass it to fb.load_data, and train on that")
    check_names(settings, quant_names + names_of(TrainSettings))
    quant = QuantSettings(**{name: value for name, value in settings.items() if name in quant_names})
    options = TrainSettings(**{name: value for name, value in settings.items() if name not in quant_names})
    if quant.method == "float" or options.init is not None:
        raise ConfigError("train() goes from the module's weights to integers; leave out method='float' and init")
    return quant, options


def _traced(module: nn.Module, shape: Shape, quant: QuantSettings) -> FloatNet:
    try:
        return trace_module(module, shape, keep_activations=quant.act_bits is not None).net
    except UnsupportedModelError as error:
        if quant.act_bits is None and any(cause.startswith("relu ") for _, _, cause in error.offences):
            error.add_note("With act_bits=4, ReLUs and max pools stay, as staircases, which are slower than squares.")
        raise


def _for_outputs(data: Dataset, outputs: int) -> Dataset:
    """Two classes suit a module with one logit, and a module with two."""
    if outputs in (1, 2) and len(data.class_names or ()) == 2:
        return replace(data, task="binary" if outputs == 1 else "classes")
    if outputs != data.outputs:
        raise ConfigError(f"the module has {outputs} output(s) and {data.name} needs {data.outputs}; make them agree")
    return data


def _standardised(net: FloatNet, data: Dataset) -> FloatNet:
    """The network whose outputs are on the scale that training uses."""
    output = output_spec(data)
    affine = ScaleShift(np.array([1 / output.scale]), np.array([-output.offset / output.scale]))
    last = FloatNode(unused("output.standardise", {node.name for node in net.nodes}), affine, (net.output,))
    return FloatNet(net.input_shape, (*net.nodes, last))


def _with_whole_shift(net: FloatNet) -> FloatNet:
    """A shift of the input cannot pass a padding. Round it to whole integers, so that the first accumulator is one."""
    absorber = Absorber(net, keep_steps=False)
    for node in net.nodes:
        if node.inputs == (INPUT,) and isinstance(op := node.op, ScaleShift) and op.scale.all():
            ahead = absorber.forward(node.name, ScaleShift(op.scale, np.zeros(1)))
            if ahead is not None:
                absorber.change(ahead | {node.name: ScaleShift(np.ones(1), np.rint(op.shift / op.scale))})
    return absorber.result()


def _start_from(model: Model, net: FloatNet, job: Job) -> None:
    """Imitate the module. If that is worse than a guess, as after convert(), only its weights' directions are kept."""
    sample = calibration_sample(job.data, job.settings)
    x = quantised(model, sample.x)
    model.calibrate(x, {node.name: node.op for node in net.nodes if isinstance(node.op, Weighted)})
    objective, outputs = Objective(job.data, job.settings), predict(model, sample.x)
    if job.settings.epochs and not objective(outputs, sample.y) < objective(torch.zeros_like(outputs), sample.y):
        for block in model.weighted.values():
            block.restart(hidden=block is not list(model.weighted.values())[-1])
        for staircase in model.staircases.values():
            staircase.is_calibrated = False
        model.calibrate(x, {})


def _teacher(teacher: object, normalise: ScaleShift, job: Job) -> Teacher | None:
    if teacher is None:
        return None
    if "teacher" in job.earlier:
        return teacher_from_run(job)
    if not isinstance(teacher, nn.Module):
        raise ConfigError(f"the teacher is a {type(teacher).__name__}; give a module, or the folder of a run")
    device = job.device()
    module = copy_of(teacher).float().to(device).eval()

    @torch.no_grad()
    def scores(raw: NDArray[Any]) -> NDArray[np.float64]:
        scale, shift = (by_channel(values, raw.ndim - 1) for values in (normalise.scale, normalise.shift))
        try:
            outputs = module(torch.tensor(raw * scale + shift, dtype=torch.float32, device=device))
            taught: NDArray[np.float64] = outputs.reshape(len(raw), job.data.outputs).cpu().double().numpy()
        except (RuntimeError, AttributeError) as error:
            raise ConfigError(f"the teacher fails ({error}); give it the student's inputs and outputs") from error
        return taught

    sample = scores(calibration_sample(job.data, job.settings).x)
    if job.data.task == "regression" or sample.min() < 0 or sample.max() > 1:
        return scores
    is_softmax = job.data.outputs > 1 and np.allclose(sample.sum(axis=1), 1, atol=1e-3)
    return lambda raw: _logits(scores(raw), is_softmax=is_softmax)


def _logits(chances: NDArray[np.float64], *, is_softmax: bool) -> NDArray[np.float64]:
    """Undo a softmax, or else a sigmoid."""
    chances = chances.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
    return np.log(chances if is_softmax else chances / (1 - chances))


def _digest(module: nn.Module) -> str:
    digest = hashlib.sha256(repr(module).encode())
    for tensor in module.state_dict().values():
        digest.update(tensor.detach().cpu().double().numpy().tobytes())
    return digest.hexdigest()
