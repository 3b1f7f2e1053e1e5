"""The training loop: epochs, validation, the choice of the best epoch, and the state that a resume needs."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewbits_base.readers.checks import DataWarning
from fiw.format_v1 import InputRecord
from fiw.network import Network
from fiw.processing import ClippedInputWarning
from qat.data.dataset import Dataset, Split
from qat.data.pairs import seeded_globals
from qat.metrics import measure
from qat.training.accumulator import misfits
from qat.training.augment import augment
from qat.training.budget import Budget
from qat.training.checkpoint import BudgetRecord, Checkpoint, RunState
from qat.training.errors import TrainingError
from qat.training.model import Model
from qat.training.objective import Loss, Objective
from qat.training.settings import QuantSettings, TrainSettings

Teacher = Callable[[NDArray[Any]], NDArray[np.float64]]
"""Raw inputs -> scores."""

_WARM_UP = 0.05  # shares of the run
_PRUNED_BY = 0.5
_RELUS_GONE_BY = 0.15
_MOST_OVERFLOWING = 0.05  # of the inputs: many quadratics in a row blow up a rare one, which then counts as a guess
_EVALUATION_BATCH = 128
_CALIBRATION_INPUTS = 512
_AVERAGED_INPUTS = 4096


def calibration_sample(data: Dataset, settings: TrainSettings) -> Split:
    """The training examples from which layers take their statistics, where no running mean has them."""
    return data.train.take(np.random.default_rng(settings.seed).permutation(len(data.train))[:_CALIBRATION_INPUTS])


def quantised(model: Model, raw: NDArray[Any]) -> Tensor:
    """Raw inputs as the model takes them, through the quantiser that its export will carry."""
    with warnings.catch_warnings(action="ignore", category=ClippedInputWarning):
        warnings.simplefilter("ignore", DataWarning)
        return model.tensor(model.spec.quantize(raw))


@torch.no_grad()
def predict(model: Model, raw: NDArray[Any]) -> Tensor:
    """The model's outputs in evaluation mode."""
    model.eval()
    starts = range(0, len(raw), _EVALUATION_BATCH)
    return torch.cat([model(quantised(model, raw[at : at + _EVALUATION_BATCH])).cpu() for at in starts])


