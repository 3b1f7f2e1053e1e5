"""Table I and Figure 1 of Legiest et al.: one float network, rounded by three scales and fine-tuned by QAT."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import get_args

import numpy as np

import fewbits as fb
from fiw.processing import InputSpec
from fiw.real.floatnet import FloatNet, Weighted
from qat.export.integer import export
from qat.export.ptq import PtqScale, quantise, row_norm

from .workshop import Record, Run, Workshop

SCALES: tuple[PtqScale, ...] = get_args(PtqScale)
_BINS = 81


@dataclass(frozen=True)
class Study:
    """A network of the paper, with the paper's input width, and the shortest schedule that we train it by."""

    model: str
    dataset: str
    input_bits: int
    float_epochs: int
    qat: Mapping[int, tuple[float, float]]  # weight bits -> the epochs and the peak learning rate of fine-tuning

    def float_run(self, shop: Workshop) -> Run:
        return Run(
            self.model, self.dataset, shop.epochs(self.float_epochs), overrides=[f"quant.input_bits={self.input_bits}"]
        )

    def qat_run(self, shop: Workshop, bits: int) -> Run:
        start, (epochs, lr) = self.float_run(shop), self.qat[bits]
        overrides = [*start.overrides, f"train.lr={lr}", "train.settle=0.2"]
        return Run(self.model, self.dataset, shop.epochs(epochs), bits, start, overrides)


MNIST = Study("hcnn-mnist", "mnist", 2, 6, {32: (0.2, 2e-3), 8: (0.2, 2e-3), 4: (1, 0.01), 3: (1, 0.01), 2: (3, 0.02)})
CIFAR = Study("hcnn-cifar", "cifar10", 8, 7, {32: (0.1, 1e-3), 8: (0.1, 1e-3), 4: (0.4, 5e-3), 2: (1, 0.02)})


def compare(shop: Workshop, study: Study) -> Record:
    """The schedule, the float weights' histogram, and the figures of each method at each width."""
    start = study.float_run(shop)
    model = cache(lambda: _float_model(shop.train(start), shop.data(start.dataset).outputs))

    def ptq(bits: int, scale: PtqScale) -> Record:
        return shop.observed(f"{start.name}-ptq{bits}-{scale}", lambda: rounded(*model(), bits, scale), start.dataset)

    qat = {str(bits): shop.tested(study.qat_run(shop, bits)) for bits in study.qat}
    methods = {scale: {str(bits): ptq(bits, scale) for bits in study.qat} for scale in SCALES}
    return {
        "float_epochs": start.epochs,
        "weights": shop.remembered(f"{start.name}-weights", lambda: _histogram(model()[0])),
        "methods": methods | {"qat": qat},
    }


def rounded(net: FloatNet, spec: InputSpec, bits: int, scale: PtqScale) -> fb.Network:
    """Plain PTQ: weights and biases are rounded, and nothing makes up for it."""
    nodes = []
    for node in net.nodes:
        if isinstance(op := node.op, Weighted):
            norm = row_norm(op.weight)
            integers, step = quantise(op.weight / norm, bits, scale)
            op = replace(
                op,
                weight=np.asarray(integers * (step * norm), dtype=np.float64),
                step=np.full(len(integers), step * norm),
            )
        nodes.append(replace(node, op=op))
    return export(FloatNet(net.input_shape, tuple(nodes)), spec, bias_bits=0).network


def _histogram(net: FloatNet) -> Record:
    """Of all weights together, as `rounded` takes them."""
    layers = [node.op.weight for node in net.nodes if isinstance(node.op, Weighted)]
    weights = np.concatenate([layer.ravel() / row_norm(layer) for layer in layers])
    reach = float(np.abs(weights).max())
    counts, _ = np.histogram(weights, _BINS, (-reach, reach))
    return {"reach": reach, "mean": weights.mean(), "deviation": weights.std(), "counts": counts.tolist()}


def _float_model(folder: Path, outputs: int) -> tuple[FloatNet, InputSpec]:
    """The best epoch of a finished run."""
    from qat.training.architecture import build_nodes
    from qat.training.checkpoint import Checkpoint
    from qat.training.model import Model
    from qat.training.settings import QuantSettings

    checkpoint = Checkpoint.load(folder)
    spec, layers = checkpoint.facts.input.build(InputSpec), checkpoint.facts.identity["layers"]
    model = Model(spec, build_nodes(layers, spec.shape, outputs, 0), QuantSettings(method="float"))
    model.load_state_dict(checkpoint.groups["best"])
    return model.freeze(), spec
