"""Data frames, tables without a header or with spaces, tables of pixels, and several labels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fewbits as fb
from fiw.processing import InputSpec
from qat.data.quantiser import fit_input_spec

pytestmark = pytest.mark.filterwarnings("ignore::fewbits.DataWarning")

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "PassengerId": range(60),
        "Größe (cm)": np.where(np.arange(60) % 9, RNG.normal(170, 9, 60).round(3), np.nan),
        "port": RNG.choice(["Cork", "Kiel", None], 60),
        "alone": RNG.random(60) < 0.5,
        "survived": RNG.choice(["no", "yes"], 60),
    }
)
NUMBERS = np.c_[RNG.integers(9, size=(60, 2)), RNG.uniform(20, 40, 60).round(1), np.arange(60) % 2]


def contents(data):
    splits = [(split.x.tolist(), split.y.tolist()) for split in (data.train, data.validation, data.test)]
    return data.feature_names, data.class_names, splits


def test_a_frame_gives_what_its_file_gives(tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    data = fb.load_data(tmp_path / "t.csv", label="survived")
    assert data.feature_names == ("Größe (cm)", "port=Cork", "port=Kiel", "alone=False", "alone=True")
    spec = fit_input_spec(data, 8, centred=True)
    expected = spec.quantize(fb.read_inputs(tmp_path / "t.csv", spec))
    for frame in FRAME, FRAME.convert_dtypes(), FRAME.astype({"port": "category"}), pl.read_csv(tmp_path / "t.csv"):
        assert contents(fb.load_data(frame, label="survived")) == contents(data)
        assert contents(fb.load_data((frame[list(frame.columns[:-1])], frame["survived"]))) == contents(data)
        assert (spec.quantize(frame[list(frame.columns[::-1])]) == expected).all()


def test_numbers_that_a_frame_marks_as_categories_are_categories():
    frame = pd.DataFrame({"ward": pd.Categorical([3, 7] * 9), "label": [0, 1, 1] * 6})
    assert fb.load_data(frame).feature_names == ("ward=3", "ward=7")


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"weight": [80]}), "lacks the column.* 'age'"),
        (pd.DataFrame([[1, 2]], columns=["age", "age"]), "more than one column"),
        (pd.DataFrame({"age": ["old"], "weight": [np.inf]}), "2 columns cannot be read(.|\\n)*row 1: column 'weight'"),
        (pl.LazyFrame({"age": [1], "weight": [2]}), "collect"),
    ],
)
def test_a_frame_that_does_not_fit_is_refused(frame, message):
    with pytest.raises(fb.InputError, match=message):
        InputSpec((2,), (0, 200), feature_names=("age", "weight")).quantize(frame)


@pytest.mark.parametrize("delimiter", [",", " ", "   ", "\t"])
def test_a_file_with_no_header(tmp_path, delimiter):
    np.savetxt(path := tmp_path / "t.data", NUMBERS[:, ::-1], "%g", delimiter)
    for label in None, "0", "1":
        with pytest.raises(fb.InputError, match=r"no header.*header=False"):
            fb.load_data(path, label=label)
    data = fb.load_data(path, label=0, header=False)
    assert (data.feature_names, len(data.train) + len(data.validation) + len(data.test)) == (("1", "2", "3"), 60)
    spec = fit_input_spec(data, 8, centred=True)
    np.savetxt(tmp_path / "new.txt", NUMBERS[:, 2::-1], "%g", delimiter)
    assert (
        fb.read_inputs(path, spec).tolist()
        == fb.read_inputs(tmp_path / "new.txt", spec).tolist()
        == NUMBERS[:, 2::-1].tolist()
    )


def test_spaces_under_a_header_and_spaces_within_one_number(tmp_path):
    np.savetxt(tmp_path / "t.txt", NUMBERS, header="a b c label")
    assert contents(fb.load_data(tmp_path / "t.txt")) == contents(
        fb.load_data(pd.DataFrame(NUMBERS, columns=[*"abc", "label"]))
    )
    (tmp_path / "one.csv").write_text("unit price\n1 234\n12 500\n")
    assert fb.read_inputs(tmp_path / "one.csv", InputSpec((1,), (0, 1))).tolist() == [[1234], [12500]]


def test_years_are_names(tmp_path):
    np.savetxt(tmp_path / "t.csv", NUMBERS, "%g", ",", header="2021,2022,2023,2024", comments="")
    assert fb.load_data(tmp_path / "t.csv", label=2024).feature_names == ("2021", "2022", "2023")


def test_rows_of_pixels_are_images(tmp_path):
    digits = fb.sample_mnist().test.take(slice(60))
    frame = pd.DataFrame(digits.x.reshape(60, -1)).add_prefix("pixel").assign(label=digits.y > 4)
    frame.to_csv(tmp_path / "t.csv")
    data = fb.load_data(tmp_path / "t.csv", shape=[1, 28, 28])
    assert contents(data)[2] == contents(fb.load_data((digits.x, digits.y > 4)))[2]
    assert data.train.x.dtype == np.uint8
    assert (fb.read_inputs(tmp_path / "t.csv", fit_input_spec(data, 4, centred=True)) == digits.x).all()
    with pytest.raises(fb.InputError, match="takes 729 values, and the table has 784"):
        fb.load_data(frame, shape=[1, 27, 27])


def test_one_error_names_all_bad_columns_with_a_remedy_that_works():
    rows = range(400)
    frame = pd.DataFrame({"label": [0, 1] * 200, "age": [20 + i % 50 for i in rows], "name": "x"})
    frame["Ticket"] = [3000 + i // 2 if i % 4 else f"PC {i}" for i in rows]
    frame["Cabin"] = [f"C{i}" if i % 3 == 0 else "" for i in rows]
    with pytest.raises(fb.InputError, match=r"set ignore=\['name', 'Ticket', 'Cabin'\]$"):
        fb.load_data(frame, ignore=["name"])
    assert fb.load_data(frame, ignore=["name", "Ticket", "Cabin"]).feature_names == ("age",)


def test_several_labels_or_targets():
    data = fb.load_data(FRAME, label=["alone", "survived"])
    assert (data.task, data.class_names, data.outputs) == ("multilabel", ("alone", "survived"), 2)
    every = np.concatenate([split.y for split in (data.train, data.validation, data.test)])
    assert every.sum(axis=0).tolist() == [FRAME.alone.sum(), (FRAME.survived == "yes").sum()]
    data = fb.load_data((NUMBERS[:, :2], pd.DataFrame(NUMBERS[:, 2:], columns=["rent", "floor"])))
    assert (data.task, data.class_names, data.outputs) == ("regression", ("rent", "floor"), 2)
    one_hot = np.eye(3)[np.arange(60) % 3]
    assert [fb.load_data((NUMBERS, one_hot), task=task).task for task in (None, "multilabel")] == [
        "classes",
        "multilabel",
    ]


@pytest.mark.parametrize("names", [("2019", "2020", "2021"), ("0", "1", "2")])
def test_columns_that_are_named_by_numbers_are_matched_by_name(tmp_path, names):
    (a, b, c), spec = names, InputSpec((3,), (0, 9), feature_names=names)
    for text in f"{c},{b},{a}\n7,6,5\n", f"id,{a},{b},{c},label\n1,5,6,7,0\n":
        (tmp_path / "t.csv").write_text(text)
        for header in None, True:
            assert fb.read_inputs(tmp_path / "t.csv", spec, header=header).tolist() == [[5, 6, 7]]


def test_gaps_in_a_file_with_no_header_shift_nothing(tmp_path):
    spec = InputSpec((3,), (0, 200), feature_names=("1", "2", "3"), fill=(7, 8, 9))
    for text, expected in ("1,0.5,,101", [[0.5, 8, 101]]), ("1,2,,\n5,6,3,4", [[2, 8, 9], [6, 3, 4]]):
        (tmp_path / "t.csv").write_text(text)
        assert fb.read_inputs(tmp_path / "t.csv", spec).tolist() == expected


@pytest.mark.parametrize("columns", [["Größe (cm)", "alone"], ["Größe (cm)", "port"]])
def test_the_frames_of_each_split_are_matched_by_name(columns):
    x, y = FRAME[columns].fillna({"Größe (cm)": 170}), FRAME.survived
    turned = x[columns[::-1]]
    for source in {"train": (x, y), "test": (turned, y)}, {"x_train": x, "y_train": y, "x_test": turned, "y_test": y}:
        assert fb.load_data(source).test.x[:, 0].tolist() == x["Größe (cm)"].tolist()
