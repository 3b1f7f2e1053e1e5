"""What can be set about a run. Hydra's `quant` and `train` groups and the keywords of fb.train() are these fields."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import partial
from typing import Any, get_args

import numpy as np

from fewbits_base.checks import check_one_of, check_within
from fiw.tables import MAX_GATED_BITS
from qat.data.sources import load_data
from qat.export.ptq import WEIGHT_BITS, PtqScale
from qat.training.errors import ConfigError

one_of = partial(check_one_of, error=ConfigError)
within = partial(check_within, error=ConfigError)

WITHOUT_STAIRCASES: dict[str, Any] = {"act_bits": None, "layer_act_bits": {}, "max_acc_bits": None, "max_span": None}
"""The settings of quantised activations, as they stand in a run that has none."""


@dataclass
class QuantSettings:
    """How the network becomes integers."""

    method: str = "qat"  # qat, ptq (train floats, then round them), or float (no integer network)
    weight_bits: int = 2  # 2 bits are ternary; 1 bit is -1 or +1
    layer_bits: dict[str, int] = field(default_factory=dict)  # exceptions, by layer name
    input_bits: int = 4
    centred_input: bool = True  # inputs lie around 0 and not from 0 upwards
    ptq_scale: str = "max"  # max, range or fixed
    fold_bits: int = 4  # precision of the multipliers that BatchNorm, AESPA and adds become
    max_fiw: int | None = None  # a budget for the proven width
    act_bits: int | None = None  # each ReLU becomes a staircase with 2^act_bits levels
    layer_act_bits: dict[str, int] = field(default_factory=dict)  # exceptions, by the ReLU's name
    max_acc_bits: int | None = None  # budgets that are tighter than one table call: for each accumulator,
    max_span: int | None = None  # and from a channel's first threshold to its last
    quantiser: str | None = None  # the dotted name of a Brevitas quantiser for the weights, in place of ours
    approximate: bool = False  # with method=float: write the network as it is, to run approximately

    def __post_init__(self) -> None:
        _make_plain(self)
        one_of("quant.method", self.method, ("qat", "ptq", "float"))
        one_of("quant.weight_bits", self.weight_bits, WEIGHT_BITS)
        if not isinstance(self.layer_bits, dict):
            raise ConfigError(f"quant.layer_bits is {self.layer_bits!r}; map layer names to bits, as in {{conv1: 4}}")
        for name, bits in self.layer_bits.items():
            one_of(f"quant.layer_bits.{name}", bits, WEIGHT_BITS)
        within("quant.input_bits", self.input_bits, 1, 8)
        one_of("quant.ptq_scale", self.ptq_scale, get_args(PtqScale))
        within("quant.fold_bits", self.fold_bits, 2, 32)
        if self.max_fiw is not None:
            within("quant.max_fiw", self.max_fiw, 2, 1000)
            if self.method != "qat":
                raise ConfigError(f"quant.max_fiw steers QAT, but quant.method is {self.method}; set it to qat")
        one_of("quant.approximate", self.approximate, (True, False))
        if self.approximate and self.method != "float":
            raise ConfigError(
                f"quant.approximate keeps float weights, but quant.method is {self.method}; set it to float"
            )
        self._check_staircases()

    def bits_of(self, layer: str) -> int:
        """The width of one layer's weights in the integer network."""
        return self.layer_bits.get(layer, self.weight_bits)

    def recorded(self) -> dict[str, Any]:
        """The settings as a run's identity holds them. Without staircases, those of staircases do not count."""
        unused = [*(WITHOUT_STAIRCASES if self.act_bits is None else ()), *["quantiser"] * (self.quantiser is None)]
        return {name: value for name, value in asdict(self).items() if name not in (*unused, "approximate")}

    def _check_staircases(self) -> None:
        if not isinstance(self.layer_act_bits, dict):
            raise ConfigError(
                f"quant.layer_act_bits is {self.layer_act_bits!r}; map the names of ReLUs to bits, as in {{relu1: 3}}"
            )
        if self.act_bits is None:
            if given := [name for name, unset in WITHOUT_STAIRCASES.items() if getattr(self, name) != unset]:
                raise ConfigError(f"quant.{given[0]} is about quantised activations; set quant.act_bits too")
            return
        within("quant.act_bits", self.act_bits, 1, 8)
        if self.quantiser is not None:
            raise ConfigError(
                "with quant.act_bits, training picks each row's step to fit a table; unset quant.quantiser"
            )
        for name, bits in self.layer_act_bits.items():
            within(f"quant.layer_act_bits.{name}", bits, 1, 8)
        if self.max_acc_bits is not None:
            within("quant.max_acc_bits", self.max_acc_bits, 2, MAX_GATED_BITS)
        if self.max_span is not None:
            within("quant.max_span", self.max_span, 1, 2**MAX_GATED_BITS)
        if self.method != "qat":
            raise ConfigError(f"quant.act_bits needs QAT, but quant.method is {self.method}; set it to qat")
        if self.max_fiw is not None:
            raise ConfigError("quant.max_fiw is a budget for squares; with quant.act_bits, set quant.max_acc_bits")


