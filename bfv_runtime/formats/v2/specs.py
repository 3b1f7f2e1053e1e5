"""A client spec to its record of version 2 and back, with the checks on all that a client relies on."""

import re
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from bfv_runtime.formats.v1 import specs as v1
from bfv_runtime.formats.v1.records import Range as RangeRecord
from bfv_runtime.formats.v1.records import int64
from bfv_runtime.formats.v2 import records
from bfv_runtime.plan import ClientSpec, Width
from bfv_runtime.plan.spec import Approximation, Finish, Transport
from bfv_runtime.program.packing import Packing
from bfv_runtime.schemes.ckks import RESPONSE_LEVEL, CkksParams, KeyName
from bfv_runtime.schemes.forms import Form
from fewbits_base.records import Record, require
from fiw.bounds import Range
from fiw.format_v2 import EdgedInputRecord, OutputRecordV2
from fiw.processing import InputSpec, OutputSpec

MAX_KEYS, MAX_KEY_BYTES = 2**12, 2**34


def spec_record(spec: ClientSpec) -> Record:
    if not isinstance(spec.params, CkksParams):
        record = v1.spec_record(spec, records.BfvSpec, EdgedInputRecord, OutputRecordV2)
        transport = spec.transport and records.Transport.of(spec.transport)
        return msgspec.structs.replace(record, transport=transport, keys_of=spec.keys_of)
    return records.CkksSpec(
        plan_id=spec.plan_id,
        program_id=spec.program_id,
        params=records.Params.of(spec.params),
        keys=spec.key_names,
        inputs=spec.packing.inputs,
        outputs=spec.packing.outputs,
        finish=records.Finish.of(spec.finish) if spec.finish else None,
        input=EdgedInputRecord.of(spec.input),
        output=OutputRecordV2.of(spec.output),
        accepted=RangeRecord.of(spec.width.accepted),
        logits="unbounded" if spec.logit_dtype is object else "int64",
        keys_of=spec.keys_of,
        approximation=records.Approximation.of(spec.approximation) if spec.approximation else None,
    )


def spec_from(tree: dict[str, Any]) -> ClientSpec:
    """The spec that a tree holds, checked, for use under `refusing`."""
    if tree["scheme"] == "bfv":
        spec = _bfv_spec(msgspec.convert(tree, records.BfvSpec))
    else:
        spec = _ckks_spec(msgspec.convert(tree, records.CkksSpec))
    require(re.fullmatch("([0-9a-f]{16})?", spec.keys_of), "keys_of is no fingerprint")
    return spec


def _bfv_spec(record: records.BfvSpec) -> ClientSpec:
    spec = replace(v1.spec_from(record), keys_of=record.keys_of)
    if record.transport is None:
        return spec
    transport = record.transport.build(Transport)
    trims = (transport.request_trim, 0), transport.public_trims or (0, 0), transport.response_trims
    require(all(Form(trims=each).fits(spec.params.q) for each in trims), "it leaves out more bits than a prime has")
    has_room = spec.bfv.flood_bits(spec.response_level, max(spec.params.moduli)) >= transport.flooding_bits > 0
    require(has_room or not transport.flooding_bits, "its response has no room for flooding")
    return replace(spec, transport=transport)


def _ckks_spec(record: records.CkksSpec) -> ClientSpec:
    params, accepted = record.params.build(CkksParams), record.accepted.build(Range)
    inputs, outputs = int64(record.inputs, "inputs"), int64(record.outputs, "outputs")
    finish = Finish(*(int64(v, "finish") for v in msgspec.structs.astuple(record.finish))) if record.finish else None
    spec = ClientSpec(
        plan_id=record.plan_id,
        params=params,
        key_levels={},
        packing=Packing(params.geometry.slots // max(inputs.shape[-1], 1), inputs, outputs, side_by_side=True),
        response_level=RESPONSE_LEVEL,
        input=record.input.build(InputSpec),
        output=record.output.build(OutputSpec),
        width=Width(accepted, accepted.bits, proven=record.approximation is None),
        logit_dtype=object if record.logits == "unbounded" else np.int64,
        program_id=record.program_id,
        key_names=tuple(KeyName(*key) for key in record.keys),
        finish=finish,
        transport=Transport(),
        keys_of=record.keys_of,
        approximation=record.approximation.build(Approximation) if record.approximation else None,
    )
    v1.check_packing(spec)
    require(len(record.keys) <= MAX_KEYS and list(record.keys) == sorted(set(record.keys)), "its keys are amiss")
    for name in spec.key_names:
        params.basis_of(name)
    require(spec.key_bytes <= MAX_KEY_BYTES, f"its keys take over {MAX_KEY_BYTES:,} bytes")
    require(params.top_level > RESPONSE_LEVEL, "the request lies no higher than the response")
    if finish is None:
        require(not spec.exact and spec.outputs and accepted.bits <= 62, "it is neither exact nor approximate")
    else:
        fits = spec.exact and finish.factors.shape == finish.offsets.shape == outputs.shape and finish.levels.ndim == 2
        require(fits and len(finish.levels) in (0, len(outputs)), "its last steps do not fit the logits")
    require(accepted.low <= accepted.high and accepted.bits <= 64, "the width is out of range")
    return spec
