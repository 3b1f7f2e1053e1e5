"""The loss for a data set's task, with class weights and distillation."""

from collections.abc import Callable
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

Loss = Callable[[Tensor, Tensor], Tensor]
"""A user's own, such as one of torch.nn's: a batch's scores and its targets -> one number."""


def output_spec(data: Dataset) -> OutputSpec:
    """How a model's outputs become scores. A regression learns standardised targets."""
    y = data.train.y
    if data.task == "regression" and y.ndim == 2:
        units = tuple((float(each.std()) or 1.0, float(each.mean())) for each in y.T)
        return OutputSpec(task=data.task, class_names=data.class_names, units=units)
    if data.task == "regression":
        return OutputSpec(float(y.std()) or 1.0, float(y.mean()), data.task)
    return OutputSpec(task=data.task, class_names=data.class_names)


def score_terms(output: OutputSpec) -> NDArray[np.float64]:
    """[2, outputs or 1]: the factors and the shifts that make scores of a model's outputs."""
    return np.transpose(output.units or [(output.scale, output.offset)])


class Objective:
    """Cross-entropy for classes, for a binary logit and for each of several labels; squared error for a regression."""

    def __init__(self, data: Dataset, settings: TrainSettings, own: Loss | None = None) -> None:
        self.output, self.settings, self._own = output_spec(data), settings, own
        self.class_weights = _class_weights(data, settings.class_weights)
        if own is not None and (self.class_weights is not None or settings.label_smoothing):
            raise ConfigError("class_weights and label_smoothing belong to the usual loss; build them into your own")

    def scores(self, outputs: Tensor) -> Tensor:
        """A model's outputs on the scale of the targets."""
        factors, shifts = outputs.new_tensor(score_terms(self.output))
        return torch.addcmul(shifts, outputs, factors)

    def __call__(self, outputs: Tensor, labels: NDArray[Any], taught: NDArray[np.float64] | None = None) -> Tensor:
        """The mean loss of a batch. `taught` holds a teacher's scores for it."""
        loss = self._usual(outputs, labels) if self._own is None else self._users(self._own, outputs, labels)
        if taught is None:
            return loss
        wanted, temperature = self._standardised(taught, outputs), self.settings.temperature
        if self.output.task == "regression":
            return loss.lerp(functional.mse_loss(outputs, wanted), self.settings.distill)
        if self.output.task == "multilabel":
            soft = functional.binary_cross_entropy_with_logits(outputs / temperature, (wanted / temperature).sigmoid())
        else:
            soft_targets = (self._per_class(wanted) / temperature).softmax(1)
            soft = functional.cross_entropy(self._per_class(outputs) / temperature, soft_targets)
        return loss.lerp(soft * temperature**2, self.settings.distill)

    def _usual(self, outputs: Tensor, labels: NDArray[Any]) -> Tensor:
        if self.output.task == "regression":
            return functional.mse_loss(outputs, self._standardised(labels, outputs))
        weights = None if self.class_weights is None else outputs.new_tensor(self.class_weights)
        smoothing = self.settings.label_smoothing
        if self.output.task == "multilabel":
            targets = outputs.new_tensor(labels * (1 - smoothing) + smoothing / 2)
            return functional.binary_cross_entropy_with_logits(outputs, targets, pos_weight=weights)
        targets = torch.tensor(labels, device=outputs.device)
        return functional.cross_entropy(self._per_class(outputs), targets, weights, label_smoothing=smoothing)

    def _users(self, own: Loss, outputs: Tensor, labels: NDArray[Any]) -> Tensor:
        """Targets come as PyTorch's losses take them: indices for classes, and else floats in the scores' shape."""
        is_index = self.output.task == "classes"
        targets = (
            torch.tensor(labels, device=outputs.device) if is_index else outputs.new_tensor(labels).view_as(outputs)
        )
        if not isinstance(loss := own(self.scores(outputs), targets), Tensor) or loss.numel() != 1:
            raise ConfigError("the loss gives no tensor of one number; have it return the mean over the batch")
        return loss.reshape(()).to(outputs.dtype)

    def _standardised(self, scores: NDArray[Any], like: Tensor) -> Tensor:
        factors, shifts = score_terms(self.output)
        return like.new_tensor((scores.reshape(like.shape) - shifts) / factors)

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
        if data.task == "multilabel":  # each label's positives weigh as much as its negatives
            return np.asarray(
                (1 - data.train.y).sum(axis=0).clip(1) / data.train.y.sum(axis=0).clip(1), dtype=np.float64
            )
        counts = np.maximum(np.bincount(data.train.y, minlength=classes), 1)
        return np.asarray(len(data.train) / (classes * counts), dtype=np.float64)
    weights = np.asarray(wanted)
    are_positive = weights.dtype.kind in "iuf" and (np.isfinite(weights) & (weights > 0)).all()
    if weights.shape != (classes,) or not are_positive:
        raise ConfigError(f"train.class_weights is {wanted!r}; give 'balanced' or {classes} positive numbers")
    return weights.astype(np.float64)
