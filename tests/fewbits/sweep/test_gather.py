"""Records, fronts, tables and plots, on records made up for the purpose."""

import csv
import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.text import Text
from PIL import Image

import fewbits as fb
from fewbits.sweep.pareto import pareto_front
from fewbits.sweep.plots import pareto_plots
from fewbits.sweep.records import RunRecord, read_record, read_sweep
from fewbits.sweep.tables import markdown_table, table_rows


def record(name, bits, validation, model="tiny", **fields):
    config = {"model": {"name": model}, "quant": {"method": "qat", "weight_bits": bits}, "train": {"epochs": bits}}
    common = {"dataset": "digits", "data_id": "d1", "test_examples": 100, "metric": "accuracy", "network_id": name}
    figures = {"validation_score": validation, "test_score": validation, "proven_bits": 10 * bits, "batch_size": 1}
    return RunRecord(name, **{"config": config, "status": "done", "stage": "compile"} | common | figures | fields)


def save(folder, *records):
    for each in records:
        each.save(Path(folder, "records", f"{each.id}.json"))


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(1, 4), st.sampled_from("ab")), max_size=12), st.booleans())
def test_the_front_is_what_no_run_on_the_same_data_beats(runs, regression):
    metric, sign = ("rmse", -1) if regression else ("accuracy", 1)
    records = [record(str(i), bits, s / 5, data_id=data, metric=metric) for i, (bits, s, data) in enumerate(runs)]

    def beats(a, b):
        return a != b and a[2] == b[2] and a[0] <= b[0] and sign * a[1] >= sign * b[1]

    unbeaten = {str(i) for i, run in enumerate(runs) if not any(beats(other, run) for other in runs)}
    assert {each.id for each in pareto_front(records)} == unbeaten


def test_the_test_score_picks_the_front_only_when_asked():
    records = [record("a", 2, 0.9, test_score=0.7), record("b", 2, 0.8), record("given", 1, None, test_score=0.6)]
    assert [each.id for each in pareto_front(records)] == ["a"]
    assert [each.id for each in pareto_front(records, by="test")] == ["given", "b"]
    with pytest.raises(fb.InputError, match="pick one of width"):
        pareto_front(records, "time")


def test_a_plot_holds_one_data_set_and_one_kind_of_time():
    records = [
        record("a", 2, 0.9, predicted_seconds=0.01, measured_seconds=0.03, shared_machine=True),
        record("b", 4, 0.95, predicted_seconds=0.02, test_score=0.5),
        record("batch", 3, 0.9, predicted_seconds=8.0, batch_size=8000),
        record("wrong", 5, 0.99, predicted_seconds=0.001, status="failed"),
        record("other", 6, 0.8, data_id="d2"),
    ]
    figures = pareto_plots(records)
    points = {
        name: [tuple(line.get_xydata()[0]) for line in figure.axes[0].lines if line.get_linestyle() == "None"]
        for name, figure in figures.items()
    }
    assert points == {
        "digits-d1-width": [(20, 90), (40, 50), (30, 90), (50, 99)],
        "digits-d2-width": [(60, 80)],
        "digits-d1-time-predicted": [(10, 90), (20, 50)],
        "digits-d1-batch-time-predicted": [(1, 90)],
        "digits-d1-time-measured": [(30, 90)],
    }
    measured = figures["digits-d1-time-measured"]
    assert measured.axes[0].get_xlabel().startswith("Measured")
    legend = [text.get_text() for text in measured.legends[0].get_texts()]
    assert legend == ["hollow: on a shared machine", "Pareto front, by validation accuracy"]


def test_labels_keep_clear_of_each_other_in_a_crowd():
    rng = np.random.default_rng(0)
    records = [
        record(str(i), i + 1, rng.uniform(0.9, 0.92), f"model-{i % 9}", proven_bits=int(rng.integers(30, 36)))
        for i in range(30)
    ]
    (figure,) = pareto_plots(records).values()
    figure.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for text in figure.axes[0].texts]
    assert len(boxes) == len(records)
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_the_table_names_only_the_settings_that_tell_runs_apart():
    rows = table_rows([record("a", 2, 0.9, predicted_seconds=0.01), record("b", 4, 0.8, measured_seconds=2.0)])
    assert rows == [
        ["#", "quant.weight_bits", "validation", "test", "proven bits", "predicted", "measured", "front"],
        ["1", "2", "90.00%", "90.00%", "20", "10 ms", "", "width, predicted"],
        ["2", "4", "80.00%", "80.00%", "40", "", "2.0 s", "measured"],
    ]


def test_gather_writes_every_file_and_names_stay_text(fewbits):
    name = "=a|$\\frac{$<b>\x1b[2J"
    failed = record("c", 16, 0.5, status="failed", error="one\n# two")
    save("one", record("a", 2, 0.9, name, dataset="../$\\bad{$"), record("b", 4, 0.95, stage="train", proven_bits=None))
    save("two", record("b", 4, 0.95), failed)
    Path("two/records/._b.json").write_bytes(b"\0\5")
    code, out, _ = fewbits("gather", "one", "two", "-o", "paper")
    assert (code, "\x1b" in out) == (0, False)
    rows = list(csv.DictReader(Path("paper/runs.csv").read_text().splitlines()))
    assert [(row["id"], row["proven_bits"]) for row in rows] == [("a", "20"), ("b", "40"), ("c", "160")]
    assert rows[0]["model.name"] == "'=a|$\\frac{$<b>\\x1b[2J"
    table = Path("paper/runs.md").read_text()
    assert r"| =a\|\$\\frac{\$\<b\>\\x1b\[2J |" in table
    assert table.endswith("Run 3 failed: one\\\\n# two\n")
    assert table == markdown_table(read_sweep("one", "two"))
    (png,) = Path("paper").glob("*.png")
    with Image.open(png) as picture:
        assert picture.width > 1500
    assert b"/FontFile2" in png.with_suffix(".pdf").read_bytes()


