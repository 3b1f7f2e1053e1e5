import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import networks, sample_inputs, sequential
from oracle import naive_logits

from fewbits_base.errors import WidthError
from fiw import wide
from fiw.layers import Dense, Square

integers = st.one_of(
    st.integers(-(2**200), 2**200),
    st.builds(
        lambda sign, bits, nudge: sign * 2**bits + nudge,
        st.sampled_from([-1, 1]),
        st.integers(0, 130),
        st.integers(-1, 1),
    ),
)


@given(networks(max_squares=3, weights=(1, 7, 2**20, 2**53)))
def test_network_equals_naive_loops(net):
    x = sample_inputs(net, 3)
    assert net(x).tolist() == naive_logits(net, x)


@given(st.lists(st.tuples(integers, integers), min_size=1, max_size=5))
def test_wide_arithmetic_equals_python_ints(pairs):
    a, b = (np.array(column, dtype=object) for column in zip(*pairs, strict=True))
    total = wide.add(wide.from_ints(a), wide.from_ints(b))
    assert wide.to_ints(total).tolist() == (a + b).tolist()
    assert wide.to_ints(wide.square(total)).tolist() == ((a + b) ** 2).tolist()
    assert wide.extremes(total) == (min(a + b), max(a + b))


def test_the_largest_fan_in_stays_exact():
    top = 2**32 - 1
    net = sequential((2**20,), (0, top), Dense(np.full((1, 2**20), top)))
    assert net(np.full((1, 2**20), top)).tolist() == [[2**20 * top * top]]


def test_a_batch_of_many_chunks_keeps_its_order():
    net = sequential((2**15,), (0, 99), Dense(np.eye(2, 2**15, dtype=int)), Square())
    x = sample_inputs(net, 21)
    assert net(x).tolist() == (x[:, :2] ** 2).tolist()


@pytest.mark.parametrize(("bias", "dtype"), [(2**63 - 2, np.int64), (2**63 - 1, object)])
def test_logits_are_int64_while_every_input_fits(bias, dtype):
    logits = sequential((1,), (0, 1), Dense([[1]], [bias]))([[0], [1]])
    assert logits.dtype == dtype
    assert logits.tolist() == [[bias], [bias + 1]]


def test_an_empty_batch_gives_no_logits():
    assert sequential((2,), (0, 1), Square())(np.zeros((0, 2), dtype=int)).shape == (0, 2)


def test_runaway_width_is_refused_by_layer():
    net = sequential((1,), (0, 3), *[Square()] * 40)
    with pytest.raises(WidthError, match=r"square13: .*remove a square"):
        net([[3]])
