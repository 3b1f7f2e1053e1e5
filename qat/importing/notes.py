"""What an import says of a model's two ends, and of the agreement with it."""

import sys
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbits_base.arrays import whole_numbers
from fewbits_base.checks import name_tuple
from fewbits_base.errors import InputError, NetworkError
from fiw.processing import InputSpec, OutputSpec
from fiw.real.channels import by_channel
from fiw.real.network import AnyNetwork
from qat.importing.agreement import agreement
from qat.importing.graph import Traced
from qat.importing.inputs import RawInput
from qat.importing.options import ImportOptions
from qat.importing.refusals import AgreementWarning, plain_name


def report(notes: Mapping[str, str], options: ImportOptions) -> None:
    if options.get("verbose", True):
        sys.stderr.writelines(f"{topic}: {text}\n" for topic, text in notes.items())


def dropped_note(traced: Traced) -> dict[str, str]:
    last = traced.dropped
    return {"dropped": f"{last.name}, a last {last.kind}; the scores are those ahead of it"} if last else {}


def output_spec(traced: Traced, options: ImportOptions) -> OutputSpec:
    """Several outputs that each end in a sigmoid are as many labels, unless the model or the user picks one class."""
    names, task = name_tuple(options.get("class_names"), "class names") or traced.class_names, options.get("task")
    is_single, is_sigmoid = np.prod(traced.net.shapes[traced.net.output]) == 1, _last_step(traced) == "sigmoid"
    is_joined = not isinstance(heads := options.get("output"), str | int | None) and len(heads) > 1
    if task is None and not traced.dropped and (traced.is_regression or is_joined):
        task = "regression"
    if task is None and is_single:
        task = "binary" if traced.dropped or names else "regression"
    task = task or ("multilabel" if is_sigmoid and not traced.is_classifier else "classes")
    if (task == "regression" and traced.dropped) or (task == "multilabel" and traced.dropped and not is_sigmoid):
        warnings.warn(
            AgreementWarning(
                f"the model's last {_last_step(traced)} is dropped, so the network's scores are not its outputs; "
                "apply that yourself, or leave task out"
            ),
            stacklevel=4,
        )
    has_probabilities = traced.has_probabilities and not (is_sigmoid and task == "classes")
    return OutputSpec(task=task, class_names=names, has_probabilities=has_probabilities)


def _last_step(traced: Traced) -> str:
    return plain_name(traced.dropped.kind) if traced.dropped else ""


def input_note(spec: InputSpec, *, is_whole: bool) -> str:
    span = f"from {spec.range[0]} to {spec.range[1]}"
    if is_whole:
        return f"whole numbers {span}; if the inputs are real values, pass input_bits"
    return f"rounded to integers {span}"


def raw_sample(spec: InputSpec, sample: ArrayLike, *, is_whole: bool) -> NDArray[Any]:
    """The sample as raw values, in the model's layout."""
    given = spec.as_batch(sample, "the sample")
    if is_whole:
        whole_numbers(given, "the sample", "pass input_bits if the inputs are real values")
    if not len(given):
        raise InputError("the sample is empty; give some typical inputs")
    return given


def agreement_note(network: AnyNetwork, sample: NDArray[Any], traced: Traced, raw: RawInput, remedy: str) -> str:
    runtime = traced.runtime
    assert runtime is not None
    mean, std = (each if traced.channels_last else by_channel(each, sample.ndim - 1) for each in raw.mean_and_std)
    try:
        return agreement(network, sample, lambda x: runtime((x - mean) / std), _last_step(traced), remedy)
    except NetworkError as error:
        warnings.warn(AgreementWarning(f"the agreement was not measured: {error}"), stacklevel=4)
        return f"not measured, as {error}"
