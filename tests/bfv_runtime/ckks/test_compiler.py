"""Plans for networks with staircases, held against the oracle in simulation and under encryption in a toy ring."""

from dataclasses import replace

import numpy as np
import pytest
from deep import answers, ramps, small_cnn, toy_plan
from hypothesis import given, reject, settings
from networks import deep_networks, sample_inputs, sequential, ternary
from oracle import naive_logits
from runs import GOALS

from bfv_runtime.compiler.compile import compile
from bfv_runtime.errors import NoiseError, ParameterError, WrapError
from bfv_runtime.program import Diagonals, Lookup
from bfv_runtime.program.pairing import paired_outputs
from fewbits_base.errors import CapacityError
from fiw.graph import INPUT, Node
from fiw.layers import Add, Concat, Conv, Dense, MaxPool, Reshape, Shortcut, Square, Staircase, SumPool
from fiw.network import Network
from fiw.processing import InputSpec
from fiw.tables import obstacles

PADDED = {"padding": (1, 1, 1, 1)}


def assert_exact(net, plan, backend="clear", x=None, **options):
    x = sample_inputs(net, 3) if x is None else x
    logits, budget_bits = answers(plan, x, backend, **options)
    assert logits.tolist() == naive_logits(net, x)
    assert budget_bits >= plan.predicted_budget_bits >= 1


@pytest.mark.parametrize(("n", "goal"), [(128, "latency"), (2048, "latency"), (1024, "throughput")])
@settings(max_examples=60)
@given(net=deep_networks(max_side=7, weights=(1, 7, 7, 300)))
def test_random_networks_are_exact_with_the_noise_that_the_model_expects(n, goal, net):
    try:
        plan = toy_plan(net, n, goal=goal)
    except CapacityError:
        if obstacles(net) or sum(isinstance(node.layer, Square) for node in net.nodes) > 1:
            reject()
        raise
    assert_exact(net, plan, noise=1)


def resnet(seed=0):
    """Two stages with odd sizes, a stride, groups, both kinds of shortcut and a quantiser on each branch."""
    rng = np.random.default_rng(seed)

    def conv(name, source, *shape, **settings):
        return Node(name, Conv(rng.integers(-7, 8, shape), rng.integers(-9, 9, shape[0]), **settings), (source,))

    nodes = [
        conv("stem", INPUT, 3, 2, 3, 3, **PADDED),
        Node("relu1", ramps(rng, 3, 12), ("stem",)),
        conv("down", "relu1", 6, 3, 3, 3, stride=(2, 2), **PADDED),
        Node("relu2", ramps(rng, 6, 20), ("down",)),
        conv("grouped", "relu2", 6, 2, 3, 3, groups=3, **PADDED),
        Node("branch", ramps(rng, 6, 12), ("grouped",)),
        conv("projection", "relu1", 6, 3, 1, 1, stride=(2, 2)),
        Node("side", ramps(rng, 6, 8), ("projection",)),
        Node("both", Add(), ("branch", "side")),
        Node("shortcut", Shortcut((2, 2), (1, 2)), ("relu1",)),
        Node("all", Add(), ("both", "shortcut")),
        Node("relu3", ramps(rng, 6, 2), ("all",)),
        Node("pool", SumPool((4, 3)), ("relu3",)),
        Node("flat", Reshape((6,)), ("pool",)),
        Node("head", Dense(rng.integers(-7, 8, (3, 6)), [1, 2, 3]), ("flat",)),
    ]
    return Network(InputSpec((2, 7, 5), (-4, 3)), nodes)


def wide(bits, thresholds, levels=()):
    """One input of `bits` bits, under a staircase."""
    return sequential((1,), (0, 2**bits - 1), Staircase(thresholds, levels), Dense([[1], [-3]]))


def with_every_kind():
    rng = np.random.default_rng(1)
    first = Conv(ternary(0, 3, 1, 3, 3) * 5, **PADDED), ramps(rng, 3, 8, 4), MaxPool((3, 2), (2, 2), (1, 0, 0, 1))
    last = Square(), Reshape((27,)), Dense(ternary(1, 4, 27)), ramps(rng, 4, 6), Dense(6 * ternary(2, 3, 4), [1, 0, -7])
    return sequential((1, 6, 5), (0, 15), *first, *last)


