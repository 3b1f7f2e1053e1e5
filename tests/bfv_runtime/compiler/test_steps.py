"""Every kind of step has a rule in each place that gives steps a meaning."""

import math
from dataclasses import replace
from typing import get_args

import pytest
from networks import sample_inputs
from oracle import naive_logits
from runs import logits_of
from samples import PROGRAMS, network_of

from bfv_runtime.compiler.bfv.costs import BfvCosts
from bfv_runtime.compiler.bfv.noise import NoiseModel
from bfv_runtime.compiler.compile import compile
from bfv_runtime.formats import load_plan
from bfv_runtime.program import CkksOnly, Step


@pytest.fixture(scope="module")
def plans():
    return {program: compile(network_of(program), **options) for program, options in PROGRAMS.items()}


@pytest.mark.parametrize("kind", [kind for kind in get_args(Step) if not issubclass(kind, CkksOnly)])
def test_a_kind_of_step_has_a_cost_a_noise_rule_a_memory_rule_an_execution_and_a_record(kind, plans, tmp_path):
    having = [program for program, plan in plans.items() if kind in map(type, plan.steps)]
    assert having, "add a plan with such a step to PROGRAMS"
    net, plan = network_of(having[0]), plans[having[0]]
    index, params = list(map(type, plan.steps)).index(kind), plan.params
    assert BfvCosts(params.basis, plan.steps[index].level).step(plan.steps[index], reads=1) > 0
    levels = [step.level for step in plan.steps]
    assert math.isfinite(NoiseModel(params.n, plan.steps).budgets(params.basis, max(params.moduli), levels)[index])
    assert plan.working_bytes > 0
    assert logits_of(plan, x := sample_inputs(net, 1), "clear") == naive_logits(net, x)
    plan.save(tmp_path / "plan")
    assert type(load_plan(tmp_path / "plan").steps[index]) is kind


def test_costs_and_noise_follow_the_basis_of_key_switching(plans):
    plan = plans["latency"]
    basis, top = plan.params.basis, plan.params.top_level
    one_digit, two_special = replace(basis, digit_size=top), replace(basis, special=basis.special * 2)
    costs = [BfvCosts(each, top).rotate_sum(1, 1) for each in (one_digit, basis, two_special)]
    model, levels = NoiseModel(plan.params.n, plan.steps), [top] * len(plan.steps)
    budgets = [model.budgets(each, max(plan.params.moduli), levels)[-1] for each in (one_digit, basis, two_special)]
    assert costs[0] < costs[1] < costs[2]
    assert budgets[0] < budgets[1] < budgets[2]
