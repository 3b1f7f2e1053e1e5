"""A plan and a client spec survive their files, and no file that is amiss gets through."""

import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import networks, sample_inputs, sequential, ternary
from oracle import naive_logits
from runs import GOALS, logits_of
from samples import PETS, SQUARES, sample
from tampering import edited, tree_of

from bfv_runtime import formats
from bfv_runtime.compiler.compile import compile
from bfv_runtime.compiler.methods import METHODS
from bfv_runtime.formats import specs
from bfv_runtime.plan import operation_counts
from fewbits_base.errors import FileError
from fiw.layers import Conv, Dense, Reshape
from fiw.primes import primes_below
from fiw.processing import OutputSpec


def check_survives(net, plan, folder):
    plan.save(folder / "plan")
    plan.client_spec.save(folder / "spec")
    loaded, x = formats.load_plan(folder / "plan"), sample_inputs(net, 2)
    assert loaded.client_spec.plan_id == formats.load_spec(folder / "spec").plan_id == plan.client_spec.plan_id
    assert (loaded.layers, loaded.miss_chance) == (plan.layers, plan.miss_chance)
    assert (operation_counts(loaded), loaded.peak_bytes()) == (operation_counts(plan), plan.peak_bytes())
    assert logits_of(loaded, x, "clear") == naive_logits(net, x)
    assert b"".join(formats.chunks(loaded)) == (folder / "plan").read_bytes()


@settings(max_examples=20)
@given(networks(max_side=4, max_squares=1), st.sampled_from(GOALS))
def test_a_random_plan_survives(tmp_path_factory, net, goal):
    check_survives(net, compile(net, goal), tmp_path_factory.mktemp("plan"))


@pytest.mark.parametrize("method", METHODS)
def test_the_plan_of_each_method_survives(tmp_path, method):
    net = sequential((2, 4, 4), (0, 3), Conv(ternary(0, 2, 2, 2, 2), [1, 2]), Reshape((18,)), Dense(ternary(1, 3, 18)))
    check_survives(net, compile(net, method=method), tmp_path)


@pytest.mark.parametrize("goal", GOALS)
@pytest.mark.parametrize("bias", [2**63 - 1, -(2**63), 2**130])
def test_wide_biases_survive(tmp_path, goal, bias):
    net = sequential((2,), (0, 3), Dense([[1, -(2**40)], [0, 0]], [bias, 1]))
    check_survives(net, compile(net, goal), tmp_path)


def test_a_plan_of_observed_width_survives(tmp_path):
    net = sequential((2,), (-(2**20), 2**20), Dense([[1, 1]]))
    compile(net, width="observed", sample=[[1, 2]]).save(tmp_path / "plan")
    loaded = formats.load_plan(tmp_path / "plan")
    assert not loaded.client_spec.width.proven
    assert 0 < loaded.miss_chance <= 2**-10
    assert logits_of(loaded, [[2, 3]], "clear") == [[5]]


def test_loading_a_plan_imports_no_compiler_and_no_client():
    script = "import sys, bfv_runtime.formats as f, bfv_runtime.server; f.load_plan(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script, sample("plan")], capture_output=True, text=True).stdout
    assert "bfv_runtime.formats" in modules
    assert not {"bfv_runtime.compiler", "bfv_runtime.client"} & set(modules.split())


def test_the_fingerprint_covers_all_that_changes_an_answer():
    plan = formats.load_plan(sample("throughput plan"))
    spec, (first, *others) = plan.client_spec, plan.steps
    changed_specs = [
        replace(spec, params=replace(spec.params, moduli=(65537,))),
        replace(spec, packing=replace(spec.packing, inputs=spec.packing.inputs[::-1])),
        replace(spec, packing=replace(spec.packing, outputs=spec.packing.outputs[::-1])),
        replace(spec, packing=replace(spec.packing, divisor=2)),
        replace(spec, input=replace(spec.input, scale=2.0)),
        replace(spec, input=replace(spec.input, out_of_range="clip")),
        replace(spec, output=OutputSpec(offset=1.0)),
        replace(spec, output=OutputSpec(class_names=("a", "b"))),
        replace(spec, width=replace(spec.width, proven=False)),
    ]
    changed_steps = [replace(first, weights=-first.weights), replace(first, biases=first.biases + 1)]
    plans = [plan, *(replace(plan, client_spec=each) for each in changed_specs)]
    plans += (replace(plan, steps=(each, *others)) for each in changed_steps)
    assert len({each.client_spec.plan_id for each in plans}) == len(plans)


