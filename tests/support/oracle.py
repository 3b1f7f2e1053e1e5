"""What a network computes, by plain loops over Python ints. Shares no arithmetic with the product."""

from itertools import product

import numpy as np


def _window_sum(x, channel, y, x0, kernel, layer, dilation, weight_at):
    top, _, left, _ = layer.padding
    total = 0
    for i, j in product(range(kernel[0]), range(kernel[1])):
        row = y * layer.stride[0] + i * dilation[0] - top
        column = x0 * layer.stride[1] + j * dilation[1] - left
        if 0 <= row < x.shape[1] and 0 <= column < x.shape[2]:
            total += int(weight_at(i, j)) * x[channel, row, column]
    return total


def _positions(x, kernel, layer, dilation):
    return [
        len(range(dilation[a] * (kernel[a] - 1), x.shape[1 + a] + sum(layer.padding[2 * a : 2 * a + 2]), step))
        for a, step in enumerate(layer.stride)
    ]


def _conv(layer, x):
    outputs, per_group, *kernel = layer.weight.shape
    out = np.zeros((outputs, *_positions(x, kernel, layer, layer.dilation)), dtype=object)
    for o, y, x0 in np.ndindex(out.shape):
        first = o // (outputs // layer.groups) * per_group
        out[o, y, x0] = int(layer.bias[o]) + sum(
            _window_sum(x, first + c, y, x0, kernel, layer, layer.dilation, layer.weight[o, c].item)
            for c in range(per_group)
        )
    return out


def _sum_pool(layer, x):
    out = np.zeros((len(x), *_positions(x, layer.kernel, layer, (1, 1))), dtype=object)
    for c, y, x0 in np.ndindex(out.shape):
        out[c, y, x0] = _window_sum(x, c, y, x0, layer.kernel, layer, (1, 1), lambda i, j: 1)
    return out


def _dense(layer, x):
    rows = zip(layer.weight.tolist(), layer.bias, strict=True)
    return np.array([int(b) + sum(w * v for w, v in zip(row, x, strict=True)) for row, b in rows], dtype=object)


def _staircase(layer, x):
    out = np.zeros(x.shape, dtype=object)
    for index in np.ndindex(x.shape):
        channel = index[0] % len(layer.thresholds)
        out[index] = int(layer.levels[channel][sum(x[index] >= int(at) for at in layer.thresholds[channel])])
    return out


def _max_pool(layer, x):
    out = np.zeros((len(x), *_positions(x, layer.kernel, layer, (1, 1))), dtype=object)
    for c, y, x0 in np.ndindex(out.shape):
        top, left = y * layer.stride[0] - layer.padding[0], x0 * layer.stride[1] - layer.padding[2]
        out[c, y, x0] = max(x[c, max(top, 0) : top + layer.kernel[0], max(left, 0) : left + layer.kernel[1]].flat)
    return out


def _shortcut(layer, x):
    rows, columns = (range(0, size, step) for size, step in zip(x.shape[1:], layer.stride, strict=True))
    out = np.zeros((len(x) + sum(layer.padding), len(rows), len(columns)), dtype=object)
    for c, y, x0 in np.ndindex(len(x), len(rows), len(columns)):
        out[layer.padding[0] + c, y, x0] = x[c, rows[y], columns[x0]]
    return out


_LAYERS = {
    "staircase": _staircase,
    "max_pool": _max_pool,
    "shortcut": _shortcut,
    "concat": lambda layer, *xs: np.array([channel for x in xs for channel in x.tolist()], dtype=object),
    "conv": _conv,
    "sum_pool": _sum_pool,
    "dense": _dense,
    "square": lambda layer, x: x * x,
    "add": lambda layer, a, b: a + b,
    "reshape": lambda layer, x: x.reshape(layer.shape),
}


def naive_values(net, one_input):
    """The input's and every node's values on one input, by name."""
    values = {"input": np.array(np.asarray(one_input).tolist(), dtype=object)}
    for node in net.nodes:
        values[node.name] = _LAYERS[node.layer.kind](node.layer, *(values[name] for name in node.inputs))
    return values


def naive_logits(net, batch):
    """The logits of a batch, as nested lists."""
    return [naive_values(net, x)[net.nodes[-1].name].ravel().tolist() for x in batch]
