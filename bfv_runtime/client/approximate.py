"""The client's part in an approximate plan: its inputs as fractions, and its scores rounded or refused."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.errors import RangeError
from bfv_runtime.plan import ClientSpec
from bfv_runtime.plan.spec import ALARM


def request_slots(spec: ClientSpec, batch: NDArray[np.int64], ciphertext: int) -> NDArray[Any]:
    """The slots under CKKS. An approximate batch is filled up with its own inputs, as zeros might leave a range."""
    if spec.approximation is None:
        return spec.packing.slots(batch, ciphertext)
    full = batch[np.arange(spec.packing.batch_size) % len(batch)]
    return spec.packing.slots(full, ciphertext) / spec.approximation.input_unit


def approximate_logits(spec: ClientSpec, values: NDArray[np.float64]) -> NDArray[np.int64]:
    """The logits for what a response holds for each input. Raises RangeError if any is flagged."""
    approximation = spec.approximation
    assert approximation is not None
    logits, accepted = values[:, : spec.outputs] * approximation.logit_unit, spec.width.accepted
    is_wild = (logits < accepted.low) | (logits > accepted.high)
    flagged = np.asarray(np.hstack([is_wild, np.abs(values[:, spec.outputs :]) >= ALARM]).any(axis=1))
    rounded = approximation.rounded(logits, flagged)
    if flagged.any():
        raise RangeError(flagged, rounded)
    return rounded
