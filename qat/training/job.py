"""What a run is given, and how it knows a checkpoint for its own."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fiw.processing import InputSpec
from qat.data.dataset import Dataset
from qat.data.quantiser import fit_input_spec
from qat.training.checkpoint import Checkpoint
from qat.training.errors import ConfigError
from qat.training.folder import CHECKPOINT_FILE
from qat.training.objective import Loss
from qat.training.settings import QuantSettings, TrainSettings

Identity = dict[str, Any]
"""All that decides a run's result, as JSON holds it."""


@dataclass(frozen=True)
class Job:
    """`origin` says in JSON where the model comes from. `earlier` holds the runs that are its "init" and "teacher"."""

    data: Dataset
    quant: QuantSettings
    settings: TrainSettings
    origin: dict[str, Any]
    earlier: Mapping[str, Checkpoint] = field(default_factory=dict)
    in_sweep: bool = False  # the name of the run's folder then stands for the contents of the earlier runs
    loss: Loss | None = None
    callback: Callable[[dict[str, Any]], object] | None = None  # gets each epoch's figures; True from it ends the run

    def __post_init__(self) -> None:
        if len(self.data.train) < 2 or not len(self.data.validation):
            raise ConfigError(f"{self.data.name} needs two examples to train on and one to validate; give it more data")

    @cached_property
    def identity(self) -> Identity:
        """The identity, in which the data and the earlier runs count by their contents."""
        train = self.identity_by_path["train"] | {"init": None, "teacher": None}
        contents = {role: checkpoint.result_digest() for role, checkpoint in self.earlier.items()}
        return self.identity_by_path | {"train": train} | contents

    @cached_property
    def identity_by_path(self) -> Identity:
        """The identity that version 1 of the checkpoint holds, in which earlier runs count by their paths."""
        digest = hashlib.sha256()
        for split in (self.data.train, self.data.validation):
            digest.update(np.ascontiguousarray(split.x).data)
            digest.update(np.ascontiguousarray(split.y).data)
        train = replace(self.settings, device="auto").recorded()
        train |= {"init": None, "teacher": None} if self.in_sweep else {}
        identity = {**self.origin, "data": digest.hexdigest(), "quant": self.quant.recorded(), "train": train}
        identity |= {"ranges": self.data.ranges} if self.data.ranges else {}
        as_stored: Identity = json.loads(json.dumps(identity, default=lambda array: array.tolist()))
        return as_stored

    def differences(self, found: Checkpoint) -> list[str]:
        """What the run of a checkpoint differs in. If that is nothing, this job may resume from it."""
        ours, theirs = self.identity_by_path if found.version == 1 else self.identity, found.facts.identity
        # A file of a later version was written after this checkpoint, so the checkpoint cannot have come from it.
        replaced = [role for role, run in self.earlier.items() if run.version > found.version and not self.in_sweep]
        return [key for key in ours | theirs if ours.get(key) != theirs.get(key)] or replaced

    def input_spec(self, folder: Path | None, *, may_bend: bool) -> InputSpec:
        """The input's quantiser. A run that resumes, or starts from another on the same data, keeps its own."""
        if folder and (folder / CHECKPOINT_FILE).exists() and not self.differences(found := Checkpoint.load(folder)):
            return found.facts.input_spec()
        spec = fit_input_spec(self.data, self.quant.input_bits, centred=self.quant.centred_input, may_bend=may_bend)
        if (start := self.earlier.get("init")) and start.facts.input.range == spec.range:
            is_same = all(start.facts.identity.get(key) == self.identity.get(key) for key in ("data", "ranges"))
            return start.facts.input_spec() if is_same else spec
        return spec

    def device(self) -> torch.device:
        """The device that was asked for, checked to work."""
        name = self.settings.device
        if name == "auto":
            name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        try:
            return torch.ones(1, device=name).device
        except (RuntimeError, AssertionError, ImportError, TypeError) as error:
            raise ConfigError(f"train.device={name} is not available here; set it to auto or cpu") from error
