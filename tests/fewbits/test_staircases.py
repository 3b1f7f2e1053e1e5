"""What the commands and the width report do with a network of staircases."""

import json
from dataclasses import replace

import numpy as np
import pytest
from networks import sequential, ternary
from oracle import naive_logits

import fewbits as fb
from fiw.layers import Conv, Dense, MaxPool, Reshape, Staircase


@pytest.fixture
def stairs(tmp_path):
    first = Conv(7 * ternary(0, 2, 1, 4, 4), stride=(4, 4)), Staircase([[-50, 0, 900], [10, 20, 30]]), MaxPool(2)
    net = sequential((1, 28, 28), (0, 255), *first, Reshape((18,)), Dense(ternary(1, 10, 18)))
    net = replace(net, notes={"dataset": "mnist"})
    net.save(tmp_path / "stairs.fbn")
    return net


@pytest.mark.parametrize("line", ["compile -o stairs.plan", "eval --record run.json", "serve --port 0"])
def test_what_would_encrypt_it_is_refused_and_leaves_nothing(fewbits, stairs, tmp_path, line):
    command, *flags = line.split()
    code, out, err = fewbits(command, "stairs.fbn", *flags)
    assert (code, out) == (2, "")
    assert "staircase1, max_pool1; evaluate it in the clear with net(x) or `fewbits eval --unencrypted`" in err
    assert [path.name for path in tmp_path.iterdir()] == ["stairs.fbn"]


def test_eval_scores_it_unencrypted(fewbits, stairs):
    test = fb.sample_mnist().test
    right = np.argmax(naive_logits(stairs, test.x[:20]), axis=1) == test.y[:20]
    code, out, _ = fewbits("eval", "stairs.fbn", "--unencrypted", "-n", 20)
    assert code == 0
    assert f"accuracy {right.mean():.2%}" in out
    assert "nothing was encrypted" in out
    assert "leave it out" in fewbits("eval", "stairs.fbn", "--unencrypted", "--record", "run.json")[2]


def test_inspect_says_that_it_does_not_run_encrypted(fewbits, stairs):
    found = json.loads(fewbits("inspect", "stairs.fbn", "--json")[1])
    assert (found["format"], found["runs_encrypted"]) == (2, False)
    assert found["staircases_and_max_pools"] == ["staircase1", "max_pool1"]
