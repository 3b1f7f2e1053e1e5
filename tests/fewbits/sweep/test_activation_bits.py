"""Sweeps over the bits of activations."""

import pytest

import fewbits as fb
from fewbits.sweep import worker
from fewbits.sweep.grid import open_grid
from fewbits.sweep.identity import settled

RELU = "model.layers=[{type:flatten},{type:dense,features:6},{type:relu},{type:dense}]"


@pytest.fixture(autouse=True)
def no_process_stays():
    yield
    worker.stop_child()


def test_activation_bits_are_an_axis_with_a_float_baseline(project):
    axes = "quant.method=qat,float", "quant.act_bits=2,4"
    sweep = fb.run_sweep(
        "experiment=trained", RELU, *axes, "stage=encrypted", "encrypted.backend=clear", config_dirs=["mine"]
    )
    assert [outcome.state for outcome in sweep.outcomes] == ["done", "done", "done", "same as 3"]
    records = [outcome.record for outcome in sweep.outcomes[:3]]
    found = [(record.stage, record.settings.get("quant.act_bits"), record.table_calls) for record in records]
    assert found == [("encrypted", 2, 1), ("encrypted", 4, 1), ("train", None, None)]
    assert all(record.test_score is not None for record in records)
    assert "table calls" in fb.markdown_table(records)
    assert fb.pareto_front(records, "width") == []


def configs(project_folder, *words):
    with open_grid(words, [project_folder / "mine"]) as grid:
        return [settled(point.config) for point in grid.points]


def test_a_run_without_staircases_holds_none_of_their_settings(project, tmp_path):
    plain, *others = configs(tmp_path, "experiment=trained", "quant.act_bits=null,4")
    assert others == [plain]
    released = "method weight_bits layer_bits input_bits centred_input ptq_scale fold_bits max_fiw"
    assert list(plain["quant"]) == released.split()
