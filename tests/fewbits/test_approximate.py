"""An approximate network on the command line and behind the service. Every result says what it is."""

import json
from pathlib import Path

import httpx
import numpy as np
import pytest
import torch
from float_nets import Quadratic, imported, mlp, own_scores, pixels
from required import need_extra

import fewbits as fb

MODEL, SHAPE = mlp(Quadratic, 2)
CALM = pixels(SHAPE, 64, low=120, high=136)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_from_an_onnx_file_to_the_printed_class(fewbits):
    torch.onnx.export(MODEL.eval(), torch.zeros(1, *SHAPE), "model.onnx", dynamo=False)
    np.save("sample.npy", pixels(SHAPE, 64))
    np.save("new.npy", raw := pixels(SHAPE, 2, seed=1))
    flags = "--input-range", 0, 255, "--mean", 128, "--std", 64, "--sample", "sample.npy", "--approximate"
    code, out, _ = fewbits("compile", "model.onnx", *flags, "--precision", 0.001, "-o", "my.plan")
    assert (code, "CKKS, APPROXIMATE" in out, "a score is off by about" in out) == (0, True, True)
    assert fewbits("keygen", "my.spec", "--secret-key", "my.secret", "--keys", "my.keys")[0] == 0
    assert fewbits("encrypt", "my.secret", "new.npy", "-o", "request")[0] == 0
    assert fewbits("run", "my.plan", "my.keys", "request", "-o", "response")[0] == 0
    found = json.loads(fewbits("decrypt", "my.secret", "response", "--format", "json")[1])
    assert [(each["index"], each["result"]) for each in found] == [
        (k, "approximate") for k in own_scores(MODEL, raw).argmax(1)
    ]
    for form in ("table", "csv"):
        assert fewbits("decrypt", "my.secret", "response", "--format", form)[1].count("approximate") == 2
    for name in ("my.plan", "my.spec", "my.secret"):
        assert "a score is off by" in json.loads(fewbits("inspect", name, "--json")[1])["approximate"]


def wild():
    """Saves a network, and inputs of which the second leaves its ranges."""
    model, _ = mlp(Quadratic)
    model[0].weight.data *= 40
    imported(model, SHAPE, sample=CALM // 4 + 96).save("net.fbn")
    np.save("new.npy", np.array([[128] * 6, [255, 0, 255, 0, 0, 255], [127] * 6]))


def test_decrypt_writes_the_others_and_names_a_flagged_input(fewbits):
    wild()
    fewbits("compile", "net.fbn", "-o", "my.plan")
    fewbits("keygen", "my.spec", "--secret-key", "my.secret", "--keys", "my.keys")
    fewbits("encrypt", "my.secret", "new.npy", "-o", "request")
    fewbits("run", "my.plan", "my.keys", "request", "-o", "response")
    code, _, error = fewbits("decrypt", "my.secret", "response", "-o", "out.json")
    assert (code != 0, "there is no prediction for 2: 1 input(s) left" in error) == (True, True)
    assert [each["input"] for each in json.loads(Path("out.json").read_text())] == [1, 3]


@pytest.mark.parametrize("flags", [[], ["--unencrypted"]])
def test_eval_counts_the_inputs_that_leave_a_range(fewbits, flags):
    wild()
    code, out, _ = fewbits("eval", "net.fbn", "--inputs", "new.npy", *flags)
    assert (code, out.count("(approximate)")) == (0, 2)
    assert "1 input left one; 1 flagged, 0 missed" in out
    assert "APPROXIMATE" in out.splitlines()[-1]


def test_inspect_says_what_it_is_and_analyze_what_to_do(fewbits):
    wild()
    assert "the ranges are 2 times as wide as 64 sample inputs need" in fewbits("inspect", "net.fbn")[1]
    assert "no proven widths" in fewbits("analyze", "net.fbn")[2]


def test_eval_does_not_pass_with_nothing_to_compare(fewbits):
    wild()
    np.save("new.npy", np.load("new.npy")[1:2])
    assert "there is no score to check" in fewbits("eval", "net.fbn", "--inputs", "new.npy")[2]


def test_a_service_says_that_it_is_approximate_and_its_client_gathers_the_flags(fewbits):
    need_extra("serve")
    from services import running

    wild()
    net, raw = fb.load("net.fbn"), np.load("new.npy")
    with fb.Engine(fb.compile(net)) as engine, running({"mine": engine}) as service:
        assert httpx.get(f"{service.url}/v2/models", trust_env=False).json()["mine"]["exact"] is False
        with pytest.warns(fb.ApproximationWarning, match="is approximate"):
            remote = fb.connect(service.url)
        with remote, pytest.raises(fb.RangeError) as caught:
            remote.predict(raw)
    assert ("approximate" in repr(remote), caught.value.flagged.tolist()) == (True, [False, True, False])
    assert np.allclose(*(net.dequantize(each)[::2] for each in (caught.value.logits, net(raw))), atol=0.001)