@pytest.mark.parametrize("goal", GOALS)
def test_specs_of_other_weights_differ_only_in_their_fingerprints(tmp_path, goal):
    trees = []
    for weight in ([[1, -1, 1], [-1, 1, 1]], [[-1, 1, 1], [1, 1, -1]]):
        compile(sequential((3,), (0, 3), Dense(weight, [5, 5])), goal).client_spec.save(tmp_path / "spec")
        trees.append(tree_of(tmp_path / "spec")[1])
    with np.printoptions(threshold=sys.maxsize):
        assert {key for key in trees[0] if repr(trees[0][key]) != repr(trees[1][key])} == {"plan_id", "program_id"}


@pytest.mark.parametrize(
    ("name", "load", "edit"),
    [
        ("client spec", formats.load_spec, lambda tree: tree["output"]["class_names"].reverse()),
        ("client spec", formats.load_spec, lambda tree: tree["input"].update(scale=[1.0])),
        ("plan", formats.load_plan, lambda tree: tree["steps"][0].update(diagonals=-tree["steps"][0]["diagonals"])),
    ],
)
def test_an_edited_file_cannot_keep_its_fingerprint(tmp_path, name, load, edit):
    with pytest.raises(FileError, match="edited: its fingerprint does not match"):
        load(edited(sample(name), edit, tmp_path / "file", fingerprints=False))


def test_a_spec_with_insecure_parameters_is_refused_though_all_else_is_right(tmp_path):
    path = edited(
        sample("client spec"), lambda tree: tree["params"]["q"].append(next(primes_below(2**30, 4096))), tmp_path / "s"
    )
    with pytest.raises(FileError, match="q has 126 bits and n=4096 allows 106 at 128-bit security"):
        formats.load_spec(path)
    with pytest.raises(FileError, match="n=1024 is unsupported"):
        formats.load_spec(edited(sample("client spec"), lambda tree: tree["params"].update(n=1024), path))


@pytest.mark.parametrize(
    ("step", "change", "message"),
    [
        (0, {"kind": "Relu"}, "the step 'Relu' is unknown"),
        (0, {"level": 3}, "at a level"),
        (0, {"level": 1}, "at a level"),
        (0, {"sources": [1]}, "not yet made"),
        (0, {"cuts": [2, 2]}, "empty tile"),
        (0, {"layer": "\x1b[2J"}, r"layer holds '\\x1b"),
        (0, {"starts": np.array([0, 1])}, "not there"),
        (0, {"speed": 1}, "unknown field `speed`"),
        (2, {"count": 10**12}, "not there"),
        (3, {"kind": "Square"}, "must conceal"),
    ],
)
def test_a_program_that_cannot_run_is_refused(tmp_path, step, change, message):
    path = edited(sample("throughput plan"), lambda tree: tree["steps"][step].update(change), tmp_path / "plan")
    with pytest.raises(FileError, match=message):
        formats.load_plan(path)


def test_a_small_file_cannot_ask_for_endless_work(tmp_path):
    def double(tree):
        level, layer = tree["steps"][-1]["level"], "square"
        squares = (
            {"kind": "Square", "layer": layer, "level": level, "sources": [i + 3] * 2, "count": 2 ** (i + 2)}
            for i in range(60)
        )
        tree["steps"][3:3] = squares

    with pytest.raises(FileError, match="over 16,777,216 ciphertexts"):
        formats.load_plan(edited(sample("throughput plan"), double, tmp_path / "plan"))


def test_an_endless_spec_is_cut_off(monkeypatch):
    monkeypatch.setattr(specs, "MAX_SPEC_BYTES", 2**20)
    stream = io.BytesIO(sample("client spec").read_bytes() + bytes(2**23))
    with pytest.raises(FileError, match="over the limit"):
        formats.read_spec(stream, "the spec")
    assert stream.tell() < 2**22


def test_a_file_of_another_kind_is_named(tmp_path):
    SQUARES.save(tmp_path / "net")
    for path, kind in [(tmp_path / "net", "a 'network'"), (sample("evaluation keys"), "an 'evaluation keys'")]:
        with pytest.raises(FileError, match=f"is {kind} file; give the plan file"):
            formats.load_plan(path)
    with pytest.raises(FileError, match="is a 'plan' file; give the client spec file"):
        formats.load_spec(sample("plan"))
    assert formats.load_spec(sample("client spec")).output == PETS.output
