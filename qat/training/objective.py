"""The loss for a data set's task, with class weights and distillation."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fiw.processing import OutputSpec
from qat.data.dataset import Dataset
from qat.training.errors import ConfigError
from qat.training.settings import TrainSettings


def output_spec(data: Dataset) -> OutputSpec:
    """How a model's outputs become scores. A regression learns standardised targets."""
    if data.task == "regression":
        return OutputSpec(float(data.train.y.std()) or 1.0, float(data.train.y.mean()), data.task)
    return OutputSpec(task=data.task, class_names=data.class_names)


class Objective:
    """Cross-entropy for classes and for one binary logit; squared error for a regression."""

    def __init__(self, data: Dataset, settings: TrainSettings) -> None:
        self.output, self.settings = output_spec(data), settings
        self.class_weights = _class_weights(data, settings.class_weights)

    def __call__(self, outputs: Tensor, labels: NDArray[Any], taught: NDArray[np.float64] | None = None) -> Tensor:
        """The mean loss of a batch. `taught` holds a teacher's scores for it."""

        def on_device(values: NDArray[Any]) -> Tensor:
            return torch.tensor(values, dtype=outputs.dtype, device=outputs.device)

        def standardised(scores: NDArray[Any]) -> Tensor:
            return on_device((scores.reshape(outputs.shape) - self.output.offset) / self.output.scale)

        share, temperature = self.settings.distill, self.settings.temperature
        if self.output.task == "regression":
            loss = functional.mse_loss(outputs, standardised(labels))
            if taught is None:
                return loss
            return loss.lerp(functional.mse_loss(outputs, standardised(taught)), share)

        logits, targets = self._per_class(outputs), torch.tensor(labels, device=outputs.device)
        weights = None if self.class_weights is None else on_device(self.class_weights)
        loss = functional.cross_entropy(logits, targets, weights, label_smoothing=self.settings.label_smoothing)
        if taught is None:
            return loss
        soft_targets = (self._per_class(standardised(taught)) / temperature).softmax(1)
        return loss.lerp(functional.cross_entropy(logits / temperature, soft_targets) * temperature**2, share)

    def _per_class(self, outputs: Tensor) -> Tensor:
        """One binary logit z is the pair of class logits (0, z)."""
        return functional.pad(outputs, (1, 0)) if self.output.task == "binary" else outputs


def _class_weights(data: Dataset, wanted: Any) -> NDArray[np.float64] | None:
    if wanted is None:
        return None
    if data.task == "regression":
        raise ConfigError("train.class_weights is set, but a regression has no classes; unset it")
    classes = max(data.outputs, 2)
    if isinstance(wanted, str) and wanted == "balanced":
        counts = np.maximum(np.bincount(data.train.y, minlength=classes), 1)
        return np.asarray(len(data.train) / (classes * counts), dtype=np.float64)
    weights = np.asarray(wanted)
    are_positive = weights.dtype.kind in "iuf" and (np.isfinite(weights) & (weights > 0)).all()
    if weights.shape != (classes,) or not are_positive:
        raise ConfigError(f"train.class_weights is {wanted!r}; give 'balanced' or {classes} positive numbers")
    return weights.astype(np.float64)
