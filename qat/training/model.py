"""A graph of blocks: the network while it is being trained."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar, assert_never

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fiw.graph import INPUT, unused
from fiw.layers import Add, Concat, MaxPool, Reshape, Shortcut
from fiw.processing import InputSpec
from fiw.real.activations import RELU, Activation, Quantiser
from fiw.real.floatnet import FloatNet, FloatNode, FloatPool, Op, Quadratic, ScaleShift, Weighted
from fiw.real.formula import Formula
from qat.training import blocks
from qat.training.accumulator import find_accumulators, listed
from qat.training.blocks import Block, Box, to_floats
from qat.training.errors import ConfigError
from qat.training.own_quantiser import OwnQuantiserBlock
from qat.training.settings import QuantSettings
from qat.training.staircase import StaircaseBlock, SummandBlock, TapBlock
from qat.training.weighted import WeightedBlock

Value = TypeVar("Value")

_RELUS = (RELU, Activation("clip", low=0), Activation("clip", low=0, high=6))  # a staircase learns where to clip


@dataclass(frozen=True)
class ModelNode:
    """A node to be trained: an op to start from, or a block that is ready."""

    name: str
    source: Op | Block
    inputs: tuple[str, ...]


class Model(nn.Module):
    """Takes the integers of `spec`, as floats, and gives [batch, outputs]."""

    def __init__(self, spec: InputSpec, nodes: Sequence[ModelNode], quant: QuantSettings) -> None:
        super().__init__()
        self.spec, self.wiring = spec, [(node.name, node.inputs) for node in nodes]
        self.by_name = _blocks(nodes, quant)
        self.blocks = nn.ModuleList(self.by_name.values())
        if not self.weighted:
            raise ConfigError("the model has no weights to train; give it a convolution or a dense layer")
        if quant.act_bits is not None and not self.staircases:
            raise ConfigError("quant.act_bits is set, but the model has no ReLU; unset it, or give the model ReLUs")
        for setting, known in (("layer_bits", self.weighted), ("layer_act_bits", self.staircases)):
            if unknown := sorted(set(getattr(quant, setting)) - set(known)):
                raise ConfigError(f"quant.{setting} names {', '.join(unknown)}; pick from {', '.join(known)}")
        self.accumulators = find_accumulators(self.wiring, self.by_name, spec.range, quant) if self.staircases else {}

    @property
    def staircases(self) -> dict[str, StaircaseBlock]:
        """The quantised activations, in order."""
        return {name: block for name, block in self.by_name.items() if isinstance(block, StaircaseBlock)}

    @property
    def weighted(self) -> dict[str, WeightedBlock]:
        """The blocks that have weights, in order."""
        return {name: block for name, block in self.by_name.items() if isinstance(block, WeightedBlock)}

    @property
    def former_relus(self) -> list[blocks.AespaBlock]:
        """The quadratics that take over from the ReLUs of the run that this one starts from."""
        return [block for block in self.blocks if isinstance(block, blocks.AespaBlock) and block.replaces_relu]

    def tensor(self, integers: NDArray[np.int64]) -> Tensor:
        """A batch of quantised inputs, as `forward` runs fastest on it."""
        x = torch.from_numpy(integers).float().to(next(self.parameters()).device)
        return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x

    def forward(self, x: Tensor) -> Tensor:
        self._round_terms()
        return self._run(x, lambda name, block, inputs: block(*inputs)).flatten(1)

    def interval_bits(self) -> Tensor:
        """log2 of an interval bound on the integer logits, with a gradient. Close to the width, but no proof."""
        low, high = (torch.full(self.spec.shape[:1], end, dtype=torch.float64) for end in self.spec.range)
        start = Box(low, high, torch.zeros((), dtype=torch.float64))
        box = self._run(start, lambda name, block, inputs: block.bound(*inputs))
        return torch.maximum(-box.low, box.high).max().log2() - box.log_step

    @torch.no_grad()
    def calibrate(self, x: Tensor, imitate: Mapping[str, Op]) -> None:
        """Set each weighted block's statistics from the batch `x`, and its weights from `imitate` if they are there.

        A staircase that has no step yet takes one from the batch too.
        """

        def visit(name: str, block: Block, inputs: list[Tensor]) -> Tensor:
            if isinstance(block, WeightedBlock):
                op = imitate.get(name)
                block.calibrate(inputs[0], op if isinstance(op, Weighted) else None)
            elif isinstance(block, StaircaseBlock | blocks.AespaBlock):
                block.calibrate(inputs[0])
            block.train(not isinstance(block, WeightedBlock))
            output: Tensor = block(*inputs)
            return output

        self._run(x, visit)

    def freeze(self) -> FloatNet:
        """The function that the model computes in evaluation mode."""
        self._round_terms()
        nodes: list[FloatNode] = []
        for name, inputs in self.wiring:
            block, sources = self.by_name[name], list(inputs)
            for side, factor in block.factors.items() if isinstance(block, TapBlock) else ():
                sources[side] = unused(f"{name}.tap", {*self.by_name, *(node.name for node in nodes)})
                nodes.append(FloatNode(sources[side], ScaleShift(to_floats(factor), np.zeros(1)), (inputs[side],)))
            nodes.append(FloatNode(name, block.freeze(), tuple(sources)))
        return FloatNet(self.spec.shape, tuple(nodes))

    def _round_terms(self) -> None:
        for accumulator in self.accumulators.values():
            accumulator.round_terms()

    def _run(self, start: Value, apply: Callable[[str, Block, list[Value]], Value]) -> Value:
        values = {INPUT: start}
        for name, inputs in self.wiring:
            values[name] = apply(name, self.by_name[name], [values[source] for source in inputs])
        return values[self.wiring[-1][0]]


def _blocks(nodes: Sequence[ModelNode], quant: QuantSettings) -> dict[str, Block]:
    """A block for each node. Refuses the nodes that have no integer form under `quant`, and names them all."""
    summed = _summed(nodes) if quant.act_bits is not None else set()
    if faults := {node.name: fault for node in nodes if (fault := _fault(node, quant, is_summed=node.name in summed))}:
        raise ConfigError(listed("cannot become integers", faults))
    by_name: dict[str, Block] = {}
    integer_tensors = {INPUT}
    for node in nodes:
        name, source = node.name, node.source
        reads_integers = integer_tensors.issuperset(node.inputs)
        if reads_integers and isinstance(source, Reshape):
            integer_tensors.add(name)
        readers = [other.source for other in nodes if name in other.inputs]
        feeds_batch_norm = bool(readers) and all(isinstance(each, blocks.BatchNormBlock) for each in readers)
        place = {"reads_integers": reads_integers, "feeds_batch_norm": feeds_batch_norm}
        match source:
            case Weighted() if name in summed:
                by_name[name] = SummandBlock(source, quant.bits_of(name), **place)
            case Weighted() if quant.method == "qat" and quant.quantiser is not None:
                by_name[name] = OwnQuantiserBlock(source, quant.bits_of(name), quant.quantiser, **place)
            case Weighted():
                by_name[name] = WeightedBlock(source, quant.bits_of(name) if quant.method == "qat" else None, **place)
            case Add():
                by_name[name] = TapBlock() if name in summed else blocks.AddBlock()
            case Activation():
                bits = quant.layer_act_bits.get(name, quant.act_bits)
                by_name[name] = blocks.ReluBlock() if bits is None else StaircaseBlock(bits)
            case Quadratic() if source.is_square:
                by_name[name] = blocks.SquareBlock()
            case Quadratic():
                by_name[name] = blocks.FixedPolynomialBlock(source.c, source.b, source.a)
            case ScaleShift():
                by_name[name] = blocks.FixedPolynomialBlock(source.shift, source.scale)
            case FloatPool():
                by_name[name] = blocks.PoolBlock(source)
            case MaxPool():
                by_name[name] = blocks.MaxPoolBlock(source)
            case Shortcut():
                by_name[name] = blocks.ShortcutBlock(source)
            case Reshape():
                by_name[name] = blocks.ReshapeBlock(source)
            case Quantiser() | Concat() | Formula():
                raise AssertionError(f"{name} has been refused")
            case Block():
                by_name[name] = source
            case _:
                assert_never(source)
    return by_name


def _summed(nodes: Sequence[ModelNode]) -> set[str]:
    """The nodes whose values go into a ReLU, with no further weights on the way."""
    found: set[str] = set()
    for node in reversed(nodes):
        if isinstance(node.source, Activation) or (node.name in found and not isinstance(node.source, Weighted)):
            found.update(node.inputs)
    return found


def _fault(node: ModelNode, quant: QuantSettings, *, is_summed: bool) -> str | None:
    if isinstance(node.source, Quantiser):
        return "it is quantised already; import the module with fb.from_torch, or train one with plain ReLUs"
    if isinstance(node.source, Concat):
        return "training takes no concatenation; give each branch its own next layer, and add the results"
    if isinstance(node.source, Activation) and node.source not in _RELUS:
        return f"of all activations only ReLU trains as a staircase; use it in place of this {node.source.function}"
    if quant.method != "float" and quant.act_bits is None:
        if isinstance(node.source, Activation):
            return "a ReLU needs quant.method=float, or quant.act_bits under qat; or use a square or aespa"
        if isinstance(node.source, Shortcut):
            return "a shortcut without weights needs quant.method=float or quant.act_bits; or use a conv of kernel 1"
        if isinstance(node.source, MaxPool):
            return "a max pool needs quantised activations; put it behind a ReLU under quant.act_bits, or use a pool"
    if is_summed and isinstance(node.source, Weighted) and quant.bits_of(node.name) == 1:
        return "weights of 1 bit cannot be made coarser to fit a table; give it 2 bits or more"
    return None
