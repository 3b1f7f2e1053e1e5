"""What the commands and the width report do with a network of staircases."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from networks import deep_networks, sample_inputs, sequential, ternary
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


def test_analyze_shows_the_accumulators_and_not_the_logits_width(fewbits, stairs):
    code, out, _ = fewbits("analyze", "stairs.fbn", "-n", 2)
    weight, words = stairs.nodes[0].layer.matrix[0], " ".join(out.split())
    low, high = 255 * np.minimum(weight, 0).sum(axis=1).min(), 255 * np.maximum(weight, 0).sum(axis=1).max()
    assert code == 0
    assert f"staircase1 digits, degree 2048 {low} .. {high} 15 950 98 3 1%" in words
    assert "Table calls 5 for one input" in words
    assert "staircase1: a span of at most 866 saves 2 calls" in words
    assert "do not run under encryption yet" in words
    assert not re.search("(?i)final width|moduli|instance|costs most", out)


def test_the_json_keeps_its_keys_and_gains_the_tables(fewbits, stairs):
    found = json.loads(fewbits("analyze", "stairs.fbn", "-n", 2, "--json")[1])
    squares = json.loads(fb.width_report(sequential((1,), (0, 1), Dense([[1]])), plan=False).to_json())
    assert (found.keys(), found["plan"], squares["tables"]) == (squares.keys(), None, None)
    assert "do not run under encryption yet" in found["refusal"]
    layers = [(each["name"], each["table"], each["span"], each["calls"]) for each in found["tables"]["layers"]]
    assert layers == [("staircase1", "digits", "950", 3), ("max_pool1", "plain", "2", 2)]
    assert found["tables"]["calls"] == fb.analyze(stairs).table_calls == 5
    assert found["tables"]["estimate"]["seconds"] == pytest.approx(3 * 5.4 + 2 * 2.7)


def test_a_layer_that_no_table_takes_comes_first_and_leaves_no_estimate():
    report = fb.width_report(sequential((1,), (0, 2**30), Staircase([5])))
    found = json.loads(report.to_json())
    assert found["advice"][0].startswith("staircase1 cannot be made exact. Its accumulator has 31 bits")
    assert (found["tables"]["estimate"], list(report.widths.obstacles)) == (None, ["staircase1"])


@settings(max_examples=25)
@given(deep_networks(max_side=3))
def test_any_network_gets_both_forms(net):
    report = fb.width_report(net, sample_inputs(net, 2), plan=False)
    assert [layer["name"] for layer in json.loads(report.to_json())["layers"]] == list(net.shapes)
    assert not re.search(r'nan|inf%|None|(width|height)="-', report.to_html().partition("<body>")[2])
