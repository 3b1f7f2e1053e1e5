"""What decrypt and predict print, for each task and in each format."""

import argparse
import csv
import io
import json
import math
from types import SimpleNamespace

import numpy as np
import pytest

from fewbits.cli.inputs import Shown
from fewbits.cli.predictions import write_predictions
from fiw.processing import OutputSpec


@pytest.fixture
def shown(capsys):
    def show(logits, output, form, names=None, *ids):
        names = names and Shown(names, *ids)
        options = argparse.Namespace(format=form, output=None)
        write_predictions(np.array(logits, dtype=object), SimpleNamespace(output=output, exact=True), names, options)
        text = capsys.readouterr().out
        read = {"json": json.loads, "csv": lambda text: list(csv.reader(io.StringIO(text)))}.get(form)
        return read(text) if read else [line.split() for line in text.splitlines()]

    return show


def test_classes_get_the_softmax_of_their_scores(shown):
    output = OutputSpec(math.log(2), offset=1e30, class_names=("ant", "bee", "cow"))
    (found,) = shown([[0, 2, 1]], output, "json")
    assert (found["input"], found["class"], found["index"], found["logits"]) == (1, "bee", 1, [0, 2, 1])
    assert [found["probability"], *found["probabilities"]] == pytest.approx([4 / 7, 1 / 7, 4 / 7, 2 / 7])
    assert shown([[0, 2, 1]], output, None)[1] == ["1", "bee", "0.5714", "cow", "(0.2857)"]
    heading, row = shown([[0, 2, 1]], output, "csv")
    assert heading == ["input", "class", "probability", "p(ant)", "p(bee)", "p(cow)"]
    assert list(map(float, row[2:])) == [found["probability"], *found["probabilities"]]


def test_logits_beyond_floats_still_give_the_right_class(shown):
    found = shown([[2**2000, 2**2000 + 1], [2**2000, -(2**2000)]], OutputSpec(2.0**-80), "json")
    assert [(each["class"], each["probability"]) for each in found] == [("1", 0.5), ("0", 1.0)]


def test_the_next_likeliest_class_comes_from_the_logits(shown):
    rows = shown([[0, 5000, 9000], [2**70, 2**70 + 1, 2**80], [1, 1, 1]], OutputSpec(), "table")[1:]
    assert [(row[1], row[3]) for row in rows] == [("2", "1"), ("2", "1"), ("0", "1")]
    assert [row[3] for row in shown([[-1], [1]], OutputSpec(task="binary"), "table")[1:]] == ["1", "0"]


def test_a_binary_logit_gets_its_sigmoid(shown):
    output = OutputSpec(math.log(3), -math.log(3), "binary", ("benign", "malignant"))
    found = shown([[2], [0], [1], [2**2000]], output, "json")
    assert [each["class"] for each in found] == ["malignant", "benign", "benign", "malignant"]
    assert [each["probabilities"][1] for each in found] == pytest.approx([0.75, 0.25, 0.5, 1])


def test_a_regression_gets_its_values(shown):
    output = OutputSpec(0.5, 10.0, "regression")
    assert shown([[-25]], output, "table") == [["input", "value"], ["1", "-2.5"]]
    assert shown([[-25, 1]], output, "csv") == [["input", "value 0", "value 1"], ["1", "-2.5", "10.5"]]
    assert shown([[-25, 2**2000]], output, "json")[0]["values"] == [-2.5, None]


def test_names_stay_text(shown):
    output, names = OutputSpec(class_names=("=SUM(A1)", "-1")), ['@a,"b".png', "\x1b[2J\n\udcff.png"]
    assert [row[:2] for row in shown([[1, 0], [0, 1]], output, "csv", names)[1:]] == [
        ['\'@a,"b".png', "'=SUM(A1)"],
        [r"\x1b[2J\n\udcff.png", "-1"],
    ]
    assert shown([[1, 0], [0, 1]], output, "table", names)[2][0] == r"\x1b[2J\n\udcff.png"
    assert [each["input"] for each in shown([[1, 0], [0, 1]], output, "json", names)] == names


def test_each_label_gets_its_own_sigmoid(shown):
    output = OutputSpec(math.log(3), task="multilabel", class_names=("flu", "gout", "mumps"))
    (found,) = shown([[1, -1, 2]], output, "json")
    assert (found["labels"], found["probabilities"]) == (["flu", "mumps"], pytest.approx([0.75, 0.25, 0.9]))
    assert shown([[-1, -1, -1]], output, None)[1] == ["1", "none", "0.2500", "0.2500", "0.2500"]
    heading, row = shown([[1, -1, 2]], output, "csv")
    assert (heading[1:5], row[1:4]) == (["flu", "gout", "mumps", "p(flu)"], ["1", "0", "1"])


def test_a_model_without_probabilities_is_given_none(shown):
    output = OutputSpec(class_names=("ant", "bee"), has_probabilities=False)
    assert shown([[0, 2]], output, "csv") == shown([[0, 2]], output, None) == [["input", "class"], ["1", "bee"]]
    assert shown([[0, 2]], output, "json") == [{"input": 1, "class": "bee", "index": 1, "logits": [0, 2]}]


def test_an_id_stands_beside_its_prediction_as_text(shown):
    arguments = [[3, 4]], OutputSpec(task="regression", class_names=("rent", "area"))
    heading, row = shown(*arguments, "csv", ["t.csv #1"], "FlatId", ["=7"])
    assert (heading, row) == (["input", "FlatId", "rent", "area"], ["t.csv #1", "'=7", "3.0", "4.0"])
    assert shown(*arguments, "json", ["t.csv #1"], "FlatId", ["=7"])[0]["id"] == "=7"
