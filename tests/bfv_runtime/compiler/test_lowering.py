"""In a tiny ring, small networks meet every case that large ones meet in a real ring."""

import pytest
from hypothesis import given, settings
from networks import networks, sample_inputs
from oracle import naive_logits
from runs import draft_logits

from bfv_runtime.compiler.latency import latency_drafts
from bfv_runtime.compiler.stages import to_stages

T = 2**31 - 1


@pytest.mark.parametrize("n", [8, 32, 256])
@settings(max_examples=80)
@given(net=networks())
def test_every_draft_computes_the_network(n, net):
    x = sample_inputs(net, 1)
    for draft in latency_drafts(to_stages(net), n):
        assert draft_logits(draft, x[0], T) == [logit % T for logit in naive_logits(net, x)[0]]
