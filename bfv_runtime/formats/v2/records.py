"""The trees that version 2 adds, field by field. Fingerprints rest on these names, types and defaults."""

from typing import Any, Literal

from bfv_runtime.formats.v1 import records
from bfv_runtime.formats.v1.records import Array
from fewbits_base.records import Record
from fiw.format_v2 import EdgedInputRecord, OutputRecordV2


class Transport(Record, frozen=True):
    request_trim: int
    public_trims: tuple[int, int] | None
    response_trims: tuple[int, int]
    flooding_bits: int


class BfvSpec(records.Spec, frozen=True, tag_field="scheme", tag="bfv"):
    input: EdgedInputRecord
    output: OutputRecordV2
    transport: Transport | None = None
    keys_of: str = ""


class PublicKey(Record, frozen=True):
    spec: dict[str, Any]
    key_id: str
    seed: str
    key: Array


class InputNames(records.InputNames, frozen=True):
    id_column: str
    ids: tuple[str, ...]


class Params(Record, frozen=True):
    n: int
    q: tuple[int, ...]
    top_level: int
    tiers: tuple[int, ...]
    babies: int
    stored: bool


class Finish(Record, frozen=True):
    factors: Array
    offsets: Array
    levels: Array


class CkksSpec(Record, frozen=True, tag_field="scheme", tag="ckks"):
    plan_id: str
    program_id: str
    params: Params
    keys: tuple[tuple[int, Literal["rotation", "square", "to sparse", "from sparse"], int], ...]
    inputs: Array
    outputs: Array
    finish: Finish
    input: EdgedInputRecord
    output: OutputRecordV2
    accepted: records.Range
    logits: Literal["int64", "unbounded"]
    keys_of: str = ""


class Lookup(records.Step, frozen=True, tag="Lookup"):
    tables: Array
    ends: Array
    places: Array
    period: int
    guard: int
    out_level: int
