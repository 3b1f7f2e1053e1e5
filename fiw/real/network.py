"""The approximate network: a model's own weights and activations, with ranges from a sample."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbits_base import container
from fewbits_base.arrays import Shape
from fewbits_base.checks import check_within, name_tuple, store_checked
from fewbits_base.errors import InputError, NetworkError
from fewbits_base.files import PathLike, read_bytes, write_atomically
from fewbits_base.records import refusing
from fiw.bounds import Range
from fiw.graph import unused
from fiw.layers import Reshape
from fiw.network import MAX_FILE_BYTES, Network, from_bytes
from fiw.processing import InputSpec, OutputSpec
from fiw.real import format_v1
from fiw.real.floatnet import FloatNet, FloatNode, Floats, ScaleShift
from fiw.real.plain import in_plain_operations
from fiw.real.survey import CHUNK, Bend, Survey, spread_over, survey

_LOGIT_BITS = 32  # below the sample's largest score
_UNLIKE, _CONSTANT = 1 / 4, 2.0**-30  # spreads of a target, as shares of the widest
_SCORE_ROOM = 4  # times the headroom: how far past the sample's largest score a client accepts one


@dataclass(frozen=True, eq=False, repr=False)
class ApproximateNetwork:
    """What `exact=False` gives. It is used as a Network is, and its logits are its scores in fine integer steps.

    `graph` takes the integers of `input`, with the channels first. Decrypted logits only lie near its own.
    """

    exact: ClassVar[bool] = False
    logit_dtype: ClassVar[type] = np.int64

    input: InputSpec
    graph: FloatNet
    survey: Survey
    output: OutputSpec
    notes: Mapping[str, str] = field(default_factory=dict)
    shapes: Mapping[str, Shape] = field(init=False)

    @classmethod
    def of(
        cls, spec: InputSpec, net: FloatNet, x: ArrayLike, output: OutputSpec, headroom: float
    ) -> "ApproximateNetwork":
        """From a network on the integers of `spec`, and a sample `x` of those."""
        check_within("headroom", headroom, 1.0, 100.0, InputError)
        graph = in_plain_operations(net.pruned())
        sample = _channels_first(spec, spec.check(x))
        graph, output = _with_units(graph, sample, output)
        found = survey(graph, sample, headroom)
        unit = 2.0 ** (math.frexp(found.largest_score)[1] - _LOGIT_BITS)
        return cls(spec, graph, found, replace(output, scale=unit, offset=0.0))

    def __post_init__(self) -> None:
        name_tuple([*self.notes, *self.notes.values()], "notes")
        store_checked(self, shapes=self.graph.shapes, notes=dict(self.notes))
        self.graph.check_input(self.input_order.shape)
        self.graph.check_parameters()
        self.output.check_outputs(self.outputs)
        reaches, bends = self.survey.reaches, [node.name for node in self.graph.nodes if isinstance(node.op, Bend)]
        if reaches.keys() != set(bends) or any(len(reaches[name].radius) != self.shapes[name][0] for name in bends):
            raise NetworkError("its ranges are not those of its activations; import the model again")
        if self.accepted.bits > 62:
            raise NetworkError("its scores are too large for their steps; import the model again")

    @property
    def outputs(self) -> int:
        """The number of logits for one input."""
        return math.prod(self.shapes[self.graph.output])

    @property
    def input_order(self) -> NDArray[np.int64]:
        """For each value that `graph` takes, its flat index in an input."""
        indices = np.arange(math.prod(self.input.shape)).reshape(self.input.shape)
        return np.moveaxis(indices, -1, 0) if self.input.channels_last else indices

    @property
    def accepted(self) -> Range:
        """The logits that a client takes. Any other shows that an input has left the ranges."""
        most = math.ceil(_SCORE_ROOM * self.survey.headroom * self.survey.largest_score / self.output.scale)
        return Range(-most, most)

    def quantize(self, raw: ArrayLike) -> NDArray[np.int64]:
        """Raw inputs [batch, *shape] -> the integers that get encrypted."""
        return self.input.quantize(raw)

    def __call__(self, x: ArrayLike) -> NDArray[np.int64]:
        """The logits [batch, outputs] that the model itself gives, with no error of encryption."""
        scores = self.in_chunks(x, self.graph)
        return np.asarray(np.rint(np.nan_to_num(scores / self.output.scale).clip(-(2**62), 2**62)), dtype=np.int64)

    def in_chunks(self, x: ArrayLike, run: Callable[[Floats], Floats]) -> Floats:
        """The scores that `run` gives for integer inputs, a few at a time and in the form that `graph` takes."""
        batch = self.input.check(x)
        with np.errstate(all="ignore"):
            found = [run(_channels_first(self.input, batch[at : at + CHUNK])) for at in range(0, len(batch), CHUNK)]
        return np.concatenate([np.zeros((0, self.outputs)), *found])

    def dequantize(self, logits: ArrayLike) -> Floats:
        """Logits -> floats on the scale of the trained model."""
        return self.output.dequantize(logits)

    def to_bytes(self) -> bytes:
        """The contents of the network's file. Equal networks give equal bytes."""
        tree = format_v1.encode(self.input, self.graph, self.survey, self.output, self.notes)
        return container.pack(format_v1.FORMAT, tree)

    def save(self, path: PathLike) -> None:
        """Write the network to `path`. A failed write leaves what was there."""
        write_atomically(path, self.to_bytes())

    def __repr__(self) -> str:
        names = " -> ".join(node.name for node in self.graph.nodes)
        return f"ApproximateNetwork({self.input.shape} -> {names} -> {self.outputs})"


