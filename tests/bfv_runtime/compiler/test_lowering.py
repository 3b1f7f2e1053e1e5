"""In a tiny ring, small networks meet every case that large ones meet in a real ring."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import networks, sample_inputs
from oracle import naive_logits
from runs import draft_logits

from bfv_runtime.compiler.frontend.fusion import Fusions
from bfv_runtime.compiler.frontend.stages import to_stages
from bfv_runtime.compiler.lowering.base import Setting
from bfv_runtime.compiler.methods import METHODS
from bfv_runtime.compiler.methods.beam import latency_drafts
from bfv_runtime.compiler.methods.coefficient import as_convolution, coefficient_draft

T = 2013265921  # 15 * 2^27 + 1, a prime
SETTINGS = st.builds(
    Setting,
    n=st.sampled_from([8, 32, 256, 1024]),
    hoisting=st.sampled_from(["double", "single", "none"]),
    few_keys=st.booleans(),
    copies=st.sampled_from([None, None, 1, 2, 4]),
)


def assert_computes(draft, net):
    x = sample_inputs(net, 1)
    assert draft_logits(draft, x[0], T) == [logit % T for logit in naive_logits(net, x)[0]]


@pytest.mark.parametrize(("method", "sample"), [*((name, 2**14) for name in METHODS), ("auto", 2), ("halevi-shoup", 2)])
@settings(max_examples=120)
@given(net=networks(max_side=8), setting=SETTINGS, zero_skipping=st.sampled_from([True, True, False]))
def test_every_draft_of_every_method_computes_the_network(method, sample, monkeypatch, net, setting, zero_skipping):
    monkeypatch.setattr(
        "bfv_runtime.compiler.frontend.stages._SAMPLE", sample
    )  # a choice must hold for weights it did not see
    monkeypatch.setattr("bfv_runtime.compiler.lowering.base._TILE", 3)
    for sketch in latency_drafts(Fusions(to_stages(net, zero_skipping)), METHODS[method], setting):
        assert_computes(sketch.in_full(), net)


@settings(max_examples=150)
@given(net=networks(max_squares=0, weights=(1, 7)), n=st.sampled_from([128, 512]))
def test_coefficients_compute_any_linear_network(net, n):
    assert_computes(coefficient_draft(as_convolution(net), n), net)
