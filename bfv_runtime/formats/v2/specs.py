"""A client spec to its record of version 2 and back, with the checks on all that a client relies on."""

from typing import Any

import msgspec
import numpy as np

from bfv_runtime.formats.v1 import specs as v1
from bfv_runtime.formats.v1.records import Range as RangeRecord
from bfv_runtime.formats.v1.records import int64
from bfv_runtime.formats.v2 import records
from bfv_runtime.plan import ClientSpec, Width
from bfv_runtime.plan.spec import Finish
from bfv_runtime.program.packing import Packing
from bfv_runtime.schemes.ckks import RESPONSE_LEVEL, CkksParams, KeyName
from fewbits_base.records import Record, require
from fiw.bounds import Range
from fiw.format_v2 import EdgedInputRecord, OutputRecordV2
from fiw.processing import InputSpec, OutputSpec

MAX_KEYS, MAX_KEY_BYTES = 2**12, 2**34


def spec_record(spec: ClientSpec) -> Record:
    if not isinstance(spec.params, CkksParams):
        return v1.spec_record(spec, records.BfvSpec, EdgedInputRecord, OutputRecordV2)
    return records.CkksSpec(
        plan_id=spec.plan_id,
        program_id=spec.program_id,
        params=records.Params.of(spec.params),
        keys=spec.key_names,
        inputs=spec.packing.inputs,
        outputs=spec.packing.outputs,
        finish=records.Finish.of(spec.finish),
        input=EdgedInputRecord.of(spec.input),
        output=OutputRecordV2.of(spec.output),
        accepted=RangeRecord.of(spec.width.accepted),
        logits="unbounded" if spec.logit_dtype is object else "int64",
    )


def spec_from(tree: dict[str, Any]) -> ClientSpec:
    """The spec that a tree holds, checked, for use under `refusing`."""
    if tree["scheme"] == "bfv":
        return v1.spec_from(msgspec.convert(tree, records.BfvSpec))
    record = msgspec.convert(tree, records.CkksSpec)
    params, accepted = record.params.build(CkksParams), record.accepted.build(Range)
    inputs, outputs = int64(record.inputs, "inputs"), int64(record.outputs, "outputs")
    finish = Finish(*(int64(each, "finish") for each in msgspec.structs.astuple(record.finish)))
    spec = ClientSpec(
        plan_id=record.plan_id,
        params=params,
        key_levels={},
        packing=Packing(params.geometry.slots // max(inputs.shape[-1], 1), inputs, outputs, side_by_side=True),
        response_level=RESPONSE_LEVEL,
        input=record.input.build(InputSpec),
        output=record.output.build(OutputSpec),
        width=Width(accepted, accepted.bits, proven=True),
        logit_dtype=object if record.logits == "unbounded" else np.int64,
        program_id=record.program_id,
        key_names=tuple(KeyName(*key) for key in record.keys),
        finish=finish,
    )
    v1.check_packing(spec)
    require(len(record.keys) <= MAX_KEYS and list(record.keys) == sorted(set(record.keys)), "its keys are amiss")
    for name in spec.key_names:
        params.basis_of(name)
    require(spec.key_bytes <= MAX_KEY_BYTES, f"its keys take over {MAX_KEY_BYTES:,} bytes")
    require(params.top_level > RESPONSE_LEVEL, "the request lies no higher than the response")
    fits = finish.factors.shape == finish.offsets.shape == outputs.shape and finish.levels.ndim == 2
    require(fits and len(finish.levels) in (0, len(outputs)), "its last steps do not fit the logits")
    require(accepted.low <= accepted.high and accepted.bits <= 64, "the width is out of range")
    return spec
