"""The steps of a plan under CKKS, and the checks on all that its circuit relies on."""

from bfv_runtime import program
from bfv_runtime.formats.v1 import plans as v1
from bfv_runtime.formats.v1.records import Step
from bfv_runtime.formats.v2 import records
from bfv_runtime.plan import ClientSpec
from bfv_runtime.plan.ckks import CkksPlan
from bfv_runtime.program.expansion import MAX_CALLS, highest_level, with_levels
from bfv_runtime.schemes.ckks import max_level
from fewbits_base.arrays import within
from fewbits_base.records import require

STEPS: dict[type[program.Step], type[Step]] = {
    **v1.STEPS,
    program.Diagonals: records.Diagonals,
    program.AddPlain: records.AddPlain,
    program.Lookup: records.Lookup,
    program.Bootstrap: records.Bootstrap,
    program.Fourier: records.Fourier,
    program.Chebyshev: records.Chebyshev,
    program.Product: records.Product,
}

MAX_CIPHERTEXTS = 2**20
_EXACT = 2**53


def check_program(steps: tuple[program.Step, ...], spec: ClientSpec) -> None:
    v1.check_wiring(steps, spec, MAX_CIPHERTEXTS)
    calls = sum(step.outputs for step in steps if isinstance(step, program.Lookup | program.Bootstrap))
    require(calls <= MAX_CALLS, f"it has over {MAX_CALLS:,} table calls or bootstraps")
    placed, request_level = with_levels(steps)
    for step, wanted in zip(steps, placed, strict=True):
        levels = [(each.level, getattr(each, "out_level", 0)) for each in (step, wanted)]
        require(levels[0] == levels[1], f"{step.layer} is not at the level that its readers need")
        require(_fits(step, spec), f"{step.layer} has a step that CKKS does not run, or that does not fill the slots")
        are_phases = {source > 0 and isinstance(steps[source - 1], program.Bootstrap) for source in step.sources}
        require(
            are_phases <= {isinstance(step, program.Fourier)}, f"{step.layer} takes a phase for a value, or the reverse"
        )
    require(request_level == spec.params.top_level, "the request is not at the level that the steps need")
    require(highest_level(steps) <= max_level(spec.params.q) + 1, "a table needs more levels than there are")


def check_keys(plan: CkksPlan) -> None:
    require(
        set(plan.circuit.keys()) <= set(plan.client_spec.key_names), "its steps need other keys than its spec names"
    )


def _fits(step: program.Step, spec: ClientSpec) -> bool:
    is_approximate = isinstance(step, program.ApproximateStep) or getattr(step, "shift", 0) != 0
    if is_approximate if spec.exact else isinstance(step, program.Lookup):
        return False
    match step:
        case program.Diagonals() if not step.polynomials:
            plaintexts = step.diagonals
        case program.AddPlain():
            plaintexts = step.plaintexts
        case program.Lookup() if within(step.tables, -_EXACT, _EXACT):
            plaintexts = step.places
        case program.Fourier():
            plaintexts = step.places
        case program.Bootstrap():
            slots = spec.params.geometry.slots
            return not step.lanes or (spec.packing.batch_size == 1 and len(step.bias) == slots > step.lanes)
        case _:
            return isinstance(step, program.Square | program.Conceal | program.Chebyshev | program.Product) or (
                isinstance(step, program.RotateSum) and all(step.rows)
            )
    lanes = spec.packing.inputs.shape[1]
    return plaintexts.ndim == 2 and lanes % plaintexts.shape[1] == 0 and within(plaintexts, -_EXACT, _EXACT)
