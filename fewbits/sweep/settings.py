"""What a sweep adds to the settings of training. Each class is a Hydra group; docs/configs.md explains the keys."""

from dataclasses import dataclass, field, fields
from typing import Any

from bfv_runtime.compiler.options import Options, as_tuple
from bfv_runtime.schemes import scheme_of
from qat.training.settings import TrainSettings, check_group, check_keys, check_names, names_of, one_of, within

STAGES = ("train", "analyze", "compile", "encrypted")

Config = dict[str, Any]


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


@dataclass
class CompileSettings:
    """The arguments of fb.compile()."""

    goal: str = "latency"
    method: str = "auto"
    hoisting: str | None = None
    zero_skipping: bool = True
    copies: int | None = None
    n: int | None = None
    q: list[int] | None = None
    moduli: list[int] | None = None
    max_memory: float | None = None
    max_key_bytes: float | None = None
    max_request_bytes: float | None = None
    width: str = "proven"
    headroom_bits: int = 2
    check_bits: int = 10

    def __post_init__(self) -> None:
        shared = {entry.name for entry in fields(Options)} & set(vars(self))
        primes = {name: as_tuple(name, getattr(self, name)) for name in ("q", "moduli")}
        options: Config = {name: getattr(self, name) for name in shared} | primes
        Options(**options)
        one_of("compile.width", self.width, ("proven", "observed"))
        within("compile.headroom_bits", self.headroom_bits, 0, 1000)
        within("compile.check_bits", self.check_bits, 1, 1000)


@dataclass
class EncryptedSettings:
    """The encrypted run."""

    backend: str = "native"
    workers: int = 1
    count: int = 10

    def __post_init__(self) -> None:
        scheme_of(self.backend)
        within("encrypted.workers", self.workers, 1, 2**16)
        within("encrypted.count", self.count, 1, 10**6)


GROUPS: dict[str, type[Any]] = {
    "floats": FloatSettings,
    "analyze": AnalyzeSettings,
    "compile": CompileSettings,
    "encrypted": EncryptedSettings,
}
KEYS = ("stage", "network", *GROUPS)


def check_sweep_keys(config: Config) -> None:
    """Refuse a composed config that has an unknown key in any group."""
    check_keys(config)
    for group, kind in GROUPS.items():
        check_group(group, config[group])
        check_names(config[group], names_of(kind))
    check_names(config["floats"]["train"], names_of(TrainSettings))
    one_of("stage", config["stage"], STAGES)
