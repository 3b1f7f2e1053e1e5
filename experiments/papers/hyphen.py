"""HyPHEN's Table 2: the rotations of a residual block's two convolutions, under each (m, d) packing."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import fewbits as fb
from fiw.graph import INPUT, Node
from fiw.layers import Add, Conv, Square
from fiw.processing import InputSpec

from .layers import signs
from .timing import server_seconds, summary
from .workshop import Record, Workshop

_N, _TAPS = 16384, 9


@dataclass(frozen=True)
class Block:
    """Convolution, square, convolution and shortcut. Earlier strides have left a gap x gap cell for each pixel."""

    channels: int
    side: int
    gap: int

    def network(self) -> fb.Network:
        """A strided convolution of one channel goes first, to make the gaps."""
        c, same = self.channels, (1, 1, 1, 1)
        nodes = (
            Node("down", Conv(signs(c, 1, self.gap, self.gap), stride=(self.gap, self.gap)), (INPUT,)),
            Node("first", Conv(signs(c, c, 3, 3), padding=same), ("down",)),
            Node("square", Square(), ("first",)),
            Node("second", Conv(signs(c, c, 3, 3), padding=same), ("square",)),
            Node("add", Add(), ("second", "down")),
        )
        return fb.Network(InputSpec((1, self.side * self.gap, self.side * self.gap), (0, 1)), nodes)

    def hybrid_formulas(self, d: int, slots: int) -> dict[str, list[int]]:
        """Table 2's SISO, RaS and IR, of CAConv and then of RAConv."""
        c, m = self.channels, self.gap**2 // d
        few, many = self.side**2 * c * d // slots, c // d
        siso = min(few, many) * (_TAPS - 1)
        return {
            "first": [siso, many * _log2(c // few), many * _log2(m)],
            "second": [siso, few * _log2(d), few * _log2(d)],
        }

    def multiplexed_formula(self, slots: int) -> list[int]:
        """The same for either convolution by the table's first row, the multiplexed packing of Lee et al."""
        c, values = self.channels, self.side**2 * self.channels
        repeats = max(slots // values, 1)
        return [math.ceil(values / slots) * (_TAPS - 1), values * c // slots * _log2(c), c + _log2(repeats)]


# The second and the third stage of ResNet-20, with the values of d that fill a ciphertext or more.
BLOCKS = {Block(32, 16, 2): (2, 4), Block(64, 8, 4): (4, 8, 16)}


def measure(_: Workshop) -> Record:
    return {"n": _N, "blocks": [compare(block, copies, _N) for block, copies in BLOCKS.items()]}


def compare(block: Block, copies: tuple[int, ...], slots: int) -> Record:
    net = block.network()
    hybrid = {
        str(d): {"formula": block.hybrid_formulas(d, slots), **_compiled(net, method="hyphen", copies=d, n=slots)}
        for d in copies
    }
    return asdict(block) | {
        "multiplexed_formula": block.multiplexed_formula(slots),
        "hybrid": hybrid,
        "partitioned": _compiled(net, method="orion-partitioned", n=slots),
    }


def _compiled(net: fb.Network, **options: Any) -> Record:
    plan = fb.compile(net, **options)
    rotations = {layer.name: layer.operations.get("rotations", 0) for layer in plan.layers}
    return {
        "compiled": {name: rotations[name] for name in ("first", "second")},
        "instances": summary(plan)["instances"],
        "measured_s": server_seconds(net, plan),
    }


def _log2(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1