@dataclass
class TrainSettings:
    """How the network learns."""

    epochs: int = 20  # 0 only exports the weights that the run starts from
    batch_size: int = 64
    lr: float = 0.02  # the peak of a schedule that warms up, then falls along a cosine
    weight_decay: float = 0.0
    settle: float = 0.3  # how hard weights are pulled onto their quantised values towards the end
    label_smoothing: float = 0.0
    class_weights: Any = None  # "balanced", or one weight per class
    seed: int = 0
    device: str = "auto"  # CUDA or MPS when present; or a torch device such as cpu or cuda:1
    shift: int = 0  # augmentation of images: pixels each way,
    rotate: float = 0.0  # degrees each way,
    zoom: float = 0.0  # a share of the size each way,
    flip: bool = False  # and mirroring left to right
    prune: float = 0.0  # the share of each hidden layer's channels to zero
    init: str | None = None  # the folder of a finished run of the same model, to start from
    teacher: Any = None  # the folder of a finished run to distil from; from Python, also a module
    distill: float = 0.7  # the teacher's share of the loss
    temperature: float = 2.0
    best_by: str = "accuracy"  # or "loss": the figure on the validation split that picks a classifier's best epoch

    def recorded(self) -> dict[str, Any]:
        """The settings as a run's identity holds them. Version 1 lacks `best_by`, so its default does not count."""
        return {name: value for name, value in asdict(self).items() if (name, value) != ("best_by", "accuracy")}

    def __post_init__(self) -> None:
        _make_plain(self)
        within("train.epochs", self.epochs, 0, 100_000)
        within("train.batch_size", self.batch_size, 2, 2**20)
        within("train.lr", self.lr, 1e-12, float("inf"))
        within("train.weight_decay", self.weight_decay, 0.0, 100.0)
        within("train.settle", self.settle, 0.0, 100.0)
        within("train.label_smoothing", self.label_smoothing, 0.0, 0.9)
        within("train.seed", self.seed, 0, 2**32 - 1)
        within("train.shift", self.shift, 0, 1024)
        within("train.rotate", self.rotate, 0.0, 180.0)
        within("train.zoom", self.zoom, 0.0, 0.9)
        if self.flip not in (False, True):
            raise ConfigError(f"train.flip is {self.flip!r}; give True or False")
        within("train.prune", self.prune, 0.0, 0.99)
        within("train.distill", self.distill, 0.0, 1.0)
        within("train.temperature", self.temperature, 0.01, 100.0)
        one_of("train.best_by", self.best_by, ("accuracy", "loss"))


def check_group(name: str, value: object) -> None:
    """Refuse a group that holds no settings, as a line `data: mnist` or a bare `train:` in a file leaves it."""
    if not isinstance(value, dict):
        remedy = "give it settings, or remove the line"
        if name in ("model", "data") and isinstance(value, str):
            remedy = f"a file picks one by `- override /{name}: NAME` in its `defaults` list"
        raise ConfigError(f"{name} is {value!r}; {remedy}")


def check_keys(config: Mapping[str, Any]) -> None:
    """Refuse a composed config that has an unknown key in a group of training's."""
    check_names(config["quant"], names_of(QuantSettings))
    check_names(config["train"], names_of(TrainSettings))
    check_names(config["data"], list(inspect.signature(load_data).parameters))


def read_settings(config: Mapping[str, Any]) -> tuple[QuantSettings, TrainSettings]:
    """The checked settings of a composed config."""
    check_keys(config)
    quant, settings = QuantSettings(**config["quant"]), TrainSettings(**config["train"])
    if settings.epochs == 0 and settings.init is None:
        raise ConfigError("train.epochs is 0 and there are no weights to start from; set train.init, or train")
    if config["data"].get("source") is None:
        raise ConfigError("there is no data to train on; pick some, as in data=mnist")
    return quant, settings


def names_of(kind: type[Any]) -> list[str]:
    """The settings of one group."""
    return [entry.name for entry in fields(kind)]


def check_names(given: Iterable[str], known: Sequence[str]) -> None:
    """An unknown setting is an error."""
    if unknown := sorted(map(str, set(given) - set(known))):
        raise ConfigError(f"{', '.join(unknown)} is no setting; pick from {', '.join(known)}")


def _make_plain(settings: QuantSettings | TrainSettings) -> None:
    """Python's numbers in place of NumPy's, which Brevitas refuses."""

    def plain(value: object) -> object:
        if isinstance(value, dict):
            return {name: plain(entry) for name, entry in value.items()}
        return value.item() if isinstance(value, np.generic) else value

    vars(settings).update({name: plain(value) for name, value in vars(settings).items()})
