"""What the commands and the width report do with a network of staircases."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from deep import toy_ring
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


def test_compile_prints_the_calls_and_the_costs_and_its_files_can_be_inspected(fewbits, stairs):
    code, out, _ = fewbits("compile", "stairs.fbn", "-o", "stairs.plan")
    words, plan = " ".join(out.split()), fb.load_plan("stairs.plan")
    assert (code, plan.scheme, plan.exact, plan.table_calls) == (0, "ckks", True, 5)
    assert re.search(r"staircase1 digits 3 .* max_pool1 1 ct, plain \d+ 2 ", words)
    assert re.search(r"table calls: 5 for \d+ inputs .* keys [\d.]+ GB.* memory [\d.]+ GB.* time \d", words)
    found = json.loads(fewbits("inspect", "stairs.plan", "--json")[1])
    assert (found["format"], found["scheme"], found["table_calls"], found["ring_degree"]) == (2, "ckks", 5, 2**16)


def test_eval_says_what_it_will_take_and_then_runs_it_exactly(fewbits, stairs):
    with toy_ring():
        code, out, _ = fewbits("eval", "stairs.fbn", "-n", 1, "--record", "run.json")
    assert code == 0
    assert re.match(r"Table calls +5 for .*Predicted memory.*exact: all 10 logits", out, re.DOTALL)
    assert "exact: all 20 logits" in fewbits("eval", "stairs.fbn", "-n", 2, "--backend", "clear")[1]
    assert "runs no staircases" in fewbits("eval", "stairs.fbn", "--backend", "seal")[2]


def test_the_stages_over_files(fewbits, tmp_path):
    net = sequential((2,), (0, 7), Staircase([2, 5]), Dense([[1, 2], [3, -1]]))
    net.save("net.fbn")
    np.save("x.npy", x := sample_inputs(net, 3))
    lines = [
        "compile net.fbn -o my.plan",
        "keygen my.spec --secret-key my.secret --keys my.keys",
        "encrypt my.secret x.npy -o my.request",
        "run my.plan my.keys my.request -o my.response",
        *(f"inspect my.{kind}" for kind in ("spec", "secret", "keys", "request", "response")),
        "decrypt my.secret my.response --format json",
    ]
    with toy_ring(512):
        results = [fewbits(*line.split()) for line in lines]
    assert [code for code, _, _ in results] == [0] * len(lines)
    assert [json.loads(f"[{each}]") for each in re.findall(r'"logits": \[(.*?)]', results[-1][1])] == naive_logits(
        net, x
    )


def test_eval_scores_it_unencrypted(fewbits, stairs):
    test = fb.sample_mnist().test
    right = np.argmax(naive_logits(stairs, test.x[:20]), axis=1) == test.y[:20]
    code, out, _ = fewbits("eval", "stairs.fbn", "--unencrypted", "-n", 20)
    assert code == 0
    assert f"accuracy {right.mean():.2%}" in out
    assert "nothing was encrypted" in out
    assert "leave it out" in fewbits("eval", "stairs.fbn", "--unencrypted", "--record", "run.json")[2]


def test_inspect_lists_what_needs_tables(fewbits, stairs):
    found = json.loads(fewbits("inspect", "stairs.fbn", "--json")[1])
    assert found["format"] == 2
    assert found["staircases_and_max_pools"] == ["staircase1", "max_pool1"]


def test_analyze_shows_the_accumulators_and_not_the_logits_width(fewbits, stairs):
    code, out, _ = fewbits("analyze", "stairs.fbn", "-n", 2)
    weight, words = stairs.nodes[0].layer.matrix[0], " ".join(out.split())
    low, high = 255 * np.minimum(weight, 0).sum(axis=1).min(), 255 * np.maximum(weight, 0).sum(axis=1).max()
    assert code == 0
    assert f"staircase1 digits, degree 2048 {low} .. {high} 15 950 98 3 1%" in words
    assert "Table calls 5 for one input" in words
    assert "staircase1: a span of at most 866 saves 2 calls" in words
    assert "Predicted time" in words
    assert not re.search("(?i)final width|moduli|instance|costs most", out)


def test_the_json_keeps_its_keys_and_gains_the_tables(fewbits, stairs):
    found = json.loads(fewbits("analyze", "stairs.fbn", "-n", 2, "--json")[1])
    squares = json.loads(fb.width_report(sequential((1,), (0, 1), Dense([[1]])), plan=False).to_json())
    assert (found.keys(), found["refusal"], squares["tables"]) == (squares.keys(), None, None)
    layers = [(each["name"], each["table"], each["span"], each["calls"]) for each in found["tables"]["layers"]]
    assert layers == [("staircase1", "digits", "950", 3), ("max_pool1", "plain", "2", 2)]
    assert found["tables"]["calls"] == fb.analyze(stairs).table_calls == 5
    assert (found["plan"]["scheme"], found["plan"]["table_calls"]) == ("ckks", 5)


def test_a_layer_that_no_table_takes_comes_first_and_leaves_no_plan():
    report = fb.width_report(sequential((1,), (0, 2**30), Staircase([5])))
    found = json.loads(report.to_json())
    assert found["advice"][0].startswith("staircase1 cannot be made exact. Its accumulator has 31 bits")
    assert (found["plan"], list(report.widths.obstacles)) == (None, ["staircase1"])


@settings(max_examples=25)
@given(deep_networks(max_side=3))
def test_any_network_gets_both_forms(net):
    report = fb.width_report(net, sample_inputs(net, 2), plan=False)
    assert [layer["name"] for layer in json.loads(report.to_json())["layers"]] == list(net.shapes)
    assert not re.search(r'nan|inf%|None|(width|height)="-', report.to_html().partition("<body>")[2])