AnyNetwork = Network | ApproximateNetwork


def exact_only(net: AnyNetwork) -> Network:
    """Refuse an approximate network, for work on proven widths."""
    if isinstance(net, ApproximateNetwork):
        raise NetworkError(
            "this network is approximate, so it has no proven widths to report or to sweep; compile shows its plan, "
            "and fb.simulate (fewbits eval --unencrypted) its accuracy"
        )
    return net


def load(path: PathLike) -> AnyNetwork:
    """Read a network of either kind that `save` wrote. It passes the same checks as one built in code."""
    raw = read_bytes(path, MAX_FILE_BYTES)
    if (form := container.format_of(raw)) is None or form.kind != format_v1.FORMAT.kind:
        return from_bytes(raw, str(path))
    tree = container.unpack(format_v1.FORMAT, raw, str(path))
    with refusing(form.kind, str(path), "import the model again"):
        return ApproximateNetwork(*format_v1.decode(tree))


def _with_units(net: FloatNet, x: Floats, output: OutputSpec) -> tuple[FloatNet, OutputSpec]:
    """Bring the targets of a regression up to the widest one's spread, so that its steps do not erase the others."""
    if output.task != "regression" or output.units is not None or (count := math.prod(net.shapes[net.output])) == 1:
        return net, output
    with np.errstate(all="ignore"):
        sizes = net(spread_over(x, 4 * CHUNK)).std(axis=0)
        shares = np.nan_to_num(sizes / sizes.max(), nan=1)
    factors = 2.0 ** np.ceil(np.log2(np.where(shares > _CONSTANT, shares, 1)))
    if factors.min() > _UNLIKE:
        return net, output
    flat, last = (unused(name, net.shapes) for name in ("output.flat", "output.units"))
    nodes = (
        FloatNode(flat, Reshape((count,)), (net.output,)),
        FloatNode(last, ScaleShift(1 / factors, np.zeros(1)), (flat,)),
    )
    return replace(net, nodes=(*net.nodes, *nodes)), replace(output, units=tuple((each, 0.0) for each in factors))


def _channels_first(spec: InputSpec, x: NDArray[np.int64]) -> Floats:
    return (np.moveaxis(x, -1, 1) if spec.channels_last else x).astype(np.float64)
