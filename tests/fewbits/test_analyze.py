"""The width report in the terminal, as JSON and from Python. test_report_page.py opens it in a browser."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from manual import blocks
from networks import networks, sample_inputs, sequential
from oracle import naive_logits

import fewbits as fb
from fewbits.report import width_report
from fiw.layers import Dense, Square


@pytest.fixture
def small(tmp_path):
    net = sequential((4,), (0, 3), Dense([[1, -1, 0, 0], [0, 0, 0, 2]], [1, 0]), Square(), Dense([[1, -1]]))
    net.save(tmp_path / "small.fbn")
    return net


@pytest.fixture
def wide(tmp_path):
    net = sequential((2,), (0, 3), Dense([[2**16 + 1, -3], [5, 7]]), Square(), Square(), Dense([[1, -1]]))
    net.save(tmp_path / "wide.fbn")
    return net


def lines(text, label):
    return [" ".join(each.split()) for each in text.splitlines() if each.startswith(label + " ")]


def test_analyze_shows_each_layer(fewbits, small):
    x = [[3, 0, 1, 1], [0, 0, 0, 2]]
    np.save("x.npy", x)
    code, out, _ = fewbits("analyze", "small.fbn", "--inputs", "x.npy", "--no-plan")
    (high,), (low,) = naive_logits(small, x)
    assert code == 0
    assert lines(out, "dense1")[0] == "dense1 2 -2 .. 6 4 1 .. 4 4 62%"
    assert lines(out, "dense2") == [f"dense2 1 -36 .. 16 7 {low} .. {high} 5 0%"]
    assert lines(out, "Observed on") == ["Observed on 2 inputs from x.npy"]
    assert "redicted" not in out


def test_the_manuals_sample_has_the_real_widths(fewbits):
    (shown,) = blocks("docs/report.md", "text")
    out = fewbits("analyze", "hcnn-mnist-2bit", "--search", "--no-plan")[1]
    assert shown.split("\n\n")[:2] == out.split("\n\n")[:2]


def test_the_terminal_shows_the_plan_and_what_to_change(fewbits, wide):
    code, out, _ = fewbits("analyze", "wide.fbn")
    plan = fb.compile(wide)
    assert code == 0
    assert all(str(modulus) in lines(out, "Moduli")[0] for modulus in plan.params.moduli)
    assert f"dense2 {plan.predicted_budget_bits} bits" in lines(out, "dense2")[1]
    assert f"keys {plan.client_spec.key_bytes / 1e6:.2f} MB" in lines(out, "Predicted sizes")[0]
    assert "dense1 costs most: 64.0 of the 72 proven bits." in out
    bits, width = map(int, re.search(r"(?s)(\d+) bits? must go to drop an instance.*max_fiw=(\d+)", out).groups())
    assert bits + width == 72


def test_json_is_exact_even_for_a_reader_that_holds_numbers_in_floats(fewbits, wide):
    x = [[3, 0], [0, 3]]
    np.save("x.npy", x)
    code, out, _ = fewbits("analyze", "wide.fbn", "--inputs", "x.npy", "--search", "--json", "--goal", "throughput")
    found, plan = json.loads(out, parse_int=float), fb.compile(wide, "throughput")
    (high,), (low,) = naive_logits(wide, x)
    assert (code, found["format"], found["version"]) == (0, "fewbits-width-report", 1)
    assert high != float(high)
    assert found["layers"][-1]["observed"] == {"low": str(low), "high": str(high), "bits": high.bit_length() + 1}
    assert found["layers"][-1]["proven"]["high"] == str(wide.proven_range.high)
    assert found["observed_bits"] <= found["found_bits"] <= found["proven_bits"] <= found["interval_bits"]
    assert found["plan"]["id"] == plan.client_spec.plan_id
    assert tuple(map(int, found["plan"]["moduli"])) == plan.params.moduli
    assert [each["predicted_budget_bits"] for each in found["plan"]["layers"]] == [e.budget_bits for e in plan.layers]
    assert found["drop_an_instance"]["instances"] == found["plan"]["instances"] - 1
    assert found["costliest_layer"] == "dense1"


def test_the_planners_flags_give_the_plan_that_they_give_to_compile(fewbits, small):
    flags = "--method=hyphen --copies=1 --hoisting=none --no-zero-skipping --ring=8192 --q=47,47,47,47,26"
    limits = "--moduli=20,20 --max-memory=1GB --max-keys=200MB --max-request=30MB"
    found = json.loads(fewbits("analyze", "small.fbn", "--json", *flags.split(), *limits.split())[1])
    fixed = {"n": 8192, "q": [47, 47, 47, 47, 26], "moduli": [20, 20]}
    plan = fb.compile(small, method="hyphen", copies=1, hoisting="none", zero_skipping=False, **fixed)
    assert found["plan"]["id"] == plan.client_spec.plan_id
    assert [found["planner"][f"max_{name}"] for name in ("memory", "key_bytes", "request_bytes")] == [1e9, 2e8, 3e7]
    assert found["drop_an_instance"] is None
    assert found["advice"][1].startswith("The moduli are fixed.")


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["deep.fbn"], "too deep"),
        (["wide.fbn", "--moduli", "20"], "could wrap"),
        (["wide.fbn", "--max-request", "1kB"], "cannot be met"),
    ],
)
def test_a_network_that_cannot_be_compiled_gets_its_widths_and_the_reason(fewbits, wide, tmp_path, words, reason):
    sequential((1,), (0, 1), *[Square()] * 40).save("deep.fbn")
    code, out, _ = fewbits("analyze", *words, "-o", "a.json", "-o", "pages/a.HTML")
    found = json.loads((tmp_path / "a.json").read_text())
    assert code == 0
    assert reason in " ".join(out.partition("It cannot be compiled.")[2].split())
    assert (found["plan"], found["proven_bits"]) == (None, fb.load(words[0]).proven_range.bits)
    assert reason in found["refusal"]
    assert reason in (tmp_path / "pages" / "a.HTML").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-o", "small.fbn"], "end its name in .html or .json"),
        (["-o", "folder.html"], "folder"),
        (["--goal", "throughput", "--method", "hyphen"], "leave out method"),
        (["--ring", "1000"], "pick one of"),
    ],
)
def test_a_bad_flag_is_refused_before_the_work(fewbits, small, tmp_path, monkeypatch, words, message):
    (tmp_path / "folder.html").mkdir()
    monkeypatch.delattr("fewbits.report.api.analyze")
    code, out, err = fewbits("analyze", "small.fbn", *words)
    assert (code, out) == (2, "")
    assert message in err
    assert fb.load("small.fbn").to_bytes() == small.to_bytes()


def test_names_stay_text_in_the_terminal_and_in_json(fewbits, small, tmp_path):
    name, file = '[bold red]"\\{0}%s größe', "a\x1b[2J\udcff"
    replace(small, nodes=(*small.nodes[:-1], replace(small.nodes[-1], name=name)), notes={name: name}).save(file)
    np.save(file + ".npy", [[0, 1, 2, 3]])
    code, out, _ = fewbits("analyze", file, "--inputs", file + ".npy", "-o", file + ".json", "-o", "a.html")
    found = json.loads((tmp_path / (file + ".json")).read_bytes())
    assert (code, len(lines(out, name))) == (0, 3)  # in both tables, and as a note
    assert out.replace("\n", "").isprintable()
    assert (found["name"], found["layers"][-1]["name"], found["notes"]) == (r"a\x1b[2J\udcff", name, {name: name})


def test_a_run_is_titled_by_its_folder(fewbits, small, tmp_path):
    small.save("outputs/first-try/network.fbn")
    for model in (tmp_path / "outputs/first-try", "outputs/first-try/network.fbn"):
        assert json.loads(fewbits("analyze", model, "--no-plan", "--json")[1])["name"] == "first-try"


def test_from_python(wide, tmp_path):
    report = width_report(wide, [[1, 1]], search=True, name="mine", goal="throughput", q=[48] * 6, n=np.int64(16384))
    assert report.widths == fb.analyze(wide, [[1, 1]], search=True)
    assert report.bits_to_drop_an_instance == 72 - report.narrower.width_bits
    assert repr(report) == f"WidthReport('mine', proven_bits=72, instances={len(report.plan.params.moduli)})"
    report.save(tmp_path / "mine.json")
    assert "not safe" in json.loads((tmp_path / "mine.json").read_text())["advice"][-1]
    with pytest.raises(fb.ParameterError, match="takes no ring"):
        width_report(wide, ring=8192)
    with pytest.raises(fb.InputError, match="integer network"):
        width_report("wide.fbn")


@settings(max_examples=20)
@given(networks(max_side=3))
def test_any_network_gets_both_forms(net):
    report = width_report(net, sample_inputs(net, 2), goal="throughput")
    assert [layer["name"] for layer in json.loads(report.to_json())["layers"]] == list(net.shapes)
    assert not re.search(r'nan|inf%|None|(width|height)="-', report.to_html().partition("<body>")[2])


def test_it_needs_no_extra(small, tmp_path):
    script = (
        "import sys; sys.modules.update(torch=None, matplotlib=None, PIL=None); from fewbits.cli.main import main; "
        "sys.exit(main(['analyze', 'small.fbn', '-o', 'a.html']))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
    assert "<svg" in (tmp_path / "a.html").read_text()


def test_a_report_that_is_passed_on_names_no_folder(fewbits, small, tmp_path):
    (tmp_path / "patients").mkdir()
    np.save("patients/x.npy", [[0, 1, 2, 3]])
    _, out, _ = fewbits("analyze", "small.fbn", "--inputs=patients/x.npy", "--no-plan", "-o", "a.html", "-o", "a.json")
    assert "from patients/x.npy" in out
    for text in ((tmp_path / name).read_text() for name in ("a.html", "a.json")):
        assert ("x.npy" in text, "patients" in text) == (True, False)


def test_one_square_fewer_has_the_figures_of_the_network_without_it(wide):
    without = sequential((2,), (0, 3), wide.nodes[0].layer, Square(), Dense([[1, -1]]))
    plan, found = fb.compile(without), json.loads(width_report(wide).to_json())
    fewer = found["one_square_fewer"]
    assert (fewer["dropped"], fewer["squares"], fewer["proven_bits"]) == ("square2", 1, without.proven_range.bits)
    assert (fewer["plan"]["id"], fewer["plan"]["key_bytes"]) == (plan.client_spec.plan_id, plan.client_spec.key_bytes)
    assert re.match(rf"Without square2, .* about {fewer['proven_bits']} bits.*squares=1", found["advice"][2])
    assert width_report(without).fewer_squares is None
