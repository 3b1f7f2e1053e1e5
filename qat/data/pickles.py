"""Read CIFAR's pickles without unpickling them.

`pickletools` cuts a file into opcodes. Those that build plain values are followed here. Those that would import or
call something only leave an inert `_Call`, from which the bytes of a NumPy array can be picked.
"""

import pickletools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "BINFLOAT", "NONE"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE"),
    *("BINBYTES", "SHORT_BINBYTES", "BYTEARRAY8"),
}
_TUPLE_SIZES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_CALLABLES = {"_reconstruct", "ndarray", "dtype", "encode"}
_MAX_OPCODES = 2**21


@dataclass
class _Call:
    name: str
    arguments: Any = ()
    state: Any = None


def read_batch(raw: bytes, label_key: str) -> tuple[NDArray[np.uint8], list[int]]:
    """The matrix of pixels and the labels of a pickled batch. Raises ValueError for any other file."""
    try:
        batch = _parse(raw)
        _, shape, dtype, column_major, pixels = batch["data"].state
        if _text(dtype.arguments[0]) != "u1":
            raise ValueError("its pixels are not bytes")
        flat = np.frombuffer(_text(pixels).encode("latin-1"), np.uint8)
        labels = batch[label_key]
        if not isinstance(labels, list) or not all(isinstance(label, int) for label in labels):
            raise ValueError("its labels are not a list of integers")
        return flat.reshape(shape, order="F" if column_major else "C"), labels
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError("it lacks the pixels or the labels") from error


def _parse(raw: bytes) -> Any:
    stack: list[Any] = []
    below: list[list[Any]] = []  # the stacks under each open mark
    memo: dict[Any, Any] = {}
    for count, (opcode, argument, _) in enumerate(pickletools.genops(raw)):
        if count > _MAX_OPCODES:
            raise ValueError(f"it has more than {_MAX_OPCODES:,} opcodes")
        match opcode.name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case name if name in _LITERALS:
                stack.append(argument)
            case "NEWTRUE" | "NEWFALSE":
                stack.append(opcode.name == "NEWTRUE")
            case "EMPTY_LIST" | "EMPTY_DICT":
                stack.append([] if opcode.name == "EMPTY_LIST" else {})
            case name if name in _TUPLE_SIZES:
                stack.append([stack.pop() for _ in range(_TUPLE_SIZES[name])][::-1])
            case "MARK":
                below.append(stack)
                stack = []
            case "TUPLE" | "LIST" | "DICT":
                items, stack = stack, below.pop()
                stack.append(_as_dict(items) if opcode.name == "DICT" else items)
            case "APPENDS":
                items, stack = stack, below.pop()
                stack[-1].extend(items)
            case "SETITEMS":
                items, stack = stack, below.pop()
                stack[-1].update(_as_dict(items))
            case "APPEND":
                stack[-2].append(stack.pop())
            case "SETITEM":
                stack[-3].update(_as_dict([stack.pop(-2), stack.pop()]))
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "GLOBAL":
                stack.append(_named(*str(argument).split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(_named(_text(stack.pop(-2)), _text(stack.pop())))
            case "REDUCE":
                stack.append(_Call(stack.pop(-2).name, stack.pop()))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case name:
                raise ValueError(f"it uses the opcode {name}")
    return stack.pop()


def _named(module: str, name: str) -> _Call:
    if module.split(".")[0] not in ("numpy", "_codecs") or name not in _CALLABLES:
        raise ValueError(f"it asks to run {f'{module}.{name}'[:80]!r}")
    return _Call(name)


def _as_dict(items: list[Any]) -> dict[str, Any]:
    return dict(zip(map(_text, items[::2]), items[1::2], strict=True))


def _text(value: Any) -> str:
    """A string, or bytes as Latin-1, in whichever way Python 2 or 3 wrote them."""
    if isinstance(value, _Call) and value.name == "encode":
        value = value.arguments[0]
    return value if isinstance(value, str) else str(value, "latin-1")
