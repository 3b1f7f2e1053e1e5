"""Hold an imported network against the user's own model, as its own runtime runs it."""

import warnings
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fiw.real.floatnet import Floats
from fiw.real.network import AnyNetwork
from qat.importing.refusals import AgreementWarning

_CHUNK = 256
_LEAST_SAME, _MOST_ERROR = 0.97, 0.2  # of the classes, and of the scores' deviation


def agreement(
    network: AnyNetwork, raw: NDArray[np.generic], model: Callable[[Floats], Floats], last: str, remedy: str
) -> str:
    """A sentence on how alike the two are on `raw`, and a warning if they are not. `model` ends in the step `last`."""
    theirs = np.concatenate([model(raw[at : at + _CHUNK].astype(np.float64)) for at in range(0, len(raw), _CHUNK)])
    logits, task = network(network.quantize(raw)), network.output.task
    ours = through(last, network.dequantize(logits))
    if task == "regression":  # the worst target speaks for all
        with np.errstate(all="ignore"):
            errors = np.abs(ours - theirs).mean(0) / (theirs.std(0) + 1e-3 * np.abs(theirs).mean(0))
        worst = np.nan_to_num(errors).argmax()
        ours, theirs = ours[:, [worst]], theirs[:, [worst]]
    unit = np.abs(theirs).max() or 1.0
    error, size, spread = (
        unit * np.sqrt(np.mean((v / unit) ** 2)) for v in (ours - theirs, theirs, theirs - theirs.mean(0))
    )
    kind = "probabilities" if last in ("softmax", "sigmoid") else "scores"
    scores = f"the {kind} differ by {error:.3g} RMS, against a size of {size:.3g}"
    same, text = 1.0, f"on {len(raw):,} sample inputs {scores}"
    if task != "regression":
        picks = theirs.argmax(axis=1) if task == "classes" else theirs > (0.5 if last == "sigmoid" else 0)
        same = (network.output.classify(logits).reshape(picks.shape) == picks).mean()
        what = (
            f"the labels of {len(raw):,} sample inputs are the model's"
            if task == "multilabel"
            else f"{len(raw):,} sample inputs get the model's class"
        )
        text = f"{same:.2%} of {what}; {scores}"
    if same < _LEAST_SAME or not error <= max(_MOST_ERROR * spread, 1e-3 * size):
        warnings.warn(AgreementWarning(f"the network is unlike the model: {text}; {remedy}"), stacklevel=4)
    return text


def through(last: str, scores: Floats) -> Floats:
    """Scores after a "softmax", a "logsoftmax", a "sigmoid", or no step."""
    if last == "sigmoid":
        return np.exp(-np.logaddexp(0, -scores))
    if not last:
        return scores
    logs: Floats = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
    return logs if last == "logsoftmax" else np.exp(logs)
