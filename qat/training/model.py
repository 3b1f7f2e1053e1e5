"""A graph of blocks: the network while it is being trained."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar, assert_never

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fiw.graph import INPUT
from fiw.layers import Add, Reshape
from fiw.processing import InputSpec
from qat.floatnet import FloatNet, FloatNode, FloatPool, Op, Quadratic, ScaleShift, Weighted
from qat.training import blocks
from qat.training.blocks import Block, Box
from qat.training.errors import ConfigError
from qat.training.settings import QuantSettings
from qat.training.weighted import WeightedBlock

Value = TypeVar("Value")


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
        self.by_name: dict[str, Block] = {}
        integer_tensors = {INPUT}
        for node in nodes:
            reads_integers = integer_tensors.issuperset(node.inputs)
            if reads_integers and isinstance(node.source, Reshape):
                integer_tensors.add(node.name)
            bits = quant.bits_of(node.name) if quant.method == "qat" else None
            readers = [other.source for other in nodes if node.name in other.inputs]
            feeds_batch_norm = bool(readers) and all(isinstance(each, blocks.BatchNormBlock) for each in readers)
            self.by_name[node.name] = _block(node.source, bits, reads_integers, feeds_batch_norm)
            if isinstance(node.source, blocks.FloatOnlyBlock) and quant.method != "float":
                raise ConfigError(f"{node.name}: {node.source.REFUSAL}")
        self.blocks = nn.ModuleList(self.by_name.values())
        if not self.weighted:
            raise ConfigError("the model has no weights to train; give it a convolution or a dense layer")
        if unknown := sorted(set(quant.layer_bits) - set(self.weighted)):
            raise ConfigError(f"quant.layer_bits names {', '.join(unknown)}; pick from {', '.join(self.weighted)}")

    @property
    def weighted(self) -> dict[str, WeightedBlock]:
        """The blocks that have weights, in order."""
        return {name: block for name, block in self.by_name.items() if isinstance(block, WeightedBlock)}

    def tensor(self, integers: NDArray[np.int64]) -> Tensor:
        """A batch of quantised inputs, as `forward` runs fastest on it."""
        x = torch.from_numpy(integers).float().to(next(self.parameters()).device)
        return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x

    def forward(self, x: Tensor) -> Tensor:
        return self._run(x, lambda name, block, inputs: block(*inputs)).flatten(1)

    def interval_bits(self) -> Tensor:
        """log2 of an interval bound on the integer logits, with a gradient. Close to the width, but no proof."""
        low, high = (torch.full(self.spec.shape[:1], end, dtype=torch.float64) for end in self.spec.range)
        start = Box(low, high, torch.zeros((), dtype=torch.float64))
        box = self._run(start, lambda name, block, inputs: block.bound(*inputs))
        return torch.maximum(-box.low, box.high).max().log2() - box.log_step

    @torch.no_grad()
    def calibrate(self, x: Tensor, imitate: Mapping[str, Op]) -> None:
        """Set each weighted block's statistics from the batch `x`, and its weights from `imitate` if they are there."""

        def visit(name: str, block: Block, inputs: list[Tensor]) -> Tensor:
            if isinstance(block, WeightedBlock):
                op = imitate.get(name)
                block.calibrate(inputs[0], op if isinstance(op, Weighted) else None)
            block.train(not isinstance(block, WeightedBlock))
            output: Tensor = block(*inputs)
            return output

        self._run(x, visit)

    def freeze(self) -> FloatNet:
        """The function that the model computes in evaluation mode."""
        nodes = (FloatNode(name, self.by_name[name].freeze(), inputs) for name, inputs in self.wiring)
        return FloatNet(self.spec.shape, tuple(nodes))

    def _run(self, start: Value, apply: Callable[[str, Block, list[Value]], Value]) -> Value:
        values = {INPUT: start}
        for name, inputs in self.wiring:
            values[name] = apply(name, self.by_name[name], [values[source] for source in inputs])
        return values[self.wiring[-1][0]]


def _block(source: Op | Block, bits: int | None, reads_integers: bool, feeds_batch_norm: bool) -> Block:
    match source:
        case Weighted():
            return WeightedBlock(source, bits, reads_integers=reads_integers, feeds_batch_norm=feeds_batch_norm)
        case Quadratic() if source.is_square:
            return blocks.SquareBlock()
        case Quadratic():
            return blocks.FixedPolynomialBlock(source.c, source.b, source.a)
        case ScaleShift():
            return blocks.FixedPolynomialBlock(source.shift, source.scale)
        case FloatPool():
            return blocks.PoolBlock(source)
        case Reshape():
            return blocks.ReshapeBlock(source)
        case Add():
            return blocks.AddBlock()
        case Block():
            return source
        case _:
            assert_never(source)
