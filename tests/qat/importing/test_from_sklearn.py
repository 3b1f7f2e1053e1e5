"""scikit-learn's pipelines, directly and through skl2onnx, held against their own predictions."""

import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracle import naive_logits
from runs import logits_of
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import FloatTensorType
from sklearn import compose, decomposition, ensemble, feature_selection, impute, multiclass, multioutput, svm
from sklearn import linear_model as linear
from sklearn import preprocessing as pre
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline, make_union

import fewbits as fb

pytestmark = pytest.mark.filterwarnings(
    "ignore::fewbits.DataWarning",
    "ignore::fewbits.ClippedInputWarning",
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore:Found unknown categories",
    "error::fewbits.AgreementWarning",
)

RNG, COUNT = np.random.default_rng(0), 1200
X = np.c_[RNG.normal(1e4, 3, COUNT), RNG.lognormal(0, 1, COUNT), RNG.integers(0, 4, COUNT), RNG.normal(size=COUNT)]
Z = (X - X.mean(0)) / X.std(0)
TARGETS = {
    "binary": np.where(Z @ [1, 1, -1, 0.5] + RNG.normal(size=COUNT) > 0, "yes", "no"),
    "classes": (Z[:, :3] + RNG.normal(size=(COUNT, 3)) / 2).argmax(1) * 10,
    "regression": Z @ [30, 2, -10, 1] + 500,
    "two": Z[:, :2] + Z[:, 2:],
    "targets": np.c_[Z @ [3e5, 2e4, 0, 1], Z[:, 3] / 100],
    "multilabel": (Z[:, :3] + RNG.normal(size=(COUNT, 3)) / 2 > 0).astype(int),
}
FRAME = pd.DataFrame(X, columns=["Größe (cm)", "income", "children", "noise"]).assign(
    town=RNG.choice(["Ulm", "Köln", "a=b", "Hof", None], COUNT, p=[0.4, 0.3, 0.2, 0.01, 0.09]),
    owner=RNG.random(COUNT) < 0.5,
    name=[f"person {index}" for index in range(COUNT)],
)
FRAME.loc[RNG.random(COUNT) < 0.1, "income"] = np.nan
NUMBERS, SEEN, NEW = ["Größe (cm)", "income", "noise"], slice(0, 600), slice(600, None)


def assert_predictions_are_kept(net, model, rows, least=0.99):
    logits, expected = net(net.quantize(rows)), model.predict(rows)
    if net.output.task == "regression":
        errors = np.abs(net.dequantize(logits) - expected.reshape(len(rows), -1))
        assert (np.quantile(errors, 0.98, axis=0) < (1 - least) * 2 * expected.std(axis=0)).all()
    elif net.output.task == "multilabel":
        assert (net.output.classify(logits) == expected).mean() >= least
    else:
        assert (np.array(net.output.class_names)[net.output.classify(logits)] == expected.astype(str)).mean() >= least


@pytest.mark.parametrize(
    ("steps", "target", "has_probabilities"),
    [
        ([pre.StandardScaler(), linear.LogisticRegression()], "binary", True),
        ([pre.MinMaxScaler(), decomposition.PCA(3, whiten=True), linear.LogisticRegression()], "classes", True),
        ([pre.RobustScaler(), svm.LinearSVC()], "classes", False),
        ([pre.StandardScaler(), svm.SVC(kernel="linear")], "binary", False),
        ([pre.MaxAbsScaler(), linear.RidgeClassifier(1e-9)], "classes", False),
        ([pre.StandardScaler(), linear.SGDClassifier("log_loss", random_state=0)], "classes", False),
        ([pre.StandardScaler(), multiclass.OneVsRestClassifier(linear.LogisticRegression())], "multilabel", True),
        ([pre.StandardScaler(), multioutput.MultiOutputClassifier(linear.LogisticRegression())], "multilabel", True),
        ([linear.LinearRegression()], "regression", True),
        ([linear.Ridge()], "targets", True),
        (
            [make_union(decomposition.PCA(2), feature_selection.VarianceThreshold(2)), linear.Lasso()],
            "regression",
            True,
        ),
        ([pre.StandardScaler(), GridSearchCV(svm.LinearSVR(), {"C": [1, 9]})], "regression", True),
        (
            [pre.StandardScaler(), MLPRegressor(hidden_layer_sizes=(4, 3), activation="identity", random_state=0)],
            "regression",
            True,
        ),
        (
            [
                compose.make_column_transformer((pre.OneHotEncoder(), [2]), (pre.StandardScaler(), slice(0, 2))),
                svm.LinearSVC(),
            ],
            "binary",
            False,
        ),
    ],
)
def test_a_linear_model_keeps_its_predictions(steps, target, has_probabilities):
    model = make_pipeline(*steps).fit(X[SEEN], TARGETS[target][SEEN])
    net = fb.from_sklearn(model, X[SEEN])
    assert (net.output.task, net.output.has_probabilities) == (
        target.replace("targets", "regression"),
        has_probabilities,
    )
    assert_predictions_are_kept(net, model, X[NEW])


def on_the_frame(encoder, estimator):
    numbers = make_pipeline(pre.StandardScaler(), impute.SimpleImputer(strategy="median", add_indicator=True))
    twice = impute.SimpleImputer(strategy="constant", fill_value=-1)
    columns = compose.make_column_transformer(
        (numbers, NUMBERS),
        (encoder, ["town"]),
        (twice, ["income"]),
        (pre.OneHotEncoder(drop="if_binary"), ["children", "owner"]),
    )
    labels = (TARGETS["binary"] == "yes") ^ (FRAME.town == "Köln") | FRAME.income.isna() | FRAME.town.isna()
    return make_pipeline(columns, estimator).fit(FRAME[SEEN], labels[SEEN])


