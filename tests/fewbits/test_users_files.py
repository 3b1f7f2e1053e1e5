"""The command line on what users bring: ONNX files, tables with IDs, and a terminal of 80 columns."""

import csv
import io
import json
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from rich.cells import cell_len
from service import served
from services import ask, running
from torch import nn

import fewbits as fb
from bfv_runtime import formats
from fewbits.text import table_text

RANGE = "--input-range", "-4", "4", "--class-names", "flu,gout"
ROWS = [[-3, 1], [2, 2], [0.5, -4]]


@pytest.fixture
def model(fewbits):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(2, 2), nn.Sigmoid())
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (torch.zeros(1, 2),), "m.onnx", dynamo=False)
    Path("t.csv").write_text("PatientId,a,b\n" + "".join(f"0{i},{a},{b}\n" for i, (a, b) in enumerate(ROWS)))
    return module(torch.tensor(ROWS)).detach().numpy()


def assert_predicted(text, expected):
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["PatientId"] for row in rows] == ["00", "01", "02"]
    assert np.allclose([[float(row["p(flu)"]), float(row["p(gout)"])] for row in rows], expected, atol=0.01)


def test_an_onnx_file_goes_through_the_stages_and_its_table_keeps_its_ids(fewbits, model):
    code, _, error = fewbits("compile", "m.onnx")
    assert (code, "--input-range" in error) == (2, True)
    assert "100.00% of the labels of 3" in fewbits("compile", "m.onnx", *RANGE, "--sample", "t.csv", "-o", "m.plan")[2]
    for line in "keygen m.spec --secret-key s --keys k", "encrypt s t.csv -o q --names n", "run m.plan k q -o a":
        assert fewbits(*line.split())[0] == 0
    assert_predicted(fewbits("decrypt", "s", "a", "--names", "n", "--format", "csv")[1], model)


def test_every_other_command_takes_an_onnx_file(fewbits, model):
    assert json.loads(fewbits("analyze", "m.onnx", *RANGE, "--json")[1])
    assert "exact: all 6 logits" in fewbits("eval", "m.onnx", *RANGE, "--inputs", "t.csv")[1]
    with served("m.onnx", *RANGE) as (url, _):
        assert_predicted(fewbits("predict", "t.csv", "--url", url, "--format", "csv")[1], model)
    assert fewbits("sweep", "network=m.onnx", "data=none", "+importing.input_range=[-4,4]", "stage=analyze")[0] == 0
    assert "leave it out" in fewbits("compile", "lola-mnist-2bit", *RANGE)[2]


def test_a_client_of_version_1_still_reads_a_digit_models_spec():
    with running(fb.pretrained("lola-mnist-2bit")) as service, fb.connect(service.url) as remote:
        raw = ask(service.port, "GET /v1/spec").body
        assert (raw[24], formats.read_spec(io.BytesIO(raw), "spec").plan_id) == (1, remote.spec.plan_id)
        assert remote.spec.input.look == "digit"


@pytest.mark.parametrize(
    "command", ["compile lola-mnist-2bit", "analyze lola-mnist-2bit -n 5", "eval lola-mnist-2bit -n 1"]
)
def test_output_fits_80_columns(fewbits, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    assert 60 < max(map(cell_len, fewbits(*command.split())[1].splitlines())) <= 80


def test_a_table_that_is_too_wide_loses_nothing():
    rows = [["layer", "note", *"abcdefgh"], ["conv1", "長い " * 40, *(f"{10**n:,}" for n in range(5, 13))]]
    text = table_text(rows, 2, 80)
    assert max(map(cell_len, text.splitlines())) <= 80
    assert set(text.split()) == set(table_text(rows, 2).split())
    assert all(block.startswith("layer") and "conv1" in block for block in text.split("\n\n"))


def test_dir_lists_every_public_name():
    assert {name for name in dir(fb) if not name.startswith("__")} == {*fb.__all__, *fb._WITH_AN_EXTRA}
