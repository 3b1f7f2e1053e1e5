import math

import numpy as np
import pytest
from networks import sample_inputs, sequential, ternary
from oracle import naive_logits
from runs import logits_of

from bfv_runtime.compiler.compile import compile
from bfv_runtime.errors import ParameterError, WrapError
from fiw.layers import Dense, Square
from fiw.search import widest_input

NET = sequential(
    (12,),
    (0, 255),
    *(Dense(ternary(0, 6, 12), [0] * 6), Square(), Dense(ternary(1, 4, 6), [0] * 4), Square()),
    Dense(ternary(2, 3, 4), [0] * 3),
)
DIM = np.random.default_rng(0).integers(0, 3, (200, 12))


@pytest.fixture(scope="module")
def plan():
    return compile(NET, width="observed", sample=DIM, headroom_bits=1, check_bits=10)


def test_inputs_like_the_sample_decrypt_exactly_under_smaller_moduli(plan):
    assert math.prod(plan.params.moduli) < math.prod(compile(NET).params.moduli)
    assert 0 < plan.miss_chance <= 2**-10
    assert logits_of(plan, DIM[:3], "native") == naive_logits(NET, DIM[:3])


def test_an_input_from_the_search_wraps_and_is_flagged(plan):
    x = widest_input(NET)
    assert max(map(abs, naive_logits(NET, x)[0])) > math.prod(plan.params.moduli)
    with pytest.raises(WrapError, match=r"first at index 1, .* may have wrapped; compile with width='proven'"):
        logits_of(plan, np.concatenate([DIM[:1], x]), "native")
    assert logits_of(compile(NET), x, "native") == naive_logits(NET, x)


def test_the_stated_chance_is_how_often_a_wrapped_logit_passes():
    net = sequential((12,), (0, 255), Dense(ternary(3, 1, 12) * 2**12 + 1, [0]), Square())
    plan = compile(net, width="observed", sample=DIM, headroom_bits=0, check_bits=1)
    modulus, accepted = math.prod(plan.params.moduli), plan.client_spec.width.accepted
    logits = [logit for (logit,) in naive_logits(net, sample_inputs(net, 4000)) if logit > modulus]
    passed = [accepted.low <= (logit + modulus // 2) % modulus - modulus // 2 <= accepted.high for logit in logits]
    assert len(passed) > 3000
    assert np.mean(passed) == pytest.approx(plan.miss_chance, abs=0.05)


def test_the_proof_is_kept_where_it_is_no_wider():
    plan = compile(NET, width="observed", sample=sample_inputs(NET, 100))
    assert plan.client_spec.width.proven
    assert plan.miss_chance == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": "guessed"}, "pick 'proven' or 'observed'"),
        ({"width": "observed"}, "go together"),
        ({"sample": DIM}, "go together"),
        ({"width": "observed", "sample": DIM[:0]}, "the sample is empty"),
        ({"width": "observed", "sample": DIM, "headroom_bits": -1}, "headroom_bits is -1"),
        ({"width": "observed", "sample": DIM, "check_bits": 0}, "check_bits is 0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ParameterError, match=message):
        compile(NET, **options)
