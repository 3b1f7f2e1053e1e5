"""The trees that version 2 adds, field by field. Fingerprints rest on these names, types and defaults."""

from typing import Annotated, Any, Literal

import msgspec

from bfv_runtime.formats.v1 import records
from bfv_runtime.formats.v1.records import Array
from fewbits_base.records import Count, Record
from fiw.format_v2 import EdgedInputRecord, OutputRecordV2

Size = Annotated[float, msgspec.Meta(ge=1e-100, le=1e100)]
Shift = Annotated[int, msgspec.Meta(ge=-200, le=200)]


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


class Approximation(Record, frozen=True):
    score_error: Size
    step: Annotated[int, msgspec.Meta(gt=0, le=2**60)]
    input_unit: Size
    logit_unit: Size
    has_alarm: bool


class CkksSpec(Record, frozen=True, tag_field="scheme", tag="ckks"):
    plan_id: str
    program_id: str
    params: Params
    keys: tuple[tuple[int, Literal["rotation", "square", "to sparse", "from sparse"], int], ...]
    inputs: Array
    outputs: Array
    finish: Finish | None
    input: EdgedInputRecord
    output: OutputRecordV2
    accepted: records.Range
    logits: Literal["int64", "unbounded"]
    keys_of: str = ""
    approximation: Approximation | None = None


class Lookup(records.Step, frozen=True, tag="Lookup"):
    tables: Array
    ends: Array
    places: Array
    period: int
    guard: int
    out_level: int


class Diagonals(records.Diagonals, frozen=True, tag="Diagonals"):
    shift: Shift = 0


class AddPlain(records.AddPlain, frozen=True, tag="AddPlain"):
    shift: Shift = 0


class Product(records.Step, frozen=True, tag="Product"):
    count: Count


class Bootstrap(Product, frozen=True, tag="Bootstrap"):
    period: int
    out_level: int
    kernel: Array
    taps: Array
    bias: Array
    shift: Shift


class Fourier(Product, frozen=True, tag="Fourier"):
    spectra: Array
    places: Array
    shift: Shift


class Chebyshev(Product, frozen=True, tag="Chebyshev"):
    terms: Array
    shift: Shift
