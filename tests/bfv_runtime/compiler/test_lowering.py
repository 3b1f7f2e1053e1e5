"""In a tiny ring, small networks meet every case that large ones meet in a real ring."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import networks, sample_inputs
from oracle import naive_logits
from runs import draft_logits

from bfv_runtime.compiler.bfv.costs import BfvCosts
from bfv_runtime.compiler.frontend import Frontend
from bfv_runtime.compiler.lowering.base import FEW_KEYS, USUAL_KEYS, Context
from bfv_runtime.compiler.lowering.draft import Writer
from bfv_runtime.compiler.methods import METHODS, Method
from bfv_runtime.schemes.geometry import SlotGeometry

T = 2013265921  # 15 * 2^27 + 1, a prime
SLOT_METHODS = [name for name, method in METHODS.items() if isinstance(method, Method)]
CONTEXTS = st.builds(
    Context,
    geometry=st.builds(SlotGeometry, degree=st.sampled_from([8, 32, 256, 1024]), rows=st.sampled_from([2, 2, 1])),
    costs=st.just(BfvCosts.typical(1024)),
    hoisting=st.sampled_from(["double", "single", "none"]),
    keys=st.sampled_from([USUAL_KEYS, FEW_KEYS]),
    copies=st.sampled_from([None, None, 1, 2, 4]),
)


def assert_computes(draft, geometry, net):
    x = sample_inputs(net, 1)
    assert draft_logits(draft, geometry, x[0], T) == [logit % T for logit in naive_logits(net, x)[0]]


@pytest.mark.parametrize(
    ("method", "sample"), [*((name, 2**14) for name in SLOT_METHODS), ("auto", 2), ("halevi-shoup", 2)]
)
@settings(max_examples=120)
@given(net=networks(max_side=8), context=CONTEXTS, zero_skipping=st.sampled_from([True, True, False]))
def test_every_draft_of_every_method_computes_the_network(method, sample, monkeypatch, net, context, zero_skipping):
    monkeypatch.setattr("bfv_runtime.compiler.frontend.stages._SAMPLE", sample)  # a choice must hold for unseen weights
    monkeypatch.setattr("bfv_runtime.compiler.lowering.draft._TILE", 3)
    monkeypatch.setattr(type(METHODS[method]), "__module__", __name__)  # it must pass the checks on a user's methods
    for sketch in METHODS[method].programs(Frontend(net, zero_skipping), context):
        assert_computes(sketch.in_full(), context.geometry, net)


@settings(max_examples=150)
@given(net=networks(max_squares=0, weights=(1, 7)), n=st.sampled_from([128, 512]))
def test_coefficients_compute_any_linear_network(net, n):
    context = Context(SlotGeometry(n, rows=2), BfvCosts.typical(n))
    (draft,) = METHODS["coefficient"].programs(Frontend(net), context)
    assert_computes(draft, context.geometry, net)


@pytest.mark.parametrize(
    ("rotations", "sums"),
    [([1, 2, 4], [[0, 1, 2, 3], [0, 4]]), ([4, 8, 1, 2], [[0, 4], [0, 8], [0, 1, 2, 3]]), ([6, 3], [[0, 6, 3, 1]])],
)
def test_two_folds_are_one_sum_unless_one_swaps_the_rows(rotations, sums):
    writer = Writer(1, SlotGeometry(16, rows=2), pairs_folds=True)
    writer.fold("", 0, rotations)
    assert [[rotation for _, rotation in step.rows[0]] for step in writer.steps] == sums
