"""Random networks and inputs for property tests."""

import math

import numpy as np
from hypothesis import strategies as st

from fiw.graph import INPUT, Node, chain
from fiw.layers import Add, Concat, Conv, Dense, MaxPool, Reshape, Shortcut, Square, Staircase, SumPool
from fiw.network import Network
from fiw.processing import InputSpec


def sequential(shape, input_range, *layers):
    return Network(InputSpec(shape, input_range), chain(layers))


def ternary(seed, *shape):
    return np.random.default_rng(seed).integers(-1, 2, shape)


def sample_inputs(net, count, seed=0):
    """Random valid inputs. Every second one lies on a corner of the input range."""
    rng, (low, high) = np.random.default_rng(seed), net.input.range
    x = rng.integers(low, high + 1, (count, *net.input.shape))
    x[1::2] = rng.choice([low, high], x[1::2].shape)
    return x


@st.composite
def _parameters(draw, shape, largest):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    weight = rng.integers(-largest, largest + 1, shape)
    style = draw(st.sampled_from(["full"] * 6 + ["sparse"] * 2 + ["dead channel"] * 2 + ["zero"]))
    if style == "sparse":
        weight *= rng.random(shape) < 0.3
    elif style == "dead channel":
        weight[rng.integers(shape[0])] = 0
    elif style == "zero":
        weight *= 0
    return weight, rng.integers(-3 * largest, 3 * largest + 1, shape[0])


@st.composite
def _window(draw, shape, dilate):
    padding = tuple(draw(st.sampled_from([0, 0, 1, 2])) for _ in range(4))
    sizes = [shape[1] + sum(padding[:2]), shape[2] + sum(padding[2:])]
    dilation = tuple(draw(st.integers(1, 2 if dilate else 1)) for _ in sizes)
    kernel = tuple(draw(st.integers(1, min(4, (size - 1) // d + 1))) for size, d in zip(sizes, dilation, strict=True))
    return kernel, tuple(draw(st.integers(1, 3)) for _ in sizes), padding, dilation


@st.composite
def _conv(draw, shape, largest):
    kernel, stride, padding, dilation = draw(_window(shape, dilate=True))
    groups = draw(st.sampled_from([g for g in (1, 2, 3) if shape[0] % g == 0]))
    weight_shape = (groups * draw(st.integers(1, 3)), shape[0] // groups, *kernel)
    return Conv(*draw(_parameters(weight_shape, largest)), stride, padding, dilation, groups)


@st.composite
def networks(draw, max_side=7, max_channels=3, max_squares=2, weights=(1, 1, 7, 2**20), ranges=((0, 3), (-4, 3))):
    """Small graphs of every kind of layer, with odd sizes, dead channels, all-zero layers and wide values."""
    shape = (draw(st.integers(1, max_channels)), draw(st.integers(1, max_side)), draw(st.integers(1, max_side)))
    spec, largest = InputSpec(shape, draw(st.sampled_from(ranges))), draw(st.sampled_from(weights))
    nodes, shapes = [], {INPUT: shape}

    def push(layer, *others):
        node = Node(f"{layer.kind}{len(nodes)}", layer, (nodes[-1].name if nodes else INPUT, *others))
        nodes.append(node)
        shapes[node.name] = layer.output_shape(*(shapes[name] for name in node.inputs))
        return shapes[node.name]

    kinds = st.sampled_from(["conv", "conv", "pool", "square", "square", "dense", "add"])
    for kind in draw(st.lists(kinds, min_size=2, max_size=6)):
        if kind == "square" and sum(isinstance(node.layer, Square) for node in nodes) < max_squares:
            push(Square())
        elif kind == "add":
            push(Add(), draw(st.sampled_from([name for name in shapes if shapes[name] == shape])))
        elif kind == "conv" and len(shape) == 3:
            shape = push(draw(_conv(shape, largest)))
        elif kind == "pool" and len(shape) == 3:
            shape = push(SumPool(*draw(_window(shape, dilate=False))[:3]))
        else:
            if len(shape) > 1:
                shape = push(Reshape((math.prod(shape),)))
            shape = push(Dense(*draw(_parameters((draw(st.integers(1, 9)), shape[0]), largest))))
    return Network(spec, tuple(nodes))


@st.composite
def staircases(draw, channels, reach):
    """Rising, falling, flat and wandering channels, with thresholds within `reach` of zero that may repeat."""
    rng, steps = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.integers(1, 7))
    rows = draw(st.sampled_from([1, channels]))
    rises = [
        rng.choice([np.full(steps + 1, rise) for rise in (1, 1, 2, -1, 0)] + [rng.integers(-3, 4, steps + 1)])
        for _ in range(rows)
    ]
    thresholds = np.sort(rng.integers(-reach, reach + 1, (rows, steps)))
    return Staircase(thresholds, np.cumsum(rises, axis=1) + rng.integers(-4, 2, (rows, 1)))


@st.composite
def deep_networks(draw, max_side=6, max_channels=3, weights=(1, 7, 7, 2**40), ranges=((0, 3), (-4, 3)), tables=True):
    """Small graphs that also have concatenations and shortcuts, and with `tables` staircases and max pools."""
    shape = (draw(st.integers(1, max_channels)), draw(st.integers(1, max_side)), draw(st.integers(1, max_side)))
    spec, largest = InputSpec(shape, draw(st.sampled_from(ranges))), draw(st.sampled_from(weights))
    nodes, shapes = [], {INPUT: shape}
    kinds = ["conv", "conv", "staircase", "staircase", "max_pool", "shortcut", "concat", "add", "square", "flatten"]
    for kind in draw(st.lists(st.sampled_from(kinds), min_size=2, max_size=7)):
        others, is_image = [], len(shape) == 3
        kind = kind if tables else {"staircase": "concat", "max_pool": "shortcut"}.get(kind, kind)
        if kind == "conv" and is_image:
            layer = draw(_conv(shape, largest))
        elif kind == "max_pool" and is_image:
            kernel, stride, padding, _ = draw(_window(shape, dilate=False))
            padding = tuple(min(each, kernel[side // 2] - 1) for side, each in enumerate(padding))
            layer = MaxPool(
                tuple(map(min, kernel, shape[1:])),
                stride,
                tuple(min(p, shape[1 + s // 2] - 1) for s, p in enumerate(padding)),
            )
        elif kind == "shortcut" and is_image:
            layer = Shortcut(*(draw(st.tuples(*[st.integers(least, 2)] * 2)) for least in (1, 0)))
        elif kind == "concat":
            alike = [name for name in shapes if shapes[name][1:] == shape[1:]]
            layer, others = Concat(), draw(st.lists(st.sampled_from(alike), min_size=1, max_size=2))
        elif kind == "add":
            layer, others = Add(), [draw(st.sampled_from([name for name in shapes if shapes[name] == shape]))]
        elif kind == "square" and sum(isinstance(node.layer, Square) for node in nodes) < 2:
            layer = Square()
        elif kind == "flatten":
            layer = Reshape((math.prod(shape),)) if is_image else Dense(*draw(_parameters((3, shape[0]), largest)))
        elif not tables:
            layer = Reshape(shape)
        else:
            layer = draw(staircases(shape[0], draw(st.sampled_from([3, 5 * largest]))))
        nodes.append(Node(f"{layer.kind}{len(nodes)}", layer, (nodes[-1].name if nodes else INPUT, *others)))
        shape = shapes[nodes[-1].name] = layer.output_shape(*(shapes[name] for name in nodes[-1].inputs))
    return Network(spec, tuple(nodes))
