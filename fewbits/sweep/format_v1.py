"""What version 1 of a sweep's folder stores. These records are frozen: a change needs a new version."""

from typing import Any, Literal

from msgspec import field

from fewbits_base.records import Finite, JsonFormat, Record

REMEDY = "remove it, and run the sweep again"


class StoredRun(Record, frozen=True):
    """records/ID.json"""

    id: str
    config: dict[str, Any]
    status: Literal["unfinished", "done", "failed"] = "unfinished"
    stage: Literal["train", "analyze", "compile", "encrypted"] | None = None
    error: str | None = None
    seed: int | None = None
    versions: dict[str, str] = field(default_factory=dict)
    dataset: str | None = None
    data_id: str | None = None
    test_examples: int | None = None
    metric: str | None = None
    network_id: str | None = None
    network_file: str | None = None
    network_sha256: str | None = None
    validation_score: Finite | None = None
    test_score: Finite | None = None
    test_auc: Finite | None = None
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
    predicted_seconds: Finite | None = None
    predicted_on: str | None = None
    exact_inputs: int | None = None
    measured_budget_bits: int | None = None
    measured_seconds: Finite | None = None
    measured_client_seconds: Finite | None = None
    measured_on: str | None = None
    shared_machine: bool | None = None


RUN = JsonFormat("fewbits sweep record", 1, StoredRun, REMEDY)


# The files below, in .work/, have no header. Their names come from the release's number, so no other reads them.
class SharedScores(Record, frozen=True):
    """The figures of a trained network on each split, and the versions of what trained it."""

    versions: dict[str, str]
    validation: dict[str, float | None] | None = None
    test: dict[str, float | None] | None = None


class SharedWidths(Record, frozen=True):
    proven_bits: int
    interval_bits: int
    found_bits: int | None
    observed_bits: int | None


class SharedSpeed(Record, frozen=True):
    """The time of one NTT of degree 8,192, on one kind of CPU."""

    seconds: Finite
