import json
import re
from dataclasses import replace

import numpy as np
import pytest
from networks import sequential
from oracle import naive_logits

import fewbits as fb
from bfv_runtime.client import Client
from bfv_runtime.plan import speed
from fewbits.shipped import SAMPLE_ROOT
from fewbits_base import extras
from fiw.layers import Dense, Square
from fiw.processing import OutputSpec

ON_THE_SAMPLE = f"data.root={SAMPLE_ROOT}", "train.epochs=1"


@pytest.fixture
def small(tmp_path):
    net = sequential((4,), (0, 3), Dense([[1, -1, 0, 0], [0, 0, 0, 2]], [1, 0]), Square(), Dense([[1, -1]]))
    net.save(tmp_path / "small.fbn")
    return net


def line(text, label):
    (found,) = [each for each in text.splitlines() if each.startswith(label + " ")]
    return " ".join(found.split())


def test_the_demo_trains_and_is_exact(fewbits, tmp_path):
    code, out, _ = fewbits("demo", "-n", 2)
    assert code == 0
    assert "trained on the sample" in line(out, "Model")
    assert float(re.search(r"([\d.]+)%", line(out, "Integer network"))[1]) > 94
    assert "exact: all 20 logits" in line(out, "Result")
    assert not list(tmp_path.iterdir())


def test_without_the_train_extra_the_demo_takes_the_pretrained_model(fewbits, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    code, out, _ = fewbits("demo", "-n", 1)
    assert code == 0
    assert 'pip install ".[train]"' in out
    assert "exact: all 10 logits" in out
    code, _, err = fewbits("train")
    assert (code, err.count("\n")) == (2, 1)
    assert "needs the 'train' extra" in err


@pytest.mark.parametrize("options", [[], ["--backend", "seal"], ["--backend", "clear"], ["--goal", "throughput"]])
def test_eval_compares_every_logit(fewbits, small, options):
    code, out, _ = fewbits("eval", "small.fbn", "-n", 3, *options)
    assert code == 0
    assert "exact: all 3 logits" in out


def test_eval_scores_the_test_split_of_a_data_root(fewbits):
    code, out, _ = fewbits("eval", "lola-mnist-2bit", "--data-root", SAMPLE_ROOT, "-n", 3, "--workers", 2)
    assert code == 0
    assert "3 from the mnist test set; accuracy" in out
    assert "exact: all 30 logits" in out


def test_eval_fails_on_a_difference(fewbits, small, monkeypatch):
    decrypt = Client.decrypt
    monkeypatch.setattr(Client, "decrypt", lambda client, response: decrypt(client, response) + 1)
    code, out, _ = fewbits("eval", "small.fbn", "-n", 2)
    assert code == 1
    assert "WRONG from input 0 on: 1 logit(s) differ" in out


def test_a_sweep_saves_a_network_for_each_setting(fewbits, tmp_path):
    code, out, _ = fewbits("train", "--multirun", "model=lola-mnist", "quant.weight_bits=2,8", *ON_THE_SAMPLE)
    assert code == 0
    test = fb.sample_mnist().test
    for bits in (2, 8):
        (path,) = tmp_path.glob(f"outputs/lola-mnist-{bits}bit-*/network.fbn")
        net = fb.load(path)
        assert 2 ** (bits - 2) <= np.abs(net.nodes[0].layer.weight).max() < 2 ** (bits - 1)
        accuracy = (net(net.quantize(test.x)).argmax(1) == test.y).mean()
        assert accuracy == json.loads(path.with_name("metrics.json").read_text())["integer"]["test"]["accuracy"] > 0.8
        assert f"test accuracy {accuracy:.2%}" in out


def test_a_users_own_model_needs_no_python(fewbits, tmp_path):
    (tmp_path / "mine" / "model").mkdir(parents=True)
    config = (
        "# @package _global_\nmodel: {name: mine, layers: [{type: pool, kernel: 4}, {type: flatten}, {type: dense}]}"
    )
    (tmp_path / "mine" / "model" / "mine.yaml").write_text(config)
    assert fewbits("train", "--config-dir", "mine", "model=mine", "output_dir=run", *ON_THE_SAMPLE)[0] == 0
    assert [node.layer.kind for node in fb.load("run/network.fbn").nodes] == ["sum_pool", "reshape", "dense"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["analyze", "hcnn-mnist"], "the models are .*hcnn-mnist-2bit"),
        (["analyze", "absent.fbn"], "cannot read absent.fbn"),
        (["eval", "cut.fbn"], "damaged or cut short"),
        (["eval", "small.fbn", "--inputs", "shape.npy"], "shape"),
        (["eval", "small.fbn", "--inputs", "range.npy"], "outside the range"),
        (["eval", "small.fbn", "--inputs", "nan.npy"], "missing value"),
        (["eval", "small.fbn", "--data-root", "."], "--inputs"),
        (["train", "model=resnet"], "hcnn-mnist"),
        (["train", "quant.weight_bits=9"], "pick one of"),
        (["train", "quant.bits=2"], "bits"),
        (["train", "model.name=../up"], "no slash"),
        (["train", "--config-dir=.", "model=headless"], "lacks its header"),
        (["train", "--multirun", "quant.weight_bits=two,9"], "two"),
    ],
)
def test_bad_input_gets_a_message(fewbits, small, tmp_path, words, message):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "headless.yaml").write_text("---\nmodel: {name: a, layers: []}")
    (tmp_path / "cut.fbn").write_bytes(small.to_bytes()[:-1])
    for name, x in {"shape": np.zeros((2, 5)), "range": np.full((1, 4), 9), "nan": np.full((1, 4), np.nan)}.items():
        np.save(f"{name}.npy", x)
    code, out, err = fewbits(*words)
    assert (code, out) == (2, "")
    assert re.search(f"(?s)fewbits: error: .*{message}", err)


