"""The width that drops an instance is held against `compile` itself, on networks of just that width."""

import pytest
from networks import sequential, ternary

from bfv_runtime.compiler.compile import compile
from bfv_runtime.compiler.methods import METHODS
from bfv_runtime.compiler.narrowing import plan_and_narrower
from bfv_runtime.compiler.options import Options
from fewbits.shipped import pretrained
from fiw.layers import Dense, Square


def of_width(bits):
    """The last bias sets the width, and leaves the program as it is."""
    last = Dense(ternary(2, 2, 4), [2 ** (bits - 2) + 2 ** (bits - 3), 1])
    net = sequential((8,), (0, 1), Dense(ternary(0, 6, 8)), Square(), Dense(ternary(1, 4, 6)), Square(), last)
    assert net.proven_range.bits == bits
    return net


@pytest.mark.parametrize(
    ("bits", "options"),
    [
        (60, {}),
        (130, {}),
        (100, {"goal": "throughput"}),
        (50, {"n": 8192, "method": "halevi-shoup"}),
        (70, {"n": 16384, "q": (48,) * 7}),
        (70, {"max_key_bytes": 30e6}),
    ],
)
def test_at_that_width_an_instance_goes_and_at_one_bit_more_it_stays(bits, options):
    plan, narrower = plan_and_narrower(of_width(bits), Options(**options))
    assert plan.client_spec.plan_id == compile(of_width(bits), **options).client_spec.plan_id
    fewer, as_many = (compile(of_width(narrower.width_bits + more), **options) for more in (0, 1))
    assert len(fewer.params.moduli) == len(plan.params.moduli) - 1
    assert len(as_many.params.moduli) == len(plan.params.moduli)
    assert (fewer.params, fewer.batch_size) == (narrower.params, narrower.batch_size)
    assert fewer.predicted_seconds == pytest.approx(narrower.predicted_seconds)


def test_no_smaller_cut_drops_an_instance():
    plan, narrower = plan_and_narrower(of_width(60), Options("throughput"))
    between = [compile(of_width(bits), "throughput") for bits in range(narrower.width_bits + 1, 60)]
    assert {len(each.params.moduli) for each in between} == {len(plan.params.moduli)}


def test_there_is_nothing_to_drop_from_one_instance_or_from_fixed_moduli():
    plan, narrower = plan_and_narrower(of_width(20), Options("throughput"))
    assert (len(plan.params.moduli), narrower) == (1, None)
    assert plan_and_narrower(of_width(50), Options(moduli=(26, 26)))[1] is None


def test_the_programs_are_not_drafted_again_for_each_width(monkeypatch):
    draft, rings = METHODS["auto"].programs, []
    monkeypatch.setattr(METHODS["auto"], "programs", lambda *given: rings.append(given[1].slots) or draft(*given))
    assert plan_and_narrower(of_width(130), Options())[1] is not None
    assert max(map(rings.count, rings)) == 1


def test_fixed_moduli_that_the_fastest_programs_are_too_noisy_for_get_a_slower_one():
    plan = compile(of_width(50), moduli=(20, 20, 20))
    assert [t.bit_length() for t in plan.params.moduli] == [20, 20, 20]
    assert plan.predicted_budget_bits >= 4


def test_one_instance_in_a_larger_ring_is_no_advice_if_it_is_slower():
    plan, narrower = plan_and_narrower(pretrained("hcnn-mnist-2bit"), Options())
    assert narrower.predicted_seconds < plan.predicted_seconds
    assert (narrower.params.n, len(narrower.params.moduli)) == (8192, 1)
