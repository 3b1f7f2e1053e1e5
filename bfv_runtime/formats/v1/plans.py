"""The plan as a file. Loading runs no compiler, and checks all that the interpreter and the back ends rely on."""

from collections.abc import Iterator
from typing import Any, assert_never

import msgspec
import numpy as np

from bfv_runtime import program
from bfv_runtime.formats.v1 import records
from bfv_runtime.formats.v1.specs import FINGERPRINTED, MAX_CIPHERTEXTS, spec_from, spec_tree
from bfv_runtime.plan import ClientSpec, Plan, PlannedLayer
from bfv_runtime.program.schedule import Schedule
from fewbits_base import container
from fewbits_base.arrays import within
from fewbits_base.errors import FileError
from fewbits_base.files import PathLike, read_tree
from fewbits_base.records import refusing, require, require_printable

PLAN = container.Format("plan", version=1)
MAX_PLAN_BYTES = 2**33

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

_BY_TAG = {record.__struct_config__.tag: (kind, record) for kind, record in STEPS.items()}
_ANY_WIDTH = ("diagonals", "biases", "plaintexts")  # the other arrays of a step are int64


def plan_chunks(plan: Plan) -> Iterator[container.Chunk]:
    content = {
        "spec": spec_tree(plan.client_spec),
        "steps": list(map(_step_tree, plan.steps)),
        "layers": [records.Layer.of(layer).tree(defaults=True) for layer in plan.layers],
        "miss_chance": plan.miss_chance,
    }
    return container.pieces(PLAN, content)


def program_id(steps: tuple[program.Step, ...]) -> str:
    """The fingerprint of a program and its weights."""
    return container.fingerprint(FINGERPRINTED, list(map(_step_tree, steps)))


def load_plan(path: PathLike) -> Plan:
    """Read what `Plan.save` wrote. It has the same fingerprint, and gives the same results."""
    tree = read_tree(PLAN, path, MAX_PLAN_BYTES)
    with refusing(PLAN.kind, str(path)):
        record = msgspec.convert(tree, records.Plan)
        spec, steps = spec_from(record.spec), tuple(map(_step_from, record.steps))
        _check_program(steps, spec)
        layers = tuple(layer.build(PlannedLayer) for layer in record.layers)
        require(layers and all(each.n == spec.params.n and each.cost >= 0 for each in layers), "its layers are amiss")
        for layer in layers:
            require_printable("a layer", layer.name, layer.layout, *layer.operations)
        plan = Plan(spec, steps, Schedule.of(steps, spec.packing.request_ciphertexts), layers, record.miss_chance)
        require(plan.client_spec.plan_id == spec.plan_id, "it was edited: its fingerprint does not match")
        return plan


def _step_tree(step: program.Step) -> dict[str, Any]:
    if type(step) not in STEPS:
        raise FileError(f"{step.layer}: a plan has no place for a {type(step).__name__} step; use the steps that exist")
    return STEPS[type(step)].of(step).tree(defaults=False)


def _step_from(tree: dict[str, Any]) -> program.Step:
    tag = tree.get("kind")
    require(isinstance(tag, str) and tag in _BY_TAG, f"the step {tag!r} is unknown")
    kind, record_type = _BY_TAG[tag]
    record = msgspec.convert(tree, record_type)
    require_printable("layer", record.layer)
    arrays = {
        name: records.integers(value) if name in _ANY_WIDTH else records.int64(value, name)
        for name, value in msgspec.structs.asdict(record).items()
        if isinstance(value, np.ndarray)
    }
    return record.build(kind, **arrays)


def _check_program(steps: tuple[program.Step, ...], spec: ClientSpec) -> None:
    packing = spec.packing
    ends = [index for index, step in enumerate(steps) if isinstance(step, program.Conceal)]
    require(steps and ends == [len(steps) - 1], "the last step, and no other, must conceal")
    last = steps[-1]
    require(
        last.outputs == packing.response_ciphertexts and not last.tile_starts,
        "the last step does not make the response",
    )
    require(last.level == spec.response_level, "the last step is not at the response's level")
    counts, levels, work = [packing.request_ciphertexts], [spec.params.top_level], 0
    for step in steps:
        require(within(step.sources, 0, len(counts)), f"{step.layer} reads a value that is not yet made")
        highest = min((levels[source] for source in step.sources), default=levels[0])
        require(last.level <= step.level <= highest, f"{step.layer} is at a level that its sources cannot reach")
        available = sum(counts[source] for source in step.sources)
        _check_plaintexts(step, spec)
        require(step.is_sound(available), f"{step.layer} reads a ciphertext or a weight that is not there")
        is_empty = step.outputs == len(step.tile_starts) == 0
        require(is_empty or all(tile.start < tile.stop for tile in step.tiles), f"{step.layer} has an empty tile")
        work += available + step.outputs + len(step.tile_starts) * len(getattr(step, "babies", ()))
        require(work <= MAX_CIPHERTEXTS, f"it makes and reads over {MAX_CIPHERTEXTS:,} ciphertexts")
        counts.append(step.outputs)
        levels.append(step.level)
    require(program.key_levels(steps) == spec.key_levels, "its steps need other keys than its spec names")


def _check_plaintexts(step: program.Step, spec: ClientSpec) -> None:
    match step:
        case program.Diagonals():
            plaintexts, are_polynomials = step.diagonals, step.polynomials
        case program.AddPlain():
            plaintexts, are_polynomials = step.plaintexts, spec.packing.coefficients
        case program.RotateSum() | program.Combine() | program.SquareSums() | program.Square() | program.Conceal():
            return
        case _:
            assert_never(step)
    n = spec.params.n
    fits = plaintexts.ndim == 2 and (plaintexts.shape[1] == n if are_polynomials else n % plaintexts.shape[1] == 0)
    require(fits, f"the plaintexts of {step.layer} do not fill the ring")
