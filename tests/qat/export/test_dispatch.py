"""An op that a dispatch does not name never runs as another."""

from dataclasses import dataclass

import numpy as np
import pytest

from fiw.graph import INPUT
from fiw.layers import Square
from fiw.processing import InputSpec, OutputSpec
from fiw.real.floatnet import FloatNet, FloatNode, ScaleShift
from qat import floatnet
from qat.export.fold import fold
from qat.export.integer import export
from qat.export.whole import export_whole, is_whole
from qat.importing.float_module import FloatModule
from qat.training.model import Model, ModelNode
from qat.training.settings import QuantSettings


@dataclass(frozen=True)
class Relu:
    pass


SPEC = InputSpec((2,), (-3, 3))
DOUBLE = ScaleShift(np.array([2.0]), np.zeros(1))
ALONE = FloatNet((2,), (FloatNode("relu", Relu(), (INPUT,)),))
SCALED_AFTER = FloatNet((2,), (*ALONE.nodes, FloatNode("double", DOUBLE, ("relu",))))
SCALED_BEFORE = FloatNet((2,), (FloatNode("double", DOUBLE, (INPUT,)), FloatNode("relu", Relu(), ("double",))))
USES = {
    "evaluate": lambda: ALONE([[-1, 1]]),
    "export": lambda: export(ALONE, SPEC),
    "is_whole": lambda: is_whole(Relu()),
    "export_whole": lambda: export_whole(ALONE, SPEC, OutputSpec(), {}),
    "fold backward": lambda: fold(SCALED_AFTER),
    "fold forward": lambda: fold(SCALED_BEFORE),
    "convert": lambda: FloatModule(ALONE),
    "train": lambda: Model(SPEC, [ModelNode("relu", Relu(), (INPUT,))], QuantSettings()),
}


def test_an_unknown_op_has_no_shape():
    with pytest.raises(AssertionError, match=r"unreachable.*Relu"):
        floatnet.geometry(Relu())


@pytest.mark.parametrize("use", USES)
def test_an_op_that_has_only_a_shape_is_refused(use, monkeypatch):
    known = floatnet.geometry
    monkeypatch.setattr(floatnet, "geometry", lambda op: Square() if isinstance(op, Relu) else known(op))
    with pytest.raises(AssertionError, match=r"unreachable.*Relu"):
        USES[use]()
