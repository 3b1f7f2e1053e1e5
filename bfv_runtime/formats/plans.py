"""The plan as a file. Loading runs no compiler, and checks all that the interpreter and the back ends rely on."""

import reprlib
from collections.abc import Iterator
from dataclasses import asdict
from itertools import pairwise
from typing import Any

import numpy as np

from bfv_runtime import program
from bfv_runtime.formats.specs import MAX_CIPHERTEXTS, load_tree, refusing, require, spec_from, spec_tree, within
from bfv_runtime.plan import PLAN, ClientSpec, Plan, PlannedLayer, steps_tree
from bfv_runtime.tasks import Agenda
from fiw import container
from fiw.checks import Integers
from fiw.files import PathLike
from fiw.trees import from_tree, typed

MAX_PLAN_BYTES = 2**33

_STEP_TYPES = {
    name: kind for name, kind in vars(program).items() if isinstance(kind, type) and program.Step in kind.__mro__[1:]
}


def plan_chunks(plan: Plan) -> Iterator[container.Chunk]:
    content = {
        "spec": spec_tree(plan.client_spec),
        "steps": steps_tree(plan.steps),
        "layers": [asdict(layer) for layer in plan.layers],
        "miss_chance": plan.miss_chance,
    }
    return container.pieces(PLAN, content)


def load_plan(path: PathLike) -> Plan:
    """Read what `Plan.save` wrote. It has the same fingerprint, and gives the same results."""
    tree = load_tree(PLAN, path, MAX_PLAN_BYTES)
    with refusing(PLAN, str(path)):
        require(isinstance(tree, dict), "it holds no steps")
        spec, steps = spec_from(tree["spec"]), tuple(map(_step_from, tree["steps"]))
        _check_program(steps, spec)
        layers = typed(tuple[PlannedLayer, ...], tree["layers"], "layers")
        require(layers and all(each.n == spec.params.n and each.cost >= 0 for each in layers), "its layers are amiss")
        miss_chance = typed(float, tree["miss_chance"], "miss_chance")
        plan = Plan(spec, steps, Agenda.of(steps, spec.packing.request_ciphertexts), layers, miss_chance)
        require(plan.client_spec.plan_id == spec.plan_id, "it was edited: its fingerprint does not match")
        return plan


def _step_from(tree: Any) -> program.Step:
    require(isinstance(tree, dict), "a step is misshapen")
    kind = tree.pop("kind")
    require(isinstance(kind, str) and kind in _STEP_TYPES, f"the step {reprlib.repr(kind)} is unknown")
    return from_tree(_STEP_TYPES[kind], tree)


def _check_program(steps: tuple[program.Step, ...], spec: ClientSpec) -> None:
    packing = spec.packing
    ends = [index for index, step in enumerate(steps) if isinstance(step, program.Conceal)]
    require(steps and ends == [len(steps) - 1], "the last step, and no other, must conceal")
    last = steps[-1]
    require(last.outputs == packing.response_ciphertexts and not last.cuts, "the last step does not make the response")
    require(last.level == spec.response_level, "the last step is not at the response's level")
    counts, levels, work = [packing.request_ciphertexts], [spec.params.top_level], 0
    for step in steps:
        require(within(step.sources, 0, len(counts)), f"{step.layer} reads a value that is not yet made")
        highest = min((levels[source] for source in step.sources), default=levels[0])
        require(last.level <= step.level <= highest, f"{step.layer} is at a level that its sources cannot reach")
        available = sum(counts[source] for source in step.sources)
        _check_step(step, available, spec)
        tiles = pairwise((0, *step.cuts, step.outputs))
        require(step.outputs == len(step.cuts) == 0 or all(a < b for a, b in tiles), f"{step.layer} has an empty tile")
        work += available + step.outputs + len(step.cuts) * len(getattr(step, "babies", ()))
        require(work <= MAX_CIPHERTEXTS, f"it makes and reads over {MAX_CIPHERTEXTS:,} ciphertexts")
        counts.append(step.outputs)
        levels.append(step.level)
    require(program.key_levels(steps) == spec.key_levels, "its steps need other keys than its spec names")


def _check_step(step: program.Step, available: int, spec: ClientSpec) -> None:
    """`available` is the number of ciphertexts in the step's sources."""
    n = spec.params.n
    match step:
        case program.Diagonals():
            _check_plaintexts(step, step.diagonals, n, step.polynomials)
            terms = [term for row in step.rows for term in row]
            is_sound = (
                within((source for source, _ in step.babies), 0, available)
                and within((baby for baby, _ in terms), 0, len(step.babies))
                and within((diagonal for _, diagonal in terms), 0, len(step.diagonals))
                and (step.round_size is None or step.round_size > 0)
            )
        case program.RotateSum():
            is_sound = within((source for row in step.rows for source, _ in row), 0, available)
        case program.Combine():
            is_sound = (
                step.biases.ndim == 1
                and step.starts.shape == (len(step.biases) + 1,)
                and step.starts[0] == 0
                and bool((np.diff(step.starts) >= 0).all())
                and step.columns.shape == step.weights.shape == (step.starts[-1],)
                and within(step.columns, 0, available)
            )
        case program.AddPlain():
            _check_plaintexts(step, step.plaintexts, n, spec.packing.coefficients)
            is_sound = step.outputs <= available
        case _:
            is_sound = step.outputs <= available
    require(is_sound, f"{step.layer} reads a ciphertext or a weight that is not there")


def _check_plaintexts(step: program.Step, plaintexts: Integers, n: int, are_polynomials: bool) -> None:
    fits = plaintexts.ndim == 2 and (plaintexts.shape[1] == n if are_polynomials else n % plaintexts.shape[1] == 0)
    require(fits, f"the plaintexts of {step.layer} do not fill the ring")
