"""A client spec for BFV to its record and back, with the checks on all that a client relies on."""

import math

import numpy as np

from bfv_runtime.formats.v1 import records
from bfv_runtime.plan import ClientSpec, Width
from bfv_runtime.program.packing import EMPTY, Packing
from bfv_runtime.schemes.bfv import BfvParams
from fewbits_base.arrays import within
from fewbits_base.records import require
from fiw.bounds import MAX_WIDTH_BITS, Range
from fiw.format_v1 import InputRecord, OutputRecord
from fiw.processing import InputSpec, OutputSpec

MAX_CIPHERTEXTS = 2**24
"""The most ciphertexts that one instance of a program may make and read, in all."""

_MAX_PRIMES = MAX_WIDTH_BITS // 8
_LOGIT_TYPES = {"int64": np.int64, "unbounded": object}


def spec_record(
    spec: ClientSpec,
    kind: type[records.Spec] = records.Spec,
    inputs: type[InputRecord] = InputRecord,
    outputs: type[OutputRecord] = OutputRecord,
) -> records.Spec:
    return kind(
        plan_id=spec.plan_id,
        program_id=spec.program_id,
        params=records.Params.of(spec.params),
        keys=tuple(sorted(spec.key_levels.items())),
        packing=records.Packing.of(spec.packing),
        response_level=spec.response_level,
        input=inputs.of(spec.input),
        output=outputs.of(spec.output),
        width=records.Width.of(spec.width, accepted=records.Range.of(spec.width.accepted)),
        logits="unbounded" if spec.logit_dtype is object else "int64",
    )


def spec_from(record: records.Spec) -> ClientSpec:
    """The spec that a record holds, checked, for use under `refusing`."""
    require(len(record.params.q) + len(record.params.moduli) <= _MAX_PRIMES, "it has too many primes")
    inputs, outputs = records.int64(record.packing.inputs, "inputs"), records.int64(record.packing.outputs, "outputs")
    spec = ClientSpec(
        plan_id=record.plan_id,
        params=record.params.build(BfvParams),
        key_levels=dict(sorted(record.keys)),
        packing=record.packing.build(Packing, inputs=inputs, outputs=outputs),
        response_level=record.response_level,
        input=record.input.build(InputSpec),
        output=record.output.build(OutputSpec),
        width=record.width.build(Width, accepted=record.width.accepted.build(Range)),
        logit_dtype=_LOGIT_TYPES[record.logits],
        program_id=record.program_id,
    )
    check_packing(spec)
    _check_levels_and_width(spec)
    return spec


def check_packing(spec: ClientSpec) -> None:
    packing, params = spec.packing, spec.params
    inputs, outputs = packing.inputs, packing.outputs
    require(inputs.ndim == 2 and inputs.size and outputs.ndim == 1 and outputs.size, "the packing is misshapen")
    require(inputs.shape[1] * packing.batch_size == params.geometry.slots, "the lanes do not fill the slots")
    require(within(inputs, EMPTY, math.prod(spec.input.shape)), "the packing names a value that no input has")
    require(within(outputs, 0, MAX_CIPHERTEXTS * inputs.shape[1]), "a logit lies outside the response")
    require(len(inputs) <= MAX_CIPHERTEXTS, "the request has too many ciphertexts")
    require(all(packing.divisor % t for t in params.moduli), "the divisor has no inverse")
    spec.output.check_outputs(spec.outputs)


def _check_levels_and_width(spec: ClientSpec) -> None:
    params, accepted = spec.params, spec.width.accepted
    require(within(spec.key_levels, 0, params.n // 2 + 1), "a key is for no rotation of this ring")
    require(within([spec.response_level, *spec.key_levels.values()], 1, len(params.q)), "a level is outside q")
    require(max(params.moduli) < math.prod(params.q[: spec.response_level]), "a plaintext modulus is larger than q")
    half = math.prod(params.moduli) // 2
    require(-half <= accepted.low <= accepted.high <= half, "the plaintext moduli do not hold the logits")
    require(0 < spec.width.modulus_bits <= 2 * MAX_WIDTH_BITS, "the width is out of range")
    require(spec.logit_dtype is object or accepted.bits <= 64, "int64 does not hold the logits")