def test_compile_prints_each_layer_and_the_totals(fewbits):
    code, out, _ = fewbits("compile", "lola-mnist-2bit", "--method", "halevi-shoup", "--max-memory", "1GiB")
    plan = fb.compile(fb.pretrained("lola-mnist-2bit"), method="halevi-shoup")
    assert code == 0
    assert re.fullmatch(r"conv1 1 ct, flat, 8 copies 4 [\d,]+ [\d,]+ products \d+ bits [\d.]+ ms", line(out, "conv1"))
    assert f"keys {plan.client_spec.key_bytes / 1e6:.2f} MB" in line(out, "Sizes")
    assert f"{plan.peak_bytes() / 1e6:.2f} MB" in line(out, "Server memory")


def test_compile_names_the_limit_that_cannot_be_met(fewbits, small):
    code, _, err = fewbits("compile", "small.fbn", "--max-request", "1kB")
    assert code == 2
    assert "max_request_bytes=1,000 cannot be met" in err


def test_primes_too_large_for_the_core_point_to_seal(fewbits, small):
    fixed = "small.fbn", "--ring", 8192, "--q", "60,60,60,30"
    assert "use seal" in line(fewbits("compile", *fixed)[1], "Back end")
    code, _, err = fewbits("eval", *fixed, "-n", 1)
    assert (code, "use backend='seal'" in err) == (2, True)
    assert fewbits("eval", *fixed, "-n", 1, "--backend", "seal")[0] == 0


def test_eval_prints_the_predictions_for_a_users_inputs(fewbits, small):
    np.save("x.npy", [[3, 0, 1, 0], [0, 0, 0, 2]])
    logits = naive_logits(small, np.load("x.npy"))
    replace(small, output=OutputSpec(task="binary", class_names=("well", "sick"))).save("named.fbn")
    out = fewbits("eval", "named.fbn", "--inputs", "x.npy")[1]
    assert [line(out, str(i)) for i in range(2)] == [f"{i} {'sick' if logits[i][0] > 0 else 'well'}" for i in range(2)]


def test_eval_picks_the_class_from_the_exact_logits(fewbits):
    sequential((1,), (0, 3), Dense([[1], [1]], np.array([2**60, 2**60 + 1], dtype=object))).save("close.fbn")
    np.save("x.npy", [[1]])
    assert line(fewbits("eval", "close.fbn", "--inputs", "x.npy")[1], "0") == "0 1"


def test_a_printed_time_is_this_machines(fewbits, small, monkeypatch):
    monkeypatch.setattr(speed, "_ntt_seconds", speed.seconds(1, speed.REFERENCE_DEGREE))  # to put it back
    for command, is_timed in (
        (["compile"], True),
        (["analyze"], True),
        (["analyze", "--no-plan"], False),
        (["eval"], False),
    ):
        speed.predict_by(1e6)
        fb.calibrate.cache_clear()
        assert fewbits(*command, "small.fbn")[0] == 0
        assert (speed.seconds(1, speed.REFERENCE_DEGREE) < 1e6) == is_timed


def test_eval_goes_on_from_its_record(fewbits, small, monkeypatch, tmp_path):
    encrypt, calls = Client.encrypt, []

    def dies_at_the_third(client, x):
        calls.append(x)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return encrypt(client, x)

    monkeypatch.setattr(Client, "encrypt", dies_at_the_third)
    command = "eval", "small.fbn", "-n", 5, "--record", "run.json"
    assert fewbits(*command)[0] == 130
    assert json.loads((tmp_path / "run.json").read_text())["exact"] == 2
    code, out, _ = fewbits(*command)
    assert (code, len(calls)) == (0, 6)
    assert "2 of them by an earlier run" in line(out, "Inputs")
    assert "exact: all 5 logits" in out
    assert "5 of them by an earlier run" in fewbits(*command)[1]


@pytest.mark.parametrize("content", [None, "", "[1]", '{"format": "notes", "version": 1, "run": {}}', "\x00\xff"])
def test_eval_leaves_another_runs_record_and_any_other_file_alone(fewbits, small, tmp_path, content):
    record = tmp_path / "run.json"
    if content is None:
        assert fewbits("eval", "small.fbn", "-n", 1, "--record", record)[0] == 0
    else:
        record.write_text(content)
    before = record.read_bytes()
    code, _, err = fewbits("eval", "small.fbn", "-n", 2, "--record", record)
    assert code == 2
    assert ("differs in its inputs" if content is None else "does not hold a valid fewbits eval record") in err
    assert record.read_bytes() == before


def test_eval_records_each_batch_and_goes_on_with_other_workers(fewbits, small, monkeypatch, tmp_path):
    command = "eval", "small.fbn", "-n", 10000, "--ring", 8192, "--moduli", "20,20,20", "--record", "run.json"
    encrypt = Client.encrypt
    with monkeypatch.context() as patch:
        patch.setattr(Client, "encrypt", lambda client, x: encrypt(client, x if len(x) == 8192 else x + 9))
        assert fewbits(*command, "--workers", 2)[0] == 2
    assert json.loads((tmp_path / "run.json").read_text())["exact"] == 8192
    assert "exact: all 10,000 logits" in fewbits(*command)[1]


def test_eval_takes_single_inputs_where_a_batch_would_break_a_limit(fewbits, small):
    limit = fb.compile(small).client_spec.request_bytes
    assert limit < fb.compile(small, "throughput").client_spec.request_bytes
    code, out, _ = fewbits("eval", "small.fbn", "-n", 200, "--max-request", limit, "--backend", "clear")
    assert code == 0
    assert "plaintext products" in line(out, "Per modulus")
