"""Train the papers' networks, and keep them with their figures, so that an experiment resumes where it stopped."""

import json
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import fewbits as fb
from fewbits.shipped import CONFIGS
from fewbits_base.files import write_atomically
from fiw.network import load
from qat.data.dataset import Dataset
from qat.training.folder import NETWORK_FILE

from .observe import observe

Record = dict[str, Any]

_TOKEN_VALIDATION = 100

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """One training run: floats if `bits` is None, and QAT otherwise, from the weights of `start` if there is one."""

    model: str
    dataset: str
    epochs: float  # whole, or else under 1: one pass over that share of the training split
    bits: int | None = None
    start: "Run | None" = None
    overrides: Sequence[str] = ()

    @property
    def name(self) -> str:
        """Of its folder. Another schedule has another name."""
        kind = "float" if self.bits is None else f"qat{self.bits}"
        return f"{self.start.name if self.start else self.model}-{kind}-e{self.epochs}"


@dataclass
class Workshop:
    """`folder` holds the runs, and each network beside its figures. `epochs_factor` stretches every schedule."""

    folder: Path
    data_root: Path | None = None
    epochs_factor: float = 1
    datasets: dict[str, Dataset] = field(default_factory=dict)

    def epochs(self, shortest: float) -> float:
        stretched = shortest * self.epochs_factor
        return stretched if stretched < 1 else round(stretched)

    def data(self, name: str) -> Dataset:
        if name not in self.datasets:
            self.datasets[name] = fb.load_data(name, root=self.data_root)
        return self.datasets[name]

    def train(self, run: Run) -> Path:
        """The folder of the finished run. Training is not given the test split."""
        from qat.training.from_config import train_from_config
        from qat.training.hydra_app import compose_config

        folder = self.folder.resolve() / run.name
        if (folder / ("metrics.json" if run.bits is None else NETWORK_FILE)).exists():
            return folder
        method = "quant.method=float" if run.bits is None else f"quant.weight_bits={run.bits}"
        epochs = f"train.epochs={math.ceil(run.epochs)}"
        config = compose_config([CONFIGS], [f"model={run.model}", method, epochs, *run.overrides])
        config["train"]["init"] = run.start and str(self.train(run.start))
        data = self.data(run.dataset)
        _log.info("training %s", run.name)
        # One epoch leaves none to choose, and exact evaluation at 32 bits is slow.
        validation = data.validation.take(slice(_TOKEN_VALIDATION if run.epochs <= 1 else None))
        train = data.train.take(slice(math.ceil(run.epochs * len(data.train))))
        source = replace(data, train=train, validation=validation, test=data.test.take(slice(0)))
        train_from_config(config | {"data": {"source": source}, "output_dir": str(folder)})
        return folder

    def network(self, run: Run) -> fb.Network:
        """The integer network of a QAT run."""
        return load(self.train(run) / NETWORK_FILE)

    def tested(self, run: Run) -> Record:
        """A QAT run's figures on the test split, with its epochs and its proven width."""

        def measure() -> Record:
            figures = observe(self.network(run), self.data(run.dataset).test)
            proven_bits = json.loads((self.train(run) / "metrics.json").read_text())["proven_bits"]
            return figures | {"proven_bits": proven_bits}

        return {"epochs": run.epochs} | self.remembered(run.name, measure)

    def observed(self, name: str, network: Callable[[], fb.Network], dataset: str) -> Record:
        """The figures of any other network on the test split."""
        return self.remembered(name, lambda: observe(network(), self.data(dataset).test))

    def remembered(self, name: str, measure: Callable[[], Record]) -> Record:
        """What `measure` gave when it was first asked under this name."""
        path = self.folder / f"{name}.json"
        if not path.exists():
            record = measure()
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(path, json.dumps(record).encode())
            _log.info("measured %s", name)
        found: Record = json.loads(path.read_text())
        return found