def test_gather_replaces_no_record_and_writes_all_its_files_or_none(fewbits):
    save("one", record("a", 2, 0.9))
    Path("one/runs.md").symlink_to("records/a.json")
    code, _, err = fewbits("gather", "one")
    assert (code, "would replace" in err) == (2, True)
    Path("one/runs.md").unlink()
    Path("one/runs.md").mkdir()
    assert fewbits("gather", "one")[0] == 2
    assert sorted(path.name for path in Path("one").iterdir()) == ["records", "runs.md"]
    assert read_sweep("one") == [record("a", 2, 0.9)]


def test_gather_explains_a_folder_without_records(fewbits):
    code, _, err = fewbits("gather", ".")
    assert (code, "holds no records" in err) == (2, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2, "novelty": 1}, "upgrade fewbits"),
        ({"format": "notes"}, "not hold a valid fewbits sweep record"),
        ({"proven_bits": "40"}, "not hold a valid fewbits sweep record"),
        ({"test_score": float("nan")}, "not hold a valid fewbits sweep record"),
        ({"novelty": 1}, "unknown field"),
        ({"stage": "run"}, "not hold a valid fewbits sweep record"),
    ],
)
def test_a_newer_or_damaged_record_is_refused(tmp_path, change, message):
    record("a", 2, 0.9).save(path := tmp_path / "a.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(fb.FileError, match=message):
        read_record(path)


def test_the_first_format_still_reads_and_is_written_as_it_was(tmp_path):
    old = read_record(sample := Path(__file__).parents[2] / "data" / "sweep-record-v1.json")
    assert (old.settings["quant.weight_bits"], old.proven_bits, old.test_score, old.instances) == (2, 18, 0.912, 1)
    old.save(path := tmp_path / "again.json")
    assert json.loads(path.read_text()) == json.loads(sample.read_text()) | {"network_sha256": None}


def seeded(bits, seed, score, **fields):
    config = {"model": {"name": "50%_a&b"}, "quant": {"method": "qat", "weight_bits": bits}, "train": {"seed": seed}}
    figures = {"config": config, "seed": seed, "proven_bits": 10 * bits + seed, "predicted_seconds": bits / 50}
    return record(f"{bits}-{seed}", bits, score, **figures | fields)


SEEDS = [seeded(2, 0, 0.9), seeded(2, 1, 0.92), seeded(4, 0, 0.95), seeded(4, 1, 0.85), seeded(8, 0, 0.96)]


def test_seeds_become_a_mean_and_a_spread_and_the_front_is_of_the_means():
    means = fb.over_seeds([*SEEDS, seeded(2, 2, None, status="failed", error="out of memory", stage=None)])
    assert [each.seeds for each in means] == [(0, 1), (0, 1), (0,), (2,)]
    assert (means[1].validation_score, means[1].proven_bits) == (pytest.approx(0.9), 40.5)
    assert means[1].spread["validation_score"] == pytest.approx(np.std([0.95, 0.85], ddof=1))
    assert [each.settings["quant.weight_bits"] for each in pareto_front(means)] == [2, 8]
    assert 4 in [each.settings["quant.weight_bits"] for each in pareto_front(SEEDS)]
    assert "| 2 | 90.00% ± 7.07 | 90.00% ± 7.07 | 40.5 ± 0.7 |" in markdown_table(means)
    assert fb.over_seeds(SEEDS[::2]) == SEEDS[::2]


def test_any_setting_is_plotted_against_any_figure():
    (axes,) = fb.plot_against(fb.over_seeds(SEEDS), "bits", "width").axes
    assert axes.containers[0].lines[0].get_xydata().tolist() == [[2, 20.5], [4, 40.5], [8, 80]]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("quant.weight_bits", "proven_bits")
    assert len(fb.plot_against(SEEDS, "quant.weight_bits", "test_score").axes[0].containers) == 2
    with pytest.raises(fb.InputError, match=r"'weight_bits' to plot.*'quant\.weight_bits'"):
        fb.plot_against(SEEDS, "weight_bits", "width")


def test_gather_writes_the_means_a_latex_table_and_the_plots(fewbits):
    save("s", *SEEDS, record("other", 3, 0.5))
    assert fewbits("gather", "s", "--plot", "bits", "time")[0] == 0
    assert [len(Path("s", name).read_text().splitlines()) for name in ("runs.csv", "means.csv")] == [7, 5]
    latex = Path("s/runs.tex").read_text()
    assert r"50\%\_a\&b & 2 & 2 & 91.00\% $\pm$ 1.41" in latex
    assert len({line.replace(r"\&", "").count("&") for line in latex.splitlines() if line.endswith("\\\\")}) == 1
    assert Image.open("s/time-by-bits.png").width > 1000
    assert "±" not in fewbits("gather", "s", "--each-seed")[1]
