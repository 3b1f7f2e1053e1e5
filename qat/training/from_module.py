"""Train or fine-tune a user's own module from Python."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from fewbits_base.arrays import Shape
from fewbits_base.errors import NetworkError
from fewbits_base.files import PathLike, as_path
from fewbits_base.readers.arrays import arranged, looks_channels_last
from fiw.graph import INPUT, unused
from fiw.network import Network
from fiw.real.floatnet import FloatNet, FloatNode, ScaleShift, Weighted
from qat.data.dataset import Dataset, Split
from qat.data.sources import load_data
from qat.export.absorb import Absorber
from qat.export.fold import after, after_reshape, fold, on_integers
from qat.export.layouts import Layout
from qat.importing.float_module import FloatModule
from qat.importing.graph import Traced
from qat.importing.inputs import RawInput
from qat.importing.modules import copy_of, digest, failing_quantisers, in_normal_mode
from qat.importing.refusals import UnsupportedModelError
from qat.importing.trace import trace_module
from qat.training.errors import ConfigError
from qat.training.from_config import earlier_run
from qat.training.job import Job
from qat.training.model import Model, ModelNode
from qat.training.objective import Loss, Objective, output_spec, score_terms
from qat.training.run import run
from qat.training.settings import QuantSettings, TrainSettings, check_names, names_of
from qat.training.teachers import identity_of, is_run, teacher_from
from qat.training.trainer import calibration_sample, predict, quantised

_LEAST_STEPS = 1000


@in_normal_mode
def train(
    module: nn.Module,
    data: object,
    *,
    mean: ArrayLike = 0.0,
    std: ArrayLike | None = None,
    output_dir: PathLike | None = None,
    loss: Loss | None = None,
    callback: Callable[[dict[str, Any]], object] | None = None,
    **settings: Any,
) -> Network:
    """The integer network that quantisation-aware training makes of `module`, starting from its present weights.

    `data` is a Dataset, or anything that `load_data` takes. The module, which is left as it is, takes
    (raw - mean) / std; by default that is pixels / 255 for uint8 images, and the raw values otherwise.
    `settings` are the fields of QuantSettings and TrainSettings, such as weight_bits, max_fiw, epochs and teacher.
    With `act_bits`, the module may have ReLUs and max pools, and each ReLU becomes a staircase of that many bits.
    With `output_dir`, the run saves its checkpoints, metrics and curves there, and resumes from them.
    `loss(scores, targets)` replaces the usual loss. `callback` gets each epoch's figures, and ends the run with True.
    """
    teacher = settings.pop("teacher", None)
    quant, options = _split(settings)
    dataset = load_data(data)
    if "epochs" not in settings:  # a small table has few steps in an epoch
        steps = max(len(dataset.train) // options.batch_size, 1)
        options = replace(options, epochs=max(options.epochs, _LEAST_STEPS // steps))
    if std is None:
        std = 255.0 if dataset.train.x.dtype == np.uint8 else 1.0
    if any(each is not None and not callable(each) for each in (loss, callback)):
        raise ConfigError("loss and callback are functions; pass the function itself, such as nn.L1Loss()")
    traced, dataset, layout = _in_its_layout(module, dataset, quant)
    dataset = _for_outputs(dataset, int(np.prod(traced.shapes[traced.output])))
    normalise = RawInput(traced.input_shape, mean=mean, std=std).normalisation
    origin: dict[str, Any] = {"module": digest(module), "normalise": [normalise.scale, normalise.shift]}
    origin["teacher"] = identity_of(teacher)
    origin |= {} if loss is None else {"loss": getattr(loss, "__qualname__", repr(loss).split(" at 0x")[0])}
    earlier = {"teacher": earlier_run(teacher)} if is_run(teacher) else {}
    job = Job(dataset, quant, options, origin, earlier, loss=loss, callback=callback)
    folder = None if output_dir is None else as_path(output_dir or ".")
    spec = job.input_spec(folder, may_bend=False)
    net = fold(on_integers(_standardised(after(normalise, "input.normalise", traced), dataset), spec))
    if quant.act_bits is not None:
        net = _with_whole_shift(net)
    model = Model(spec, [ModelNode(node.name, node.op, node.inputs) for node in net.nodes], quant).to(job.device())
    _start_from(model, net, job)
    network = run(job, model, teacher_from(teacher, normalise, layout, job), folder, layout).network
    assert network is not None
    return network


def _split(settings: dict[str, Any]) -> tuple[QuantSettings, TrainSettings]:
    quant_names = names_of(QuantSettings)
    if isinstance(kind := settings.get("quantiser"), type):
        settings = settings | {"quantiser": f"{kind.__module__}:{kind.__qualname__}"}
    if misplaced := sorted(settings.keys() & inspect.signature(load_data).parameters.keys() - {"seed"}):
        raise ConfigError(f"{', '.join(misplaced)} describes the data; pass it to fb.load_data, and train on that")
    check_names(settings, quant_names + names_of(TrainSettings))
    quant = QuantSettings(**{name: value for name, value in settings.items() if name in quant_names})
    options = TrainSettings(**{name: value for name, value in settings.items() if name not in quant_names})
    if quant.method == "float" or options.init is not None:
        raise ConfigError("train() goes from the module's weights to integers; leave out method='float' and init")
    return quant, options


def _in_its_layout(module: nn.Module, data: Dataset, quant: QuantSettings) -> tuple[FloatNet, Dataset, Layout]:
    """The module as a network, the data as that takes it, and how the module itself takes an input.

    The module is tried on images as they were given, with their channels first or last, and without a single one.
    """
    own = data.train.x.shape[1:]
    shapes = [own, *([(*own[1:], own[0]), own[1:] if own[0] == 1 else own] if len(own) == 3 else ())]
    shapes += [(own[2], *own[:2])] if looks_channels_last(own) else []
    shapes += [(1, *own), (*own, 1)] if len(own) == 2 else []
    if isinstance(module, FloatModule):
        shapes = [module.input_shape]
    elif data.given_shape is not None and own[0] > 1:
        shapes = [data.given_shape, *shapes]
    errors = []
    for shape in dict.fromkeys(shapes):
        try:
            traced = _traced(module, shape, quant)
        except NetworkError as error:
            errors.append(error)
            continue
        net, layout = traced.net, Layout(shape, traced.channels_last)
        is_grey = len(own) == 3 and own[0] == 1 and [n for n in shape if n > 1] == [n for n in own if n > 1]
        if is_grey and not layout.channels_last:
            return net if shape == own else after_reshape(own, net), data, layout
        is_as_given = shape != own == net.input_shape if layout.channels_last else shape == own
        return net, data if is_as_given else _arranged(data, layout), layout
    raise next((error for error in errors if isinstance(error, UnsupportedModelError)), errors[0])


def _arranged(data: Dataset, layout: Layout) -> Dataset:
    def moved(x: NDArray[Any]) -> NDArray[Any]:
        is_last = x.ndim == 4 and layout.shape == (*x.shape[2:], x.shape[1]) != x.shape[1:]
        x = np.moveaxis(x, 1, -1) if is_last else arranged(x, layout.shape, data.name)
        return np.moveaxis(x, -1, 1) if layout.channels_last else x

    if len(set(data.ranges or ())) > 1:
        raise ConfigError("ranges go by the data's first axis, and the module's channels are another; give one for all")
    ranges = data.ranges and data.ranges[:1] * moved(data.train.x[:1]).shape[1]
    splits = {name: Split(moved(each.x), each.y) for name, each in vars(data).items() if isinstance(each, Split)}
    redraw = data.redraw
    return replace(data, **splits, feature_names=None, ranges=ranges, redraw=redraw and (lambda at: moved(redraw(at))))  # type: ignore[arg-type]


def _traced(module: nn.Module, shape: Shape, quant: QuantSettings) -> Traced:
    for _, layer in failing_quantisers(module := copy_of(module)):  # the run's own bits replace them anyway
        layer.weight_quant.disable_quant = True
    try:
        return trace_module(module, shape, keep_activations=quant.act_bits is not None)
    except UnsupportedModelError as error:
        if quant.act_bits is None and any(cause.startswith("relu ") for _, _, cause in error.offences):
            error.add_note("With act_bits=4, ReLUs and max pools stay, as staircases, which are slower than squares.")
        raise


def _for_outputs(data: Dataset, outputs: int) -> Dataset:
    """Two classes suit a module with one logit, and a module with two."""
    if outputs in (1, 2) and len(data.class_names or ()) == 2 and data.train.y.ndim == 1:
        return replace(data, task="binary" if outputs == 1 else "classes")
    if outputs != data.outputs:
        raise ConfigError(f"the module has {outputs} output(s) and {data.name} needs {data.outputs}; make them agree")
    return data


def _standardised(net: FloatNet, data: Dataset) -> FloatNet:
    """The network whose outputs are on the scale that training uses."""
    factors, shifts = score_terms(output_spec(data))
    affine = ScaleShift(1 / factors, -shifts / factors)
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
    objective, outputs = Objective(job.data, job.settings, job.loss), predict(model, sample.x)
    if job.settings.epochs and not objective(outputs, sample.y) < objective(torch.zeros_like(outputs), sample.y):
        for block in model.weighted.values():
            block.restart(hidden=block is not list(model.weighted.values())[-1])
        for staircase in model.staircases.values():
            staircase.is_calibrated = False
        model.calibrate(x, {})
