"""Import a fitted scikit-learn pipeline. A linear one needs no training and no PyTorch."""

import sys
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from fewbits_base.arrays import python_ints
from fewbits_base.checks import check_within, name_tuple
from fewbits_base.errors import InputError, NetworkError
from fewbits_base.extras import require_extra
from fewbits_base.readers.checks import listing
from fiw.graph import chain
from fiw.layers import Dense
from fiw.network import Network
from fiw.processing import ClippedInputWarning, InputSpec, OutputSpec
from fiw.real.floatnet import Floats
from qat.importing.agreement import through
from qat.importing.refusals import AgreementWarning
from qat.importing.sklearn_model import Fitted, read_pipeline
from qat.metrics import predicted_classes

_BITS = (8, 10, 12, 14, 16, 20, 24)
_HEADROOM = 0.5  # of a feature's span in the sample, at each end of its range
_MOST_ERROR, _LEAST_SAME = 0.002, 0.999  # that a linear model aims for: of its scores' usual size, and of its classes
_WARNS_UNDER = {True: 0.99, False: 0.9}  # of the classes or of the variance, by whether the model is linear


def from_sklearn(
    pipeline: Any,
    x: Any,
    y: Any = None,
    *,
    bits: int | None = None,
    class_names: Iterable[str] | None = None,
    verbose: bool = True,
    **settings: Any,
) -> Network:
    """The integer network for a fitted Pipeline or estimator. `x`, a data frame or raw rows, gives the input's ranges.

    A linear model is rounded to `bits`, by default the fewest that keep its answers on `x`. An MLP is fine-tuned on `x`
    with the `settings` of `fb.train`, for the labels `y` or else for its own predictions.
    """
    model = read_pipeline(pipeline, x)
    output, is_linear = _output(model, name_tuple(class_names, "class names")), len(model.head.layers) == 1
    if is_linear and (settings or y is not None):
        raise InputError(f"{listing(settings or 'y')}: a linear model is not trained again; leave that out")
    if is_linear:
        net = _rounded(model, output, bits)
    elif bits is not None:
        raise InputError("bits is for a linear model; for an MLP, give weight_bits and input_bits")
    else:
        require_extra("train", "fine-tuning an MLP")
        from qat.training.from_mlp import fine_tuned

        net = fine_tuned(model, y, settings)
        net = replace(net, output=replace(net.output, class_names=output.class_names))
    net = replace(net, input=replace(net.input, feature_names=model.feature_names, fill=model.fill))
    share, text = _agreement(net, model)
    if share < _WARNS_UNDER[is_linear]:
        remedy = (
            "raise bits, or leave it out" if is_linear else "give more rows or epochs, or keep ReLUs with act_bits=4"
        )
        warnings.warn(AgreementWarning(f"the network is unlike the model: {text}; {remedy}"), stacklevel=2)
    notes = {**net.notes, "agreement": text}
    if verbose:
        sys.stderr.writelines(f"{topic}: {text}\n" for topic, text in notes.items())
    return replace(net, notes=notes)


def _output(model: Fitted, class_names: tuple[str, ...] | None) -> OutputSpec:
    """Refuses a model that does not itself predict what was read from it."""
    task, scores = model.head.task, model.head.scores(model.rows)
    if task == "regression":
        is_same = np.allclose(scores, model.predicted, rtol=1e-4, atol=1e-3 * model.predicted.std())
    else:
        is_same = (predicted_classes(task, scores).reshape(len(scores), -1) == model.predicted).mean() >= 0.995
    if not is_same:
        raise NetworkError(
            f"{model.name}: its predictions are not those of its weights, as with a link function or a subclass; "
            "use a plain linear model or an MLP"
        )
    ours = through("softmax" if task == "classes" else "sigmoid", scores)
    is_calibrated = task == "regression" or (model.chances is not None and np.allclose(ours, model.chances, atol=1e-3))
    return OutputSpec(task=task, class_names=class_names or model.head.class_names, has_probabilities=is_calibrated)


def _rounded(model: Fitted, output: OutputSpec, bits: int | None) -> Network:
    if bits is not None:
        check_within("bits", bits, 2, _BITS[-1], InputError)
        return _at_bits(model, output, bits)
    scores = model.head.scores(model.rows)
    usual = np.median(np.abs(scores - np.median(scores, axis=0)), axis=0)
    allowed = _MOST_ERROR * np.where(usual > 0, usual, scores.std(axis=0))
    for each in _BITS:
        net = _at_bits(model, output, each)
        errors = np.sqrt(np.mean((net.dequantize(net(net.quantize(model.rows))) - scores) ** 2, axis=0))
        if (errors <= allowed).all() and _agreement(net, model)[0] >= _LEAST_SAME:
            break
    return net


def _at_bits(model: Fitted, output: OutputSpec, bits: int) -> Network:
    """Inputs and weights of so many bits. A feature of whole numbers stays exact, if there are steps enough."""
    (weight, bias), rows, top = model.head.layers[0], model.rows, 2 ** (bits - 1) - 1
    low, high = np.where(model.is_flag, 0, rows.min(axis=0)), np.where(model.is_flag, 1, rows.max(axis=0))
    reach = np.where(high > low, high - low, np.maximum(np.abs(high), 1)) * (0.5 + _HEADROOM)
    is_whole = ~(rows % 1).any(axis=0) & (reach + 1 <= top)
    scale = np.where(is_whole, 1 / np.maximum(top // (reach + 0.5), 1), reach / top)
    offset = np.where(is_whole, np.floor((low + high) / 2), (low + high) / 2)
    weight, bias = weight * scale, bias + weight @ offset
    sizes: Floats = np.abs(weight).max(axis=1) + (not weight.any())
    has_units = output.task == "regression" and len(bias) > 1
    steps = np.where(sizes > 0, sizes, 1) / top if has_units else np.full(len(bias), sizes.max() / top)
    layer = Dense(np.rint(weight / steps[:, None]).astype(np.int64), python_ints(np.rint(bias / steps)))
    spec = InputSpec((len(scale),), (-top, top), tuple(scale), tuple(offset), out_of_range="clip")
    output = (
        replace(output, units=tuple((step, 0.0) for step in steps)) if has_units else replace(output, scale=steps[0])
    )
    return Network(spec, chain([layer]), output, {"rounded": f"the inputs and the weights, to {bits} bits"})


def _agreement(net: Network, model: Fitted) -> tuple[float, str]:
    """The share of the pipeline's own predictions that the network keeps, or of their variance; and that in words."""
    with warnings.catch_warnings(action="ignore", category=ClippedInputWarning):
        logits, theirs = net(net.quantize(model.rows)), model.predicted
    if net.output.task != "regression":
        same = float((net.output.classify(logits).reshape(theirs.shape) == theirs).mean())
        return same, f"{same:.2%} of the model's predictions on {len(theirs):,} rows are kept"
    errors, spread = np.mean((net.dequantize(logits) - theirs) ** 2, axis=0), theirs.var(axis=0)
    worst = int(np.argmax(lost := errors / np.where(spread > 0, spread, np.inf)))
    text = f"on {len(theirs):,} rows the predictions differ by {errors[worst] ** 0.5:.3g} RMS"
    return 1 - float(lost[worst]), f"{text}, against a spread of {spread[worst] ** 0.5:.3g}"
