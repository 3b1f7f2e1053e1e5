"""What a sweep adds to the settings of training. Each class is a Hydra group; docs/configs.md explains the keys."""

from collections.abc import Iterable
from dataclasses import dataclass, field, make_dataclass
from inspect import Parameter, signature
from typing import Any

from bfv_runtime.compiler.compile import compile
from bfv_runtime.compiler.options import Options
from bfv_runtime.program import Hoisting
from bfv_runtime.schemes import check_backend
from qat.training.settings import TrainSettings, check_group, check_keys, check_names, names_of, one_of, within

STAGES = ("train", "analyze", "compile", "encrypted")

Config = dict[str, Any]

_NO_SETTINGS = ("net", "sample", "keys_of", "precision")
ONLY_IF_SET = ("batch_size", "link_mbit", "public_key", "flooding_bits")
"""Keys of `compile` that records of version 1 lack. Unless they are set, they are no part of a run's identity."""


@dataclass
class FloatSettings:
    """The float network that runs share. PTQ always rounds it, and QAT may learn from it."""

    init: bool = False
    teacher: bool = False
    train: dict[str, Any] = field(default_factory=dict)  # where its schedule differs from the run's


@dataclass
class AnalyzeSettings:
    """How the widths are observed."""

    count: int = 10_000
    search: bool = False

    def __post_init__(self) -> None:
        within("analyze.count", self.count, 1, 10**9)


def _compile_key(argument: Parameter) -> tuple[str, Any, Any]:
    """The name, type and default of an argument of fb.compile(), with a type that Hydra knows."""
    plain = {Iterable[int] | None: list[int] | None, Hoisting | None: str | None}
    kind = plain.get(argument.annotation, argument.annotation) if argument.default is None else type(argument.default)
    return argument.name, kind, argument.default


def _check_compile(settings: Any) -> None:
    Options.among(vars(settings))
    one_of("compile.width", settings.width, ("proven", "observed"))
    within("compile.headroom_bits", settings.headroom_bits, 0, 1000)
    within("compile.check_bits", settings.check_bits, 1, 1000)


CompileSettings = make_dataclass(
    "CompileSettings",
    [_compile_key(each) for name, each in signature(compile).parameters.items() if name not in _NO_SETTINGS],
    namespace={"__post_init__": _check_compile, "__module__": __name__},
)


@dataclass
class EncryptedSettings:
    """The encrypted run."""

    backend: str = "native"
    workers: int = 1
    count: int = 10

    def __post_init__(self) -> None:
        check_backend(self.backend)
        within("encrypted.workers", self.workers, 1, 2**16)
        within("encrypted.count", self.count, 1, 10**6)


GROUPS: dict[str, type[Any]] = {
    "floats": FloatSettings,
    "analyze": AnalyzeSettings,
    "compile": CompileSettings,
    "encrypted": EncryptedSettings,
}
KEYS = ("stage", "network", "importing", *GROUPS)


def check_sweep_keys(config: Config) -> None:
    """Refuse a composed config that has an unknown key in any group."""
    check_keys(config)
    for group, kind in GROUPS.items():
        check_group(group, config[group])
        check_names(config[group], names_of(kind))
    check_group("importing", config["importing"])
    check_names(config["floats"]["train"], names_of(TrainSettings))
    one_of("stage", config["stage"], STAGES)
