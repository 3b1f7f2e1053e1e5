"""Any function of one tensor, value by value: SiLU, GELU, a polynomial. Only an approximate network holds one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import assert_never

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbits_base.errors import NetworkError
from fiw.real.activations import Activation
from fiw.real.channels import by_channel

Floats = NDArray[np.float64]
Word = str | Floats

MAX_WORDS = 512

_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "exp": np.exp,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "tanh": np.tanh,
    "sigmoid": lambda x: 0.5 + 0.5 * np.tanh(x / 2),
    "softplus": lambda x: np.logaddexp(0, x),
}
_OPERATORS: dict[str, Callable[[Floats, Floats], Floats]] = {
    "+": np.add,
    "*": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}
_STACK_GROWTH = {"x": 1, **dict.fromkeys(_FUNCTIONS, 0), **dict.fromkeys(_OPERATORS, -1)}


@dataclass(frozen=True, eq=False)
class Formula:
    """Words in postfix order: "x", a constant for each channel or for all, a function, or an operator on two values.

    >>> (X * X * X + 1)(np.array([2.0, -1.0])).tolist()
    [9.0, 0.0]
    """

    words: tuple[Word, ...]

    def __post_init__(self) -> None:
        if len(self.words) > MAX_WORDS:
            raise NetworkError(f"its formula has over {MAX_WORDS} terms; write it more simply")
        names = (word if isinstance(word, str) else "x" for word in self.words)
        depths = np.cumsum([_STACK_GROWTH.get(name, -MAX_WORDS) for name in names])
        if not len(depths) or depths.min() < 1 or depths[-1] != 1:
            raise NetworkError("its formula is malformed; import the model again")

    @property
    def constants(self) -> list[Floats]:
        return [word for word in self.words if not isinstance(word, str)]

    def __call__(self, x: Floats) -> Floats:
        """On a tensor with the channel first."""
        stack: list[Floats] = []
        for word in self.words:
            if not isinstance(word, str):
                stack.append(by_channel(word, x.ndim))
            elif word in _OPERATORS:
                stack.append(_OPERATORS[word](stack.pop(), stack.pop()))
            else:
                stack.append(x if word == "x" else _FUNCTIONS[word](stack.pop()))
        return np.broadcast_to(stack[0], x.shape)

    def of(self, inner: "Formula") -> "Formula":
        """This function of what `inner` gives."""
        return Formula(tuple(each for word in self.words for each in (inner.words if _is_x(word) else [word])))

    def then(self, function: str) -> "Formula":
        return Formula((*self.words, function))

    def joined(self, other: "Formula | ArrayLike", operator: str) -> "Formula":
        words = other.words if isinstance(other, Formula) else (np.ravel(other).astype(np.float64),)
        return Formula((*self.words, *words, operator))

    def clipped(self, low: float = -math.inf, high: float = math.inf) -> "Formula":
        above = self.joined(low, "max") if low > -math.inf else self
        return above.joined(high, "min") if high < math.inf else above

    def __add__(self, other: "Formula | ArrayLike") -> "Formula":
        return self.joined(other, "+")

    def __mul__(self, other: "Formula | ArrayLike") -> "Formula":
        return self.joined(other, "*")

    def is_like(self, other: "Formula") -> bool:
        """Whether it has the same words."""
        return len(self.words) == len(other.words) and all(map(np.array_equal, self.words, other.words))


def _is_x(word: Word) -> bool:
    return isinstance(word, str) and word == "x"


X = Formula(("x",))
RELU = X.clipped(low=0)
SILU = X * X.then("sigmoid")
MISH = X * X.then("softplus").then("tanh")
GELU = X * ((X * math.sqrt(0.5)).then("erf") + 1) * 0.5
TANH_GELU = X * (((X * X * 0.044715 + 1) * X * math.sqrt(2 / math.pi)).then("tanh") + 1) * 0.5


def leaky_relu(slope: ArrayLike) -> Formula:
    return RELU + X.clipped(high=0) * slope


def elu(alpha: float, gain: float = 1, input_gain: float = 1) -> Formula:
    """ELU; with a gain SELU, and with an input gain CELU."""
    return (RELU + ((X.clipped(high=0) * input_gain).then("exp") + -1) * alpha) * gain


def hard_sigmoid(slope: float = 1 / 6, middle: float = 0.5) -> Formula:
    return (X * slope + middle).clipped(0, 1)


def formula_of(activation: Activation) -> Formula:
    match activation.function:
        case "relu":
            return RELU
        case "leaky_relu":
            return leaky_relu(activation.slope)
        case "clip":
            return X.clipped(activation.low, activation.high)
        case "tanh" | "sigmoid":
            return X.then(activation.function)
        case _:
            assert_never(activation.function)
