"""A layer that fewbits does not know never runs as another."""

from dataclasses import dataclass

import numpy as np
import pytest

from fewbits_base.errors import FileError, NetworkError
from fiw import format_v2, layers
from fiw.graph import chain
from fiw.layers import Dense, Layer, Linear, Square
from fiw.network import Network
from fiw.processing import InputSpec


@dataclass(frozen=True)
class Negate(Layer):
    kind = "negate"

    def output_shape(self, *shapes):
        return shapes[0]


class Cube(Square):
    kind = "cube"


class Doubled(Linear):
    kind, bias, matrix = "doubled", np.zeros(1, dtype=object), np.full((1, 1, 1), 2)

    def output_shape(self, *shapes):
        return shapes[0]

    def patches(self, x, fill=0):
        return x[:, None]


@pytest.mark.parametrize("layer", [Negate(), Cube()])
def test_an_unknown_layer_is_refused_by_name(layer):
    with pytest.raises(NetworkError, match=f"{layer.kind}1: .* no integer layer that fewbits knows"):
        chain([Dense([[1, -1]]), layer])


def test_a_linear_layer_of_ones_own_runs_by_its_matrix_and_is_not_saved_as_another():
    net = Network(InputSpec((2,), (0, 3)), chain([Doubled(), Dense([[1, -1]])]))
    assert net([[0, 3]]).tolist() == [[-6]]
    with pytest.raises(FileError, match="no place for a Doubled"):
        net.to_bytes()


def test_the_file_has_a_record_for_every_layer():
    kinds = {each.kind: each for each in vars(layers).values() if isinstance(each, type) and "kind" in vars(each)}
    assert kinds == format_v2.V2.layer_types
