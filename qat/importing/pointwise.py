"""Arithmetic value by value. Whatever is a polynomial of degree 2 or less in one tensor becomes a single node.

In a trace for an approximate network, so does any other formula in one tensor.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from fewbits_base.errors import NetworkError
from fiw.layers import Add
from fiw.real.activations import Activation
from fiw.real.channels import by_channel, regrouped
from fiw.real.floatnet import SQUARE, Floats, Op, Quadratic, ScaleShift
from fiw.real.formula import Formula, X, formula_of, leaky_relu
from qat.importing.graph import Graph, Symbol
from qat.importing.refusals import no_integer_form

Operand = Symbol | Floats
Polynomial = list[Floats]
"""Per-channel coefficients, from the constant one upwards."""

_MAX_POWER = 16
_BY_SQUARING = ({1}, {2}, {4}, {8})  # the exponents, each for a whole tensor, that an exact network takes
_X: Polynomial = [np.zeros(1), np.ones(1)]


def add(graph: Graph, x: Operand, y: Operand) -> Symbol:
    """x + y, where at least one depends on the input."""
    x, y = _aligned(graph, x, y)
    if not isinstance(y, Symbol):
        return affine(graph, x, np.ones(()), y)
    if shared := _in_one_tensor(graph, x, y):
        base, p, q = shared
        return _emit(graph, base, _sum(p, q), x)
    if fused := _as_formula(graph, x, y, "+"):
        return fused
    total = graph.emit(Add(), x.node, graph.node_in(replace(y, pick=None), graph.entries[x.node].shape))
    return replace(x, node=total.node)


def subtract(graph: Graph, x: Operand, y: Operand) -> Symbol:
    """x - y."""
    return add(graph, x, times(graph, y, -1))


def times(graph: Graph, x: Operand, factor: float) -> Operand:
    """factor * x, whether or not `x` depends on the input."""
    return multiply(graph, x, np.array(float(factor))) if isinstance(x, Symbol) else x * factor


def multiply(graph: Graph, x: Operand, y: Operand) -> Symbol:
    """x * y."""
    x, y = _aligned(graph, x, y)
    if not isinstance(y, Symbol):
        return affine(graph, x, y, np.zeros(()))
    shared = _in_one_tensor(graph, x, y)
    if (not shared or len(shared[1]) + len(shared[2]) > 4) and (fused := _as_formula(graph, x, y, "*")):
        return fused
    if not shared:
        raise NetworkError("it multiplies two different tensors; multiply a tensor only by itself or by parameters")
    base, p, q = shared
    if len(product := _product(p, q)) > 3:
        raise NetworkError(f"it is a polynomial of degree {len(product) - 1}; use a quadratic, or square twice")
    return _emit(graph, base, product, x)


def gate_as_square(graph: Graph, x: Operand, y: Operand) -> Symbol | None:
    """For x * sigmoid(x) and the like, whose activation is a square by now: just x squared."""
    if not (isinstance(x, Symbol) and isinstance(y, Symbol) and x.shape == y.shape):
        return None
    if not (shared := _in_one_tensor(graph, x, y)) or {len(shared[1]), len(shared[2])} != {2, 3}:
        return None
    return _emit(graph, shared[0], _product(_X, _X), x)


def divide(graph: Graph, x: Operand, y: Operand) -> Symbol:
    """x / y."""
    if isinstance(y, Symbol) or not y.all():
        raise NetworkError("it divides by zero, or by values that depend on the input; divide only by constants")
    return multiply(graph, x, 1 / y)


def power(graph: Graph, x: Operand, exponent: Operand) -> Symbol:
    """x to the power of 1, 2, 4 or 8; or for an approximate network, of any small whole number."""
    powers = set() if isinstance(exponent, Symbol) else set(exponent.flat)
    if graph.keep == "real" and isinstance(x, Symbol) and powers not in _BY_SQUARING:
        if len(powers) != 1 or not powers < set(np.arange(_MAX_POWER + 1.0)):
            raise NetworkError(f"its exponent is not one whole number from 0 to {_MAX_POWER}; use such a power")
        if not (count := int(powers.pop())):
            return affine(graph, x, np.zeros(()), np.ones(()))
        return apply_formula(graph, x, reduce(operator.mul, [X] * count))
    if not isinstance(x, Symbol) or isinstance(exponent, Symbol) or powers not in _BY_SQUARING:
        raise NetworkError("its exponent has no form in squares; use the power 2")
    for _ in range(int(math.log2(exponent.flat[0]))):
        x = multiply(graph, x, x)
    return x


def batch_norm(graph: Graph, x: Symbol, gain: Floats, bias: Floats, mean: Floats, variance: Floats) -> Symbol:
    """BatchNorm with fixed statistics. `variance` includes the epsilon."""
    if (variance <= 0).any():
        raise NetworkError("a variance is not positive; train the model again")
    scale = gain / np.sqrt(variance)
    return affine(graph, x, by_channel(scale, len(x.shape)), by_channel(bias - mean * scale, len(x.shape)))


def activate(graph: Graph, x: Symbol, op: Activation, operation: str) -> Symbol:
    """An activation, which the model calls `operation`."""
    if op.slope < 0 and graph.keep != "real":
        raise NetworkError("its slope below zero is negative; use a slope of zero or more, or fb.Square()")
    x = graph.whole(x)
    return replace(x, node=graph.emit(op, x.node, cause=no_integer_form(operation)).node)


def apply_formula(graph: Graph, x: Symbol, formula: Formula) -> Symbol:
    """Record a function of each value of `x`, which only an approximate network can hold."""
    x = graph.whole(x)
    return replace(x, node=graph.emit(formula, x.node).node)


def parametric_relu(graph: Graph, x: Symbol, slope: Floats) -> Symbol:
    """Record a PReLU for an approximate network. The slopes broadcast against a batch of `x`."""
    base, (slopes,) = per_channel(graph, x := graph.whole(x), [slope])
    return replace(x, node=graph.emit(leaky_relu(slopes), base).node)


def clip(low: Floats, high: Floats) -> Activation:
    """The activation that holds values between two ends."""
    if low.size > 1 or high.size > 1:
        raise NetworkError("its ends differ from value to value; clip all values to the same two numbers")
    return Activation("clip", low.item(), high.item())


def affine(graph: Graph, x: Symbol, scale: Floats, shift: Floats) -> Symbol:
    """scale * x + shift, for constants that broadcast against a batch of `x`."""
    if (_for_one_input(graph, x, scale) == 1).all() and not _for_one_input(graph, x, shift).any():
        return x
    base, polynomial = per_channel(graph, x := graph.whole(x), [shift, scale])
    entry = graph.entries[base]
    if entry.place == graph.place and (inner := _polynomial(entry.op)):  # one layer's arithmetic stays one node
        base, polynomial = entry.inputs[0], _composed(polynomial, inner)
    return _emit(graph, base, polynomial, x)


def per_channel(graph: Graph, x: Symbol, constants: Sequence[Floats]) -> tuple[str, list[Floats]]:
    """A node that holds `x` in a shape in which each constant varies only by channel, and those per-channel arrays.

    `x` must be whole. The node has its values in the order of the present one.
    """
    order = slice(None) if x.pick is None else np.argsort(x.pick)
    flat = [_for_one_input(graph, x, constant)[order] for constant in constants]
    size, x = (len(flat[0]),), replace(x, pick=None)
    for shape in (graph.entries[x.node].shape, x.shape, size):
        columns = [values for v in flat if (values := regrouped(v, size, shape or size)) is not None]
        if len(columns) == len(flat):
            break
    return graph.node_in(x, shape or size), [v[:1].copy() if (v == v[0]).all() else v for v in columns]


def _for_one_input(graph: Graph, x: Symbol, constant: Floats) -> Floats:
    try:
        rows = np.broadcast_to(constant, (graph.batch, *x.shape)).reshape(graph.batch, -1)
    except ValueError:
        raise NetworkError(f"a constant of shape {constant.shape} enlarges shape {x.shape}; keep the shape") from None
    if not np.isfinite(rows).all():
        raise NetworkError("it holds NaN or an infinity; train the model again")
    if (rows != rows[0]).any():
        raise NetworkError("it treats the inputs of a batch differently; apply the same constants to each")
    first: Floats = rows[0]
    return first


def _aligned(graph: Graph, x: Operand, y: Operand) -> tuple[Symbol, Operand]:
    """The symbol first. Two of them get nodes that have their values in the same order."""
    if not isinstance(x, Symbol):
        return _aligned(graph, y, x)
    if not isinstance(y, Symbol):
        return x, y
    if x.shape != y.shape:
        raise NetworkError(f"it joins shapes {x.shape} and {y.shape}; give both branches the same shape")
    x, y = graph.whole(x), graph.whole(y)
    return (x, y) if np.array_equal(graph.places(x), graph.places(y)) else (graph.plain(x), graph.plain(y))


def _in_one_tensor(graph: Graph, x: Symbol, y: Symbol) -> tuple[str, Polynomial, Polynomial] | None:
    """The nearest node in which both are polynomials, and those."""
    others = dict(_forms(graph, y.node))
    return next(((base, p, others[base]) for base, p in _forms(graph, x.node) if base in others), None)


def _forms(graph: Graph, node: str) -> Iterator[tuple[str, Polynomial]]:
    """`node` as a polynomial in itself, then in each earlier node for as long as the degree stays within 2."""
    polynomial = _X
    while len(polynomial) <= 3:
        yield node, polynomial
        if not (inner := _polynomial(graph.entries[node].op)):
            return
        node, polynomial = graph.entries[node].inputs[0], _composed(polynomial, inner)


def _as_formula(graph: Graph, x: Symbol, y: Symbol, operation: str) -> Symbol | None:
    """One node for a sum or a product, if both sides are formulas in one tensor and the trace may hold those."""
    others = dict(_formulas(graph, y.node)) if graph.keep == "real" else {}
    for base, formula in _formulas(graph, x.node) if others else ():
        if base in others:
            return replace(x, node=graph.emit(formula.joined(others[base], operation), base).node)
    return None


def _formulas(graph: Graph, node: str) -> Iterator[tuple[str, Formula]]:
    """`node` as a formula in itself, and then in each earlier node from which it comes value by value."""
    formula = X
    while True:
        yield node, formula
        if (inner := _formula(graph.entries[node].op)) is None:
            return
        node, formula = graph.entries[node].inputs[0], formula.of(inner)


def _formula(op: Op | None) -> Formula | None:
    match op:
        case ScaleShift():
            return X * op.scale + op.shift
        case Quadratic():
            return (X * op.a + op.b) * X + op.c
        case Activation():
            return formula_of(op)
        case _:
            return op if isinstance(op, Formula) else None


def _polynomial(op: Op | None) -> Polynomial | None:
    if isinstance(op, Quadratic):
        return [op.c, op.b, op.a]
    return [op.shift, op.scale] if isinstance(op, ScaleShift) else None


def _emit(graph: Graph, base: str, polynomial: Polynomial, like: Symbol) -> Symbol:
    c, b, a = (v[:1].copy() if (v == v[0]).all() else v for v in [*polynomial, np.zeros(1)][:3])
    op: Op = Quadratic(a, b, c) if a.any() else ScaleShift(b, c)
    return replace(like, node=graph.emit(SQUARE if Quadratic(a, b, c).is_square else op, base).node)


def _sum(p: Polynomial, q: Polynomial) -> Polynomial:
    return [a + b for a, b in zip(p, q, strict=False)] + p[len(q) :] + q[len(p) :]


def _product(p: Polynomial, q: Polynomial) -> Polynomial:
    result: Polynomial = []
    for degree, coefficient in enumerate(p):
        result = _sum(result, [np.zeros(1)] * degree + [coefficient * other for other in q])
    return result


def _composed(outer: Polynomial, inner: Polynomial) -> Polynomial:
    result = outer[-1:]
    for coefficient in outer[-2::-1]:
        result = _sum(_product(result, inner), [coefficient])
    return result
