"""The plan as a file. Loading runs no compiler, and checks all that the interpreter and the back ends rely on."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from bfv_runtime import program
from bfv_runtime.formats.specs import FINGERPRINTED, oldest, spec_from, spec_tree
from bfv_runtime.formats.v1 import plans as v1
from bfv_runtime.formats.v1 import records
from bfv_runtime.formats.v2 import plans as v2
from bfv_runtime.formats.v2.plans import STEPS
from bfv_runtime.plan import Plan, PlannedLayer
from bfv_runtime.plan.ckks import ApproximatePlan, CkksPlan
from bfv_runtime.program.schedule import Schedule
from bfv_runtime.schemes.ckks import CkksParams
from fewbits_base import container
from fewbits_base.errors import FileError
from fewbits_base.files import PathLike, read_tree
from fewbits_base.records import refusing, require, require_printable

PLAN = container.Format("plan", version=2)
MAX_PLAN_BYTES = 2**33

_BY_TAG = {record.__struct_config__.tag: (kind, record) for kind, record in STEPS.items()}
_ANY_WIDTH = ("diagonals", "biases", "plaintexts")  # the other arrays of a step are int64


def plan_chunks(plan: Plan) -> Iterator[container.Chunk]:
    content = {
        "spec": spec_tree(plan.client_spec),
        "steps": list(map(_step_tree, plan.steps)),
        "layers": [records.Layer.of(layer).tree(defaults=True) for layer in plan.layers],
        "miss_chance": plan.miss_chance,
    }
    return container.pieces(oldest(PLAN, plan.client_spec), content)


def program_id(steps: tuple[program.Step, ...]) -> str:
    """The fingerprint of a program and its weights."""
    return container.fingerprint(FINGERPRINTED, list(map(_step_tree, steps)))


def load_plan(path: PathLike) -> Plan:
    """Read what `Plan.save` wrote. It has the same fingerprint, and gives the same results."""
    tree = read_tree(PLAN, path, MAX_PLAN_BYTES)
    with refusing(PLAN.kind, str(path)):
        record = msgspec.convert(tree, records.Plan)
        spec, steps = spec_from(record.spec), tuple(map(_step_from, record.steps))
        is_ckks = isinstance(spec.params, CkksParams)
        (v2 if is_ckks else v1).check_program(steps, spec)
        layers = tuple(layer.build(PlannedLayer) for layer in record.layers)
        require(layers and all(each.n == spec.params.n and each.cost >= 0 for each in layers), "its layers are amiss")
        for layer in layers:
            require_printable("a layer", layer.name, layer.layout, *layer.operations)
        schedule = Schedule.of(steps, spec.packing.request_ciphertexts)
        kind = ApproximatePlan if not spec.exact else CkksPlan if is_ckks else Plan
        plan = kind(spec, steps, schedule, layers, record.miss_chance)
        require(plan.client_spec.plan_id == spec.plan_id, "it was edited: its fingerprint does not match")
        if isinstance(plan, CkksPlan):
            v2.check_keys(plan)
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
