import numpy as np
import pytest
from networks import sequential
from oracle import naive_logits

from fiw.layers import Dense, Square


@pytest.fixture
def small(tmp_path):
    net = sequential((4,), (0, 3), Dense([[1, -1, 0, 0], [0, 0, 0, 2]], [1, 0]), Square(), Dense([[1, -1]]))
    net.save(tmp_path / "small.fbn")
    return net


def line(text, label):
    (found,) = [each for each in text.splitlines() if each.startswith(label + " ")]
    return " ".join(found.split())


def test_analyze_shows_each_layer(fewbits, small):
    x = [[3, 0, 1, 1], [0, 0, 0, 2]]
    np.save("x.npy", x)
    code, out, _ = fewbits("analyze", "small.fbn", "--inputs", "x.npy")
    (high,), (low,) = naive_logits(small, x)
    assert code == 0
    assert line(out, "dense1") == "dense1 2 -2 .. 6 4 1 .. 4 4 62%"
    assert line(out, "dense2") == f"dense2 1 -36 .. 16 7 {low} .. {high} 5 0%"