@pytest.mark.parametrize(
    ("make", "n", "options"),
    [(resnet, 256, {}), (resnet, 2048, {"workers": 2}), (with_every_kind, 512, {}), (small_cnn, 128, {"workers": 2})],
)
def test_networks_of_every_layer_under_encryption(make, n, options):
    net = make()
    assert_exact(net, toy_plan(net, n), "native", sample_inputs(net, 2), **options)


def test_two_taps_that_share_a_ciphertext_save_products_and_change_no_answer(monkeypatch):
    def plaintexts(plan):
        return sum(len(row) for gate in plan.circuit.gates for row in getattr(gate.operation, "rows", ()))

    net = small_cnn(channels=8, side=8)
    plan = toy_plan(net, 1024)
    assert any(paired_outputs(plan.steps).values())
    assert_exact(net, plan, "native", sample_inputs(net, 1))
    monkeypatch.setattr("bfv_runtime.program.expansion.paired_outputs", lambda steps: {})
    assert plaintexts(plan) < plaintexts(replace(plan))


@pytest.mark.parametrize("bits", [12, 16, 20])
def test_thresholds_far_apart_are_looked_up_by_digits_even_where_they_crowd(bits):
    top = 2**bits
    thresholds = [1, 2, 3, 3, top // 4, top // 2 - 1, top // 2 + 1, top - 1]
    net = wide(bits, thresholds, [0, 1, 2, 3, 5, 4, 9, 8, 7])
    plan = toy_plan(net, 2048)
    x = np.unique(np.clip(np.add.outer(thresholds, [-1, 0, 1]), 0, top - 1))[-16:, None]
    assert plan.table_calls == 3
    assert_exact(net, plan, "native", np.vstack([[[0], [1], [2], [3]], x])[: plan.batch_size])
    assert_exact(net, plan, x=x, noise=1)


def test_each_accumulator_gets_the_table_that_its_range_and_thresholds_ask_for():
    kinds = [
        [(step.degree, step.period, step.guard > 0) for step in compile(net).steps if isinstance(step, Lookup)]
        for net in (wide(7, [3, 90]), wide(13, [500, 520]), wide(13, [5, 5000]))
    ]
    assert kinds[:2] == [[(128, 128, False)], [(512, 16384, True)]]
    assert kinds[2] == [(32, 32, False), (2048, 8192, False), (32, 32, False)]


def test_branches_that_wait_for_none_of_each_other_share_a_call():
    plan = toy_plan(resnet(), 2048)
    assert [layer.name for layer in plan.layers] == ["relu1", "relu2", "branch+side", "relu3", "head"]
    assert plan.table_calls == 4


def test_a_batch_fills_the_calls():
    rng = np.random.default_rng(0)
    hidden = Dense(ternary(0, 50, 300)), ramps(rng, 50, 5, 4), Dense(ternary(1, 50, 50)), ramps(rng, 50, 4, 4)
    net = sequential((300,), (0, 1), *hidden, Dense(ternary(2, 3, 50)))
    one, many = (toy_plan(net, 2048, goal=goal) for goal in GOALS)
    assert [(plan.table_calls, plan.batch_size) for plan in (one, many)] == [(2, 2), (2, 16)]
    assert_exact(net, many, "native", sample_inputs(net, 17))


def test_the_weights_of_a_convolution_repeat():
    rng = np.random.default_rng(0)
    first = Conv(ternary(0, 32, 3, 3, 3), **PADDED), ramps(rng, 32, 9)
    net = sequential((3, 16, 16), (0, 15), *first, Conv(ternary(1, 32, 32, 3, 3), **PADDED), ramps(rng, 32, 9))
    plan = compile(net)
    shapes = [step.diagonals.shape for step in plan.steps if isinstance(step, Diagonals) and step.layer == "staircase2"]
    (weights, period), (masks, _) = shapes
    assert weights > 300
    assert period <= 512
    assert masks <= 9
    assert_exact(net, plan, x=sample_inputs(net, 1), noise=1)


def test_the_client_takes_only_steps_that_hide_nothing():
    start = Staircase([1, 2, 3]), Dense([[1, 1], [1, -1]])
    one_to_one = Staircase([[*range(1, 7)], [*range(-2, 4)]], [[9, 7, 8, 1, 0, -50, 2]])
    nets = [
        sequential((2,), (0, 3), *start, last) for last in (one_to_one, Staircase([1, 2]), Dense([[10**9, 0]], [7]))
    ]
    plans = [compile(net) for net in nets]
    assert [plan.table_calls for plan in plans] == [1, 2, 1]
    assert [each.tolist() for each in vars(plans[2].client_spec.finish).values()] == [[10**9], [7], []]
    for net, plan in zip(nets, plans, strict=True):
        assert_exact(net, plan, x=np.indices((4, 4)).reshape(2, -1).T, noise=1)


def test_dead_and_constant_branches():
    nodes = [
        Node("unread", Staircase([1]), (INPUT,)),
        Node("zeros", Dense([[0, 0]], [5]), (INPUT,)),
        Node("constant", Staircase([2, 9]), ("zeros",)),
        Node("joined", Concat(), ("constant", INPUT)),
    ]
    net = Network(InputSpec((2,), (0, 3)), nodes)
    assert toy_plan(net).table_calls == 1
    assert_exact(net, toy_plan(net, 256), "native")


def test_limits_are_honoured_or_refused():
    net = wide(13, [500, 520])
    free = compile(net)
    for name, used in (
        ("max_memory", lambda plan: plan.peak_bytes()),
        ("max_key_bytes", lambda plan: plan.client_spec.key_bytes),
    ):
        plan = compile(net, **{name: 0.8 * used(free)})
        assert used(plan) <= 0.8 * used(free)
        assert plan.predicted_seconds > free.predicted_seconds
        with pytest.raises(CapacityError, match=f"{name}=1,000,000 cannot be met: the least"):
            compile(net, **{name: 1e6})
    small = toy_plan(net, 1024, max_memory=0.7 * toy_plan(net, 1024).peak_bytes())
    assert not small.params.stored
    assert_exact(net, small, "native")


@pytest.mark.parametrize("option", [{"method": "hyphen"}, {"n": 8192}, {"zero_skipping": False}, {"width": "observed"}])
def test_an_option_for_squares_is_refused(option):
    with pytest.raises(ParameterError, match=r"leave (it )?out"):
        compile(wide(4, [2]), **option)


def test_a_network_without_the_margin_is_refused_by_its_layer():
    net = sequential((2,), (0, 3), Staircase([1, 2]), Dense([[2**21, 1]]), Staircase([5]))
    with pytest.raises(CapacityError, match=r"staircase2: .* take \d+ bit"):
        compile(net)
    jumpy = Staircase(np.arange(1, 2048), np.arange(2048) % 2 * 50)  # worse than the estimate for its height
    with pytest.raises(NoiseError, match=r"staircase2: the errors .* 0.031 is allowed; take \d+ bit"):
        compile(sequential((2,), (0, 2047), jumpy, Dense([[10, 9]]), Staircase([5])))


def test_too_many_levels_between_two_tables_are_refused_by_their_layer():
    squares = [layer for _ in range(12) for layer in (Square(), Dense([[-1]], [1]))]
    with pytest.raises(CapacityError, match="staircase1: too many squares"):
        compile(sequential((1,), (0, 3), Staircase([2]), *squares[:4] * 4))


def test_too_much_noise_is_noticed():
    net = resnet()
    plan, x = toy_plan(net), sample_inputs(net, 8)
    assert_exact(net, plan, x=x, noise=0)
    with pytest.raises((NoiseError, WrapError)):
        answers(plan, x, "clear", noise=2.0**22)
    assert answers(plan, x, "clear", noise=64)[1] < answers(plan, x, "clear")[1]


def test_an_input_with_edges_is_rounded_by_the_client():
    net = replace(wide(1, [1]), input=InputSpec((1,), (0, 1), edges=[[-9, 0.1, 9]]))
    assert compile(net).client_spec.input.quantize([[0.09], [0.1]]).tolist() == [[0], [1]]


@pytest.mark.parametrize("squares", [1, 2])
def test_what_a_gate_leaves_between_its_values_is_not_squared(squares):
    layers = Staircase([1700, 2500]), *[Square()] * squares, Dense([[1, 1], [1, -1]]), Staircase([1, 3])
    net, x = sequential((2,), (0, 4000), *layers), np.array([[1700, 2500], [2499, 1700]])
    assert_exact(net, toy_plan(net, 256), "native", x)


def test_the_leaks_of_equal_accumulators_add_up():
    steps, weights = np.rint(np.linspace(3000, 3098, 15)), np.r_[67, np.full(4095, 68)]
    net = sequential((4096,), (0, 8000), Staircase(steps), Dense([weights]))
    with pytest.raises(NoiseError, match="before the logits"):
        compile(net)
    net = sequential((4096,), (0, 8000), Staircase(steps), Dense([weights // 17]))
    assert_exact(net, compile(net), x=np.full((1, 4096), 27))