@pytest.mark.parametrize(
    "encoder",
    [
        pre.OneHotEncoder(handle_unknown="ignore"),
        pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-9, encoded_missing_value=7),
        pre.OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=70, drop="first"),
        make_pipeline(impute.SimpleImputer(strategy="most_frequent"), pre.OneHotEncoder(handle_unknown="ignore")),
    ],
)
def test_a_pipeline_on_a_data_frame_takes_frames_and_files_by_name(encoder, tmp_path):
    model = on_the_frame(encoder, linear.LogisticRegression())
    net, new = fb.from_sklearn(model, FRAME[SEEN]), FRAME[NEW].replace("Hof", "Kiel").iloc[:, ::-1]
    assert_predictions_are_kept(net, model, new)
    x = net.quantize(new)
    assert np.allclose(1 / (1 + np.exp(-net.dequantize(net(x))[:, 0])), model.predict_proba(new)[:, 1], atol=0.01)
    new.to_csv(tmp_path / "new.csv")
    polars = pl.read_csv(tmp_path / "new.csv")
    for raw in polars, fb.read_inputs(tmp_path / "new.csv", net.input), fb.read_inputs(polars, net.input):
        assert (net.quantize(raw) == x).all()
    assert logits_of(fb.compile(net), x[:1], "native") == naive_logits(net, x[:1])


@pytest.mark.parametrize("settings", [{}, {"act_bits": 4}])
def test_an_mlp_is_fine_tuned(settings):
    model = make_pipeline(pre.StandardScaler(), MLPClassifier((12,), learning_rate_init=0.01, random_state=0))
    net = fb.from_sklearn(model.fit(X[SEEN], TARGETS["classes"][SEEN]), X[SEEN], epochs=25, **settings)
    assert ("staircase" if settings else "square") in [node.layer.kind for node in net.nodes]
    assert_predictions_are_kept(net, model, X[NEW], least=0.93)


def test_one_error_names_every_step_of_another_kind():
    steps = pre.PolynomialFeatures(), pre.MinMaxScaler(clip=True), ensemble.RandomForestClassifier(2)
    with pytest.raises(fb.NetworkError) as caught:
        fb.from_sklearn(make_pipeline(*steps).fit(X, TARGETS["binary"]), X)
    assert caught.value.layers == ("polynomialfeatures", "minmaxscaler", "randomforestclassifier")


@pytest.mark.parametrize(
    ("model", "target", "message"),
    [
        (svm.SVC(), "binary", "kernel 'rbf'"),
        (svm.SVC(kernel="linear"), "classes", "use LinearSVC"),
        (linear.PoissonRegressor(), "regression", "PoissonRegressor.*link function"),
        (linear.Ridge(), None, "call its fit"),
    ],
)
def test_other_estimators_are_refused_by_name(model, target, message):
    with pytest.raises(fb.FewbitsError, match=message):
        fb.from_sklearn(model.fit(Z, TARGETS[target]) if target else model, Z)


def test_a_linear_model_needs_no_pytorch():
    program = """if True:
        import sys, fewbits as fb, sklearn.linear_model as linear
        fb.from_sklearn(linear.Ridge().fit([[1], [2], [4]], [3, 5, 9]), [[1], [2], [4]])
        assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("steps", "target", "has_probabilities"),
    [
        ([pre.StandardScaler(), linear.LogisticRegression()], "binary", True),
        ([decomposition.PCA(3), linear.LogisticRegression()], "classes", True),
        ([svm.LinearSVC()], "binary", False),
        ([svm.LinearSVC()], "classes", False),
        ([linear.Ridge()], "two", True),
        ([linear.SGDClassifier(random_state=0)], "classes", False),
        ([multiclass.OneVsRestClassifier(linear.LogisticRegression())], "classes", False),
        (
            [compose.make_column_transformer((pre.StandardScaler(), [3, 1]), remainder="passthrough"), linear.Ridge()],
            "regression",
            True,
        ),
        ([MLPClassifier((3,), activation="identity", random_state=0)], "binary", True),
    ],
)
def test_an_export_by_skl2onnx_keeps_its_predictions(steps, target, has_probabilities):
    model, rows = (make_pipeline(*steps) if steps[1:] else steps[0]).fit(Z, TARGETS[target]), Z.astype(np.float32)
    with warnings.catch_warnings(action="ignore"):
        exported = convert_sklearn(model, initial_types=[("x", FloatTensorType([None, 4]))])
    options = {"input_bits": 14, "weight_bits": 16, "fold_bits": 14, "bias_bits": 14, "sample": rows}
    net = fb.from_onnx(exported, None, (Z.min(0) - 1, Z.max(0) + 1), **options)
    assert (net.output.task, net.output.has_probabilities) == (target.replace("two", "regression"), has_probabilities)
    assert_predictions_are_kept(net, model, rows)
    if target == "binary" and has_probabilities:
        chances = 1 / (1 + np.exp(-net.dequantize(net(net.quantize(rows)))[:, 0]))
        assert np.allclose(chances, model.predict_proba(rows)[:, 1], atol=0.01)


def test_names_are_kept_behind_a_step_that_does_nothing():
    rows = FRAME[["noise", "children"]]
    model = make_pipeline("passthrough", linear.Ridge()).fit(rows, TARGETS["regression"])
    assert fb.from_sklearn(model, rows).input.feature_names == ("noise", "children")
