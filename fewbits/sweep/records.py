"""The record of one run of a sweep, and its file."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from fewbits.sweep.settings import STAGES
from fewbits_base.errors import FileError
from fewbits_base.files import PathLike, read_bytes, write_atomically

RECORDS_FOLDER = "records"
_FORMAT, _VERSION = "fewbits sweep record", 1
_MAX_BYTES = 2**20
_STATUSES = ("unfinished", "done", "failed")


@dataclass(frozen=True)
class RunRecord:
    """A figure is None until its stage has run. docs/sweeps.md explains each."""

    id: str
    config: dict[str, Any] = field(repr=False)
    status: str = "unfinished"
    stage: str | None = None  # the last that was finished
    error: str | None = None
    seed: int | None = None
    versions: dict[str, str] = field(default_factory=dict, repr=False)

    dataset: str | None = None
    data_id: str | None = None
    test_examples: int | None = None
    metric: str | None = None
    network_id: str | None = None
    network_file: str | None = None
    network_sha256: str | None = None
    validation_score: float | None = None
    test_score: float | None = None
    test_auc: float | None = None

    proven_bits: int | None = None
    interval_bits: int | None = None
    found_bits: int | None = None
    observed_bits: int | None = None

    n: int | None = None
    q_bits: int | None = None
    moduli: list[int] | None = None
    instances: int | None = None
    batch_size: int | None = None
    operations: dict[str, int] | None = None
    key_bytes: int | None = None
    request_bytes: int | None = None
    response_bytes: int | None = None
    predicted_memory_bytes: int | None = None
    predicted_budget_bits: int | None = None
    predicted_seconds: float | None = None
    predicted_on: str | None = None

    exact_inputs: int | None = None
    measured_budget_bits: int | None = None
    measured_seconds: float | None = None
    measured_client_seconds: float | None = None
    measured_on: str | None = None
    shared_machine: bool | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """The config by the names that overrides have, such as "quant.weight_bits"."""
        return _flat(self.config)

    def reached(self, stage: str) -> bool:
        """Whether that stage has been finished."""
        return self.stage is not None and STAGES.index(self.stage) >= STAGES.index(stage)

    def row(self) -> dict[str, Any]:
        """All of the record in one flat dict, as a line of the CSV file or of a data frame."""
        tree = asdict(self)
        nested = {name: tree.pop(name) or {} for name in ("operations", "versions")}
        del tree["config"]
        return tree | self.settings | _flat(nested)

    def save(self, path: Path) -> None:
        tree = {"format": _FORMAT, "version": _VERSION} | asdict(self)
        write_atomically(path, json.dumps(tree, indent=1).encode() + b"\n")


_TYPES = get_type_hints(RunRecord)


def read_record(path: Path) -> RunRecord:
    """The record in one file."""
    try:
        tree = json.loads(read_bytes(path, _MAX_BYTES))
        kind, version = tree.pop("format"), tree.pop("version")
        if kind == _FORMAT and version > _VERSION:
            raise FileError(f"{path} has record format {version}, which is newer than this fewbits; upgrade it")
        record = RunRecord(**tree)
        if kind != _FORMAT or not all(_is_a(value, _TYPES[name]) for name, value in tree.items()):
            raise ValueError(kind)
        if record.status not in _STATUSES or record.stage not in (None, *STAGES):
            raise ValueError(record.status)
        record.row()
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise FileError(f"{path} is no readable record of a sweep; remove it, and run the sweep again") from error
    return record


def read_sweep(*folders: PathLike) -> list[RunRecord]:
    """The records of one or more sweeps, in the order of their settings.

    A run that several of the folders hold is taken from the one in which it came furthest.
    """
    found: list[RunRecord] = []
    for folder in folders:
        # Names with a leading dot are what macOS leaves beside a copied file.
        if not (paths := sorted(Path(folder, RECORDS_FOLDER).expanduser().glob("[!.]*.json"))):
            raise FileError(f"{folder} holds no records; give the folder of a sweep, such as sweeps/quick")
        found += map(read_record, paths)
    furthest = {record.id: record for record in sorted(found, key=lambda record: sum(map(record.reached, STAGES)))}
    return sorted(furthest.values(), key=_order)


def _order(record: RunRecord) -> list[tuple[float, str]]:
    values = [record.dataset, record.data_id, *record.settings.values(), record.id]
    return [(value, "") if isinstance(value, int | float) else (math.inf, str(value)) for value in values]


def _flat(tree: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        inner = _flat(value).items() if isinstance(value, dict) else None
        flat |= {key: value} if inner is None else {f"{key}.{name}": each for name, each in inner}
    return flat


def _is_a(value: Any, kind: Any) -> bool:
    if isinstance(kind, UnionType):
        return any(_is_a(value, each) for each in get_args(kind))
    if kind is float:
        return type(value) in (int, float) and math.isfinite(value)
    return type(value) is (get_origin(kind) or kind)
