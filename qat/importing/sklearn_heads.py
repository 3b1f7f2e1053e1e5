"""Read the estimator that ends a scikit-learn pipeline: its layers, its task, and how to ask it for its own scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import base, multiclass, multioutput, neural_network

from fewbits_base.errors import NetworkError
from fewbits_base.readers.frames import cell_text
from fewbits_base.readers.text import tidy
from fiw.processing import Task
from fiw.real.activations import RELU, Activation
from fiw.real.floatnet import Floats

_LINEAR_PACKAGES = ("sklearn.linear_model", "sklearn.svm", "sklearn.discriminant_analysis")
_NO_LINEAR_MODEL = (
    "it is no linear model, linear SVM or MLP; fit one of those, such as LogisticRegression or MLPClassifier"
)


@dataclass(frozen=True, eq=False)
class Head:
    """Dense layers as (weight, bias), with an `activation` between them. A linear model has a single layer."""

    layers: list[tuple[Floats, Floats]]
    activation: str
    task: Task
    class_names: tuple[str, ...] | None

    def scores(self, x: Floats) -> Floats:
        """The outputs ahead of any softmax or sigmoid."""
        activate = {"relu": RELU, "tanh": Activation("tanh")}.get(self.activation, Activation("sigmoid"))
        for index, (weight, bias) in enumerate(self.layers):
            x = (activate(x) if index else x) @ weight.T + bias
        return x


def head_of(estimator: Any) -> Head:
    """The layers of a linear model or an MLP. Any other estimator raises NetworkError, with cause and remedy."""
    layers, activation = _layers(estimator)
    outputs = len(layers[-1][1])
    if not base.is_classifier(estimator):
        return Head(layers, activation, "regression", None)
    is_multilabel = isinstance(estimator, multioutput.MultiOutputClassifier) or getattr(estimator, "multilabel_", False)
    if is_multilabel or (getattr(estimator, "out_activation_", "") == "logistic" and outputs > 1):
        return Head(layers, activation, "multilabel", None)
    names = tuple(tidy(cell_text(each)) for each in estimator.classes_.tolist())
    return Head(layers, activation, "binary" if outputs == 1 else "classes", names)


def _layers(estimator: Any) -> tuple[list[tuple[Floats, Floats]], str]:
    if isinstance(estimator, neural_network.MLPClassifier | neural_network.MLPRegressor):
        if estimator.out_activation_ == "exp":
            raise NetworkError("its output is an exponential; use loss='squared_error'")
        layers = [
            (np.float64(1) * w.T, np.float64(1) * b)
            for w, b in zip(estimator.coefs_, estimator.intercepts_, strict=True)
        ]
        while estimator.activation == "identity" and len(layers) > 1:
            (first, shift), (second, bias), *rest = layers
            layers = [(second @ first, second @ shift + bias), *rest]
        return layers, estimator.activation
    if isinstance(
        estimator, multiclass.OneVsRestClassifier | multioutput.MultiOutputClassifier | multioutput.MultiOutputRegressor
    ):
        each = [_linear(inner) for inner in estimator.estimators_]
        if any(len(bias) > 1 for _, bias in each):
            raise NetworkError("some of its outputs have over two classes; import one classifier for each output")
        return [(np.vstack([weight for weight, _ in each]), np.hstack([bias for _, bias in each]))], ""
    return [_linear(estimator)], ""


def _linear(estimator: Any) -> tuple[Floats, Floats]:
    is_known = any(kind.__module__.startswith(_LINEAR_PACKAGES) for kind in type(estimator).__mro__)
    if getattr(estimator, "kernel", "linear") != "linear":
        raise NetworkError(f"its kernel {estimator.kernel!r} is not linear; use LinearSVC or LinearSVR, or an MLP")
    if not is_known or not hasattr(estimator, "coef_"):
        raise NetworkError(_NO_LINEAR_MODEL)
    if hasattr(estimator, "kernel") and len(getattr(estimator, "classes_", ())) > 2:
        raise NetworkError("it lets pairs of classes vote, which no one score for each class can follow; use LinearSVC")
    weight = estimator.coef_.toarray() if hasattr(estimator.coef_, "toarray") else estimator.coef_
    weight = np.atleast_2d(np.asarray(weight, dtype=np.float64))
    return weight, np.resize(np.asarray(estimator.intercept_, dtype=np.float64), len(weight))


def own_scores(model: Any, head: Head, x: Any) -> tuple[Floats, Floats | None]:
    """A whole pipeline's own predictions for `x`, with classes as indices, and its probabilities if it has any."""
    chances = model.predict_proba(x) if head.task != "regression" and hasattr(model, "predict_proba") else None
    if isinstance(chances, list):
        chances = np.column_stack([each[:, -1] for each in chances])
    predicted = np.asarray(model.predict(x)).reshape(len(x), -1)
    if head.task in ("classes", "binary"):
        names = [tidy(cell_text(each)) for each in predicted[:, 0].tolist()]
        predicted = np.array([[(head.class_names or ()).index(name)] for name in names])
    elif head.task == "multilabel" and isinstance(classes := model.classes_, list):
        predicted = np.column_stack([column == each[-1] for column, each in zip(predicted.T, classes, strict=True)])
    outputs = len(head.layers[-1][1])
    return predicted.astype(np.float64), None if chances is None else np.asarray(chances, np.float64)[:, -outputs:]
