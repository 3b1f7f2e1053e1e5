"""From the `layers` list of a model config to the nodes of a model, freshly initialised."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from hydra.utils import instantiate

from fewbits_base.arrays import Shape
from fewbits_base.checks import int_tuple, name_tuple
from fewbits_base.errors import FewbitsError
from fiw import layers
from fiw.graph import INPUT
from fiw.real.activations import RELU, Quantiser
from fiw.real.floatnet import SQUARE, FloatNode, FloatPool, Op, ScaleShift, Weighted
from fiw.squares import bypassed
from qat.data.pairs import seeded_globals
from qat.importing.trace import trace_module
from qat.training.blocks import AespaBlock, BatchNormBlock, Block
from qat.training.errors import ConfigError
from qat.training.model import ModelNode
from qat.training.residual import RESIDUAL
from qat.training.user_code import MODULE, look_here_too
from qat.training.weighted import HIDDEN_BIAS

Built = tuple[Op | Block, Shape]


class _LayerTypes:
    """One method per layer type. Each takes the input's shape and the layer's options, and gives the output's shape."""

    def __init__(self, outputs: int, seed: int) -> None:
        self.outputs, self.rng = outputs, np.random.default_rng(seed)

    def conv(
        self,
        shape: Shape,
        maps: int,
        kernel: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Built:
        maps, groups = int_tuple([maps, groups], "maps and groups", least=1)
        size = (maps, max(shape[0] // groups, 1), *int_tuple(kernel, "kernel", least=1, length=2))
        layers.check_size(size)
        conv = layers.Conv(np.zeros(size, np.int64), stride=stride, padding=padding, dilation=dilation, groups=groups)
        weight, bias = self.rng.uniform(-1, 1, size), np.full(maps, HIDDEN_BIAS)
        return Weighted(weight, bias, conv.stride, conv.padding, conv.dilation, groups), conv.output_shape(shape)

    def dense(self, shape: Shape, features: int | None = None) -> Built:
        """Without `features`, as many as the data set has outputs."""
        if len(shape) != 1:
            raise ConfigError(f"it gets shape {shape}; put a flatten layer before it")
        (count,) = int_tuple(self.outputs if features is None else features, "features", least=1, length=1)
        layers.check_size((count, *shape))
        bias = np.full(count, 0.0 if features is None else HIDDEN_BIAS)
        return Weighted(self.rng.uniform(-1, 1, (count, *shape)), bias), (count,)

    def pool(self, shape: Shape, kernel: Any, stride: Any = (), padding: Any = 0) -> Built:
        pool = layers.SumPool(kernel, stride, padding)
        return FloatPool(pool.kernel, pool.stride, pool.padding), pool.output_shape(shape)

    def max_pool(self, shape: Shape, kernel: Any, stride: Any = (), padding: Any = 0) -> Built:
        pool = layers.MaxPool(kernel, stride, padding)
        return pool, pool.output_shape(shape)

    def square(self, shape: Shape) -> Built:
        return SQUARE, shape

    def relu(self, shape: Shape) -> Built:
        return RELU, shape

    def shortcut(self, shape: Shape, maps: int, stride: int = 1) -> Built:
        maps, stride = int_tuple([maps, stride], "maps and stride", least=1)
        if len(shape) != 3 or maps < shape[0]:
            raise ConfigError(f"it gets shape {shape}; give it an image with at most {maps} channels")
        shortcut = layers.Shortcut((stride, stride), (0, maps - shape[0]))
        layers.check_size(output := shortcut.output_shape(shape))
        return shortcut, output

    def aespa(self, shape: Shape) -> Built:
        return AespaBlock(shape[0]), shape

    def batch_norm(self, shape: Shape) -> Built:
        return BatchNormBlock(shape[0]), shape

    def flatten(self, shape: Shape) -> Built:
        return layers.Reshape((math.prod(shape),)), (math.prod(shape),)

    def add(self, shape: Shape, other: Shape) -> Built:
        return layers.Add(), layers.Add().output_shape(shape, other)


_TYPES = [name for name in vars(_LayerTypes) if not name.startswith("_")]


def build_nodes(entries: Sequence[Mapping[str, Any]], input_shape: Shape, outputs: int, seed: int) -> list[ModelNode]:
    """Each entry has a `type` and its options. It may have a `name`, and an `input` other than the layer before."""
    if len(entries) == 1 and isinstance(entries[0], Mapping) and entries[0].get("type") == MODULE:
        return _of_module(entries[0].get(MODULE), input_shape, outputs, seed)
    builder, shapes = _LayerTypes(outputs, seed), {INPUT: input_shape}
    nodes: list[ModelNode] = []
    seen: list[str] = []
    for place, entry in enumerate(entries, start=1):
        if not isinstance(entry, Mapping) or entry.get("type") not in _TYPES:
            raise ConfigError(
                f"layer {place} of the model is {entry!r}; give it a type out of {', '.join(_TYPES)}, {RESIDUAL}"
            )
        options = dict(entry)
        seen.append(kind := options.pop("type"))
        name = options.pop("name", f"{kind}{seen.count(kind)}")
        try:
            name_tuple([name], "layer names")
            inputs = [options.pop("input", nodes[-1].name if nodes else INPUT)]
            inputs += [options["other"]] if kind == "add" and "other" in options else []
            if name in shapes or not all(isinstance(source, str) and source in shapes for source in inputs):
                raise ConfigError(f"it needs a new name, and inputs out of {', '.join(shapes)}")
            options |= {"other": shapes[inputs[1]]} if len(inputs) == 2 else {}
            source, shapes[name] = _call(getattr(builder, kind), shapes[inputs[0]], options)
        except FewbitsError as error:
            raise ConfigError(f"layer {place} of the model ({name}): {error}") from None
        nodes.append(ModelNode(name, source, tuple(inputs)))
    if not nodes or math.prod(shapes[nodes[-1].name]) != outputs:
        raise ConfigError(f"the data needs {outputs} output(s); end the model with {{type: dense}}, which gives them")
    return nodes


def _of_module(config: object, input_shape: Shape, outputs: int, seed: int) -> list[ModelNode]:
    """The layers of a user's module, with fresh weights. The run's own quantisers replace any that it has."""
    look_here_too()
    try:
        with seeded_globals(seed):
            module = instantiate(config, _convert_="all")
    except Exception as error:  # the user's code may raise anything
        raise ConfigError(
            f"model.module cannot be built ({error.__cause__ or error!r}); check its arguments"
        ) from error
    traced, rng = trace_module(module, input_shape, keep_activations=True), np.random.default_rng(seed)
    net, shapes = traced.net, traced.net.shapes
    if traced.channels_last or math.prod(shapes[net.output]) != outputs:
        raise ConfigError(
            f"the data needs a module from shape {input_shape}, with its channels first, to {outputs} output(s)"
        )
    last = [node.name for node in net.nodes if isinstance(node.op, Weighted)][-1:]

    def fresh(node: FloatNode) -> Op | Block:
        if isinstance(op := node.op, Weighted):
            bias = np.full(len(op.bias), 0.0 if node.name in last else HIDDEN_BIAS)
            return replace(op, weight=rng.uniform(-1, 1, op.weight.shape), bias=bias, step=None)
        is_norm = (
            isinstance(op, ScaleShift) and node.name in traced.places and "BatchNorm" in traced.places[node.name].kind
        )
        return BatchNormBlock(shapes[node.name][0]) if is_norm else op

    kept = bypassed(net.nodes, [node.name for node in net.nodes if isinstance(node.op, Quantiser)])
    return [ModelNode(node.name, fresh(node), node.inputs) for node in kept]


def _call(build: Callable[..., Built], shape: Shape, options: dict[str, Any]) -> Built:
    signature = inspect.signature(build)
    try:
        signature.bind(shape, **options)
    except TypeError as error:
        raise ConfigError(f"{error}; its options are: {', '.join(list(signature.parameters)[1:]) or 'none'}") from None
    return build(shape, **options)
