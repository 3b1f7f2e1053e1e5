"""The record of one run of a sweep, and its file."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from fewbits.sweep.format_v1 import REMEDY, RUN, StoredRun
from fewbits.sweep.settings import STAGES
from fewbits_base.errors import FileError
from fewbits_base.files import PathLike, as_path, read_bytes, write_atomically
from fewbits_base.records import refusing

RECORDS_FOLDER = "records"
MAX_FILE_BYTES = 2**20
TABLE_CALLS = "table calls"  # among a record's operations


@dataclass(frozen=True)
class RunRecord:
    """The settings and the figures of one run. A figure is None until its stage has run; see docs/sweeps.md."""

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

    @property
    def table_calls(self) -> int | None:
        """The table calls that one batch costs, if the network has staircases or max pools."""
        return (self.operations or {}).get(TABLE_CALLS)

    def reached(self, stage: str) -> bool:
        """Whether that stage has been finished."""
        return stages_done(self) > STAGES.index(stage)

    def row(self) -> dict[str, Any]:
        """All of the record in one flat dict, as a line of the CSV file or of a data frame."""
        tree = asdict(self)
        nested = {name: tree.pop(name) or {} for name in ("operations", "versions")}
        del tree["config"]
        return tree | self.settings | _flat(nested)

    def save(self, path: Path) -> None:
        write_atomically(path, RUN.encode(StoredRun.of(self)))


def stages_done(record: RunRecord) -> int:
    return 0 if record.stage is None else STAGES.index(record.stage) + 1


def read_record(path: Path) -> RunRecord:
    """The record in one file."""
    record = RUN.decode(read_bytes(path, MAX_FILE_BYTES), str(path)).build(RunRecord)
    with refusing(RUN.name, str(path), REMEDY):
        record.row()  # which a config that is nested too deeply fails
    return record


def read_sweep(*folders: PathLike) -> list[RunRecord]:
    """The records of one or more sweeps, in the order of their settings.

    A run that several of the folders hold is taken from the one in which it came furthest.
    """
    found: list[RunRecord] = []
    for folder in folders:
        # Names with a leading dot are what macOS leaves beside a copied file.
        if not (paths := sorted(as_path(folder).glob(f"{RECORDS_FOLDER}/[!.]*.json"))):
            raise FileError(f"{folder} holds no records; give the folder of a sweep, such as sweeps/quick")
        found += map(read_record, paths)
    furthest = {record.id: record for record in sorted(found, key=stages_done)}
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
