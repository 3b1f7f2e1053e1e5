"""The integer networks that training would make of a float model, with random weights in place of trained ones.

They are built, calibrated and exported by training's own code, so they have its multipliers and meet its refusals.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch
from torch import nn

from fewbits_base.arrays import Shape
from fewbits_base.checks import int_tuple
from fewbits_base.errors import InputError
from fewbits_base.extras import require_extra
from fewbits_base.files import PathLike
from fiw.layers import MaxPool, Shortcut
from fiw.network import Network
from fiw.processing import InputSpec
from fiw.real.activations import RELU, Activation, Quantiser
from fiw.real.floatnet import SQUARE, FloatNet, FloatNode, FloatPool, Floats, Op, Quadratic, ScaleShift, Weighted
from fiw.squares import bypassed, over_budget
from qat.export.integer import export
from qat.importing.convert import convert
from qat.importing.refusals import UnsupportedModelError
from qat.importing.trace import trace_module
from qat.training.accumulator import listed, misfits
from qat.training.architecture import build_nodes
from qat.training.blocks import AespaBlock, Block
from qat.training.errors import ConfigError
from qat.training.model import Model, ModelNode
from qat.training.settings import WITHOUT_STAIRCASES, QuantSettings
from qat.training.weighted import HIDDEN_BIAS

if TYPE_CHECKING:
    import onnx

FloatModel: TypeAlias = "nn.Module | PathLike | onnx.ModelProto"

_CALIBRATION_INPUTS = 8


@dataclass(frozen=True)
class Architecture:
    """The layers of a float model, whose weights do not count."""

    input_shape: Shape
    nodes: tuple[ModelNode, ...]
    only_converted: tuple[str, ...] = ()  # the model's layers that fb.convert takes, and staircases do not

    @classmethod
    def of_model(cls, model: FloatModel, input_shape: Iterable[int] | None) -> "Architecture":
        """Of a module or an ONNX model. Its scales and shifts are left out, as fb.train folds them into weights."""
        shape = None if input_shape is None else int_tuple(input_shape, "input_shape", least=1)
        only_converted: tuple[str, ...] = ()
        try:
            net = _traced(model, shape)
        except UnsupportedModelError as error:  # convert replaces more than the tracer keeps, such as a GELU
            net = _traced(model, shape, converted=True)
            only_converted = error.layers
        folded = [node.name for node in net.nodes if isinstance(node.op, ScaleShift | Quantiser)]
        nodes = (ModelNode(node.name, node.op, node.inputs) for node in bypassed(net.nodes, folded))
        return cls(net.input_shape, tuple(nodes), only_converted)

    @classmethod
    def of_config(cls, layers: Sequence[Mapping[str, Any]], input_shape: Shape, outputs: int) -> "Architecture":
        """Of the `layers` of a model config."""
        return cls(input_shape, tuple(build_nodes(layers, input_shape, outputs, seed=0)))

    @property
    def activations(self) -> list[str]:
        """The names of the activations, in the order in which they run."""
        return [node.name for node in self.nodes if isinstance(node.source, Activation | Quadratic | AespaBlock)]

    @property
    def shortcuts(self) -> list[str]:
        """The names of the shortcuts without weights, which training takes only among staircases."""
        return [node.name for node in self.nodes if isinstance(node.source, Shortcut)]

    def with_squares(self, squares: int, quant: QuantSettings) -> Network:
        """The stand-in for fb.convert with that budget, and then training. A shortcut gets weights, of kernel 1."""
        ops = (FloatNode(n.name, SQUARE if isinstance(n.source, Block) else n.source, n.inputs) for n in self.nodes)
        shapes = FloatNet(self.input_shape, tuple(ops)).shapes  # a block goes value by value, as a square does

        def converted(node: ModelNode) -> Op | Block:
            if isinstance(source := node.source, MaxPool):
                return FloatPool(source.kernel, source.stride, source.padding)
            if isinstance(source, Shortcut):
                maps, channels = shapes[node.name][0], shapes[node.inputs[0]][0]
                return Weighted(np.zeros((maps, channels, 1, 1)), np.zeros(maps), source.stride)
            return SQUARE if isinstance(source, Activation) else source

        kept = bypassed(self.nodes, over_budget(self.activations, squares))
        nodes = [replace(node, source=converted(node)) for node in kept]
        return _standin(self.input_shape, nodes, replace(quant, **WITHOUT_STAIRCASES))

    def with_staircases(self, quant: QuantSettings) -> Network:
        """The stand-in for training with act_bits. ReLUs replace quadratics, and training judges other activations."""
        if self.only_converted:
            layers = ", ".join(self.only_converted)
            raise ConfigError(f"{layers}: staircases do not train with this; use ReLUs and plain pools in its place")
        nodes = [replace(n, source=RELU) if isinstance(n.source, Quadratic | AespaBlock) else n for n in self.nodes]
        net = _standin(self.input_shape, nodes, quant)
        if faults := misfits(net, quant):
            raise ConfigError(listed("cannot fit a table call", faults))
        return net


def _traced(model: FloatModel, shape: Shape | None, *, converted: bool = False) -> FloatNet:
    if not isinstance(model, nn.Module):
        require_extra("onnx", "a forecast for an ONNX model")
        from qat.importing.onnx_trace import trace_onnx

        return trace_onnx(model, shape, convert=converted, keep_activations=True).net
    if shape is None:
        raise InputError("a module does not tell the size of its input; pass input_shape, without the batch axis")
    return trace_module(convert(model) if converted else model, shape, keep_activations=True).net


def _standin(shape: Shape, nodes: Sequence[ModelNode], quant: QuantSettings) -> Network:
    rng, low = np.random.default_rng(0), -(2 ** (quant.input_bits - 1)) if quant.centred_input else 0
    spec = InputSpec(shape, (low, low + 2**quant.input_bits - 1))

    def drawn(node: ModelNode) -> Op | Block:
        if not isinstance(source := node.source, Weighted):
            return deepcopy(source) if isinstance(source, Block) else source  # calibration changes a block
        weight = _random_weights(rng, source.weight.shape, quant.bits_of(node.name))
        return replace(source, weight=weight, bias=np.full(len(weight), HIDDEN_BIAS), step=None)

    with torch.random.fork_rng(devices=[]):
        model = Model(spec, [replace(node, source=drawn(node)) for node in nodes], quant)
    model.calibrate(model.tensor(rng.integers(*spec.range, (_CALIBRATION_INPUTS, *shape), endpoint=True)), {})
    bits = {name: quant.bits_of(name) for name in model.weighted}
    return export(model.eval().freeze(), spec, weight_bits=bits, fold_bits=quant.fold_bits).network


def _random_weights(rng: np.random.Generator, shape: Shape, bits: int) -> Floats:
    """From -1 to 1, with each level of `bits` equally likely, much as in the shipped networks."""
    top = max(2 ** (bits - 1) - 1, 1)
    return (rng.integers(-top, top, shape, endpoint=True) if bits > 1 else rng.choice([-1, 1], shape)) / top
