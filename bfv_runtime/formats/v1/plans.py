"""The steps of a plan under BFV, and the checks on all that the interpreter and the back ends rely on."""

from typing import assert_never

from bfv_runtime import program
from bfv_runtime.formats.v1 import records
from bfv_runtime.formats.v1.specs import MAX_CIPHERTEXTS
from bfv_runtime.plan import ClientSpec
from fewbits_base.arrays import within
from fewbits_base.records import require

STEPS: dict[type[program.Step], type[records.Step]] = {
    program.Diagonals: records.Diagonals,
    program.RotateSum: records.RotateSum,
    program.Combine: records.Combine,
    program.SquareSums: records.SquareSums,
    program.AddPlain: records.AddPlain,
    program.Square: records.Square,
    program.Conceal: records.Conceal,
}
"""The record of each kind of step that this version holds."""


def check_program(steps: tuple[program.Step, ...], spec: ClientSpec) -> None:
    for step in steps:
        _check_plaintexts(step, spec)
    check_wiring(steps, spec, MAX_CIPHERTEXTS)
    require(steps[-1].level == spec.response_level, "the last step is not at the response's level")
    levels = [spec.params.top_level]
    for step in steps:
        highest = min((levels[source] for source in step.sources), default=levels[0])
        require(steps[-1].level <= step.level <= highest, f"{step.layer} is at a level that its sources cannot reach")
        levels.append(step.level)
    require(program.has_keys(steps, spec.key_levels), "its steps need other keys than its spec names")


def check_wiring(steps: tuple[program.Step, ...], spec: ClientSpec, most_ciphertexts: int) -> None:
    """The rules that hold under every scheme."""
    packing = spec.packing
    ends = [index for index, step in enumerate(steps) if isinstance(step, program.Conceal)]
    require(steps and ends == [len(steps) - 1], "the last step, and no other, must conceal")
    last = steps[-1]
    require(
        last.outputs == packing.response_ciphertexts and not last.tile_starts,
        "the last step does not make the response",
    )
    counts, work = [packing.request_ciphertexts], 0
    for step in steps:
        require(within(step.sources, 0, len(counts)), f"{step.layer} reads a value that is not yet made")
        available = sum(counts[source] for source in step.sources)
        require(step.is_sound(available), f"{step.layer} reads a ciphertext or a weight that is not there")
        is_empty = step.outputs == len(step.tile_starts) == 0
        require(is_empty or all(tile.start < tile.stop for tile in step.tiles), f"{step.layer} has an empty tile")
        work += available + step.outputs + len(step.tile_starts) * len(getattr(step, "babies", ()))
        require(work <= most_ciphertexts, f"it makes and reads over {most_ciphertexts:,} ciphertexts")
        counts.append(step.outputs)


def _check_plaintexts(step: program.Step, spec: ClientSpec) -> None:
    match step:
        case program.Diagonals():
            plaintexts, are_polynomials = step.diagonals, step.polynomials
        case program.AddPlain():
            plaintexts, are_polynomials = step.plaintexts, spec.packing.coefficients
        case program.RotateSum() | program.Combine() | program.SquareSums() | program.Square() | program.Conceal():
            return
        case program.CkksOnly():
            raise ValueError(f"{step.layer} has a step that BFV does not run")
        case _:
            assert_never(step)
    require(not step.shift, f"{step.layer} has fractions, which BFV does not take")
    n = spec.params.n
    fits = plaintexts.ndim == 2 and (plaintexts.shape[1] == n if are_polynomials else n % plaintexts.shape[1] == 0)
    require(fits, f"the plaintexts of {step.layer} do not fill the ring")