class Trainer:
    """Trains `model` an epoch at a time. All randomness of an epoch follows from the seed and the epoch's number."""

    def __init__(
        self,
        model: Model,
        data: Dataset,
        settings: TrainSettings,
        teacher: Teacher | None,
        quant: QuantSettings,
        export: Callable[[], Network],
        loss: Loss | None = None,
    ) -> None:
        self.model, self.data, self.settings, self.teacher, self.export = model, data, settings, teacher, export
        self.objective = Objective(data, settings, loss)
        self.quant = quant
        self.budget = None if quant.max_fiw is None else Budget(quant.max_fiw, model.interval_bits().item())
        self.history: list[dict[str, Any]] = []
        self.best_epoch: int | None = None
        self.best_state: dict[str, Tensor] = {}
        self.batch_size = min(settings.batch_size, len(data.train))
        self.steps_per_epoch = len(data.train) // self.batch_size
        weights = {block.latent for block in model.weighted.values()}
        groups = [
            {"params": [p for p in model.parameters() if (p in weights) == decays], "weight_decay": decay}
            for decays, decay in ((True, settings.weight_decay), (False, 0.0))
        ]
        self.optimizer = torch.optim.AdamW(groups, fused=True)

    def run_epoch(self, on_step: Callable[[], None]) -> None:
        """Train one epoch, validate, and keep the weights if they are the best that may be kept."""
        epoch, epochs = len(self.history) + 1, self.settings.epochs
        if self.settings.prune:
            for block in list(self.model.weighted.values())[:-1]:
                block.prune(self.settings.prune * min(epoch / (_PRUNED_BY * epochs), 1))
        rng = np.random.default_rng([self.settings.seed, epoch])
        order = rng.permutation(len(self.data.train))[: self.steps_per_epoch * self.batch_size]
        self.model.train()
        losses = []
        with seeded_globals(int(rng.spawn(1)[0].integers(2**32))):  # for a data set's own augmentation
            for step, indices in enumerate(order.reshape(self.steps_per_epoch, -1)):
                progress = (epoch - 1 + (step + 0.5) / self.steps_per_epoch) / epochs
                batch, redraw = self.data.train.take(indices), self.data.redraw
                losses.append(self._step(batch if redraw is None else Split(redraw(indices), batch.y), progress, rng))
                on_step()

        self._refresh_statistics(order)
        record = {"epoch": epoch, "train_loss": float(np.mean(losses)), **self.evaluate(self.data.validation)}
        record.pop("confusion", None)
        eligible = not self.settings.prune or epoch >= _PRUNED_BY * epochs
        eligible &= not any(block.relu_share for block in self.model.former_relus)
        if self.budget is not None:
            if self.budget.proof_is_due(epoch, epochs):
                proven = self.export().proven_range
                self.budget.learn(self.model.interval_bits().item(), proven)
                record["proven_bits"] = proven.bits
            eligible &= record.get("proven_bits", math.inf) <= self.budget.max_fiw
        self.history.append(record)
        is_better = self.best_epoch is None or self._merit(record) > self._merit(self.history[self.best_epoch - 1])
        if eligible and is_better and self.model.staircases:
            record["fits"] = eligible = not misfits(self.export(), self.quant)
        if eligible and is_better:
            self.best_epoch = epoch
            self.best_state = {name: tensor.clone() for name, tensor in self.model.state_dict().items()}

    def evaluate(self, split: Split) -> dict[str, Any]:
        """The loss and the task's figures, for the model as it stands."""
        outputs, spec = predict(self.model, split.x), self.objective.output
        overflowed = ~outputs.isfinite().all(1)
        if overflowed.float().mean() <= _MOST_OVERFLOWING:
            outputs[overflowed] = 0
        loss = self._finite(self.objective(outputs, split.y))
        scores = self.objective.scores(outputs.double()).numpy()
        return {"loss": loss, **measure(spec.task, scores, split.y, spec.class_names)}

    def checkpoint(self, identity: dict[str, Any]) -> Checkpoint:
        """All that `restore` needs, under the run's `identity`."""
        moments = self.optimizer.state_dict()["state"]
        groups = {f"optimizer.{index}": dict(state) for index, state in moments.items()}
        groups |= {"model": self.model.state_dict(), "best": self.best_state}
        budget = None if self.budget is None else BudgetRecord.of(self.budget)
        spec, edges = InputRecord.of(replace(self.model.spec, edges=None)), self.model.spec.edges
        return Checkpoint(groups, RunState(identity, spec, self.history, self.best_epoch, budget, edges))

    def restore(self, checkpoint: Checkpoint) -> None:
        """Go on from where a run with the same settings stopped. Raises ValueError if the tensors do not fit."""
        groups, facts = checkpoint.groups, checkpoint.facts
        try:
            self.model.load_state_dict(groups["model"])
        except RuntimeError as error:
            raise ValueError("its tensors do not fit the model") from error
        moments = {int(name.split(".")[1]): state for name, state in groups.items() if name.startswith("optimizer.")}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        self.history, self.best_epoch, self.best_state = facts.history, facts.best_epoch, groups.get("best", {})
        self.budget = None if facts.budget is None else facts.budget.build(Budget)

    def _step(self, batch: Split, progress: float, rng: np.random.Generator) -> float:
        lr = self.settings.lr * min(progress / _WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        for former in self.model.former_relus:
            former.relu_share = max(1 - progress / _RELUS_GONE_BY, 0.0) ** 2
        raw = augment(batch.x, self.settings, rng)
        taught = None if self.teacher is None else self.teacher(raw)
        loss = self.objective(self.model(quantised(self.model, raw)), batch.y, taught)
        value = self._finite(loss)
        if self.budget is not None:
            loss = loss + self.budget.penalty(self.model.interval_bits(), progress).float().to(loss.device)
        self.optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)  # squares give rare, huge gradients
        self.optimizer.step()
        for block in self.model.weighted.values():
            block.keep_in_range()
            block.settle(min(self.settings.settle * lr * progress**4, 1))
        return value

    @torch.no_grad()
    def _refresh_statistics(self, order: NDArray[np.int64]) -> None:
        """Running means lag behind the weights, and squares magnify the error. So take them anew before validating."""
        self.model.calibrate(quantised(self.model, calibration_sample(self.data, self.settings).x), {})
        self.model.train()
        further = order[_CALIBRATION_INPUTS:_AVERAGED_INPUTS]
        for indices in further[len(further) % _EVALUATION_BATCH :].reshape(-1, _EVALUATION_BATCH):
            self.model(quantised(self.model, self.data.train.x[indices]))

    def _finite(self, loss: Tensor) -> float:
        if not math.isfinite(value := loss.item()):
            raise TrainingError(
                f"the loss became {value} in epoch {len(self.history) + 1}; lower train.lr (now {self.settings.lr:g}), "
                "raise train.batch_size, or put a convolution or a dense layer between any two squares"
            )
        return value

    def _merit(self, record: dict[str, Any]) -> tuple[float, float]:
        """By default, accuracy for classes. Otherwise the loss, which is steadier on a small validation split."""
        by_accuracy = self.data.task == "classes" and self.settings.best_by == "accuracy"
        return (record["accuracy"] if by_accuracy else 0.0), -record["loss"]
