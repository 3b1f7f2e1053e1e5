"""Each paper's method is exact on real ciphertexts, and its counts follow the paper's formula.

docs/packings.md explains where they differ.
"""

import math

import numpy as np
import pytest
from architectures import MNIST, architecture
from networks import sample_inputs, sequential, ternary
from oracle import naive_logits
from runs import respond

from bfv_runtime.compiler.compile import compile
from bfv_runtime.compiler.methods import METHODS
from bfv_runtime.errors import ParameterError
from bfv_runtime.plan import operation_counts
from bfv_runtime.program import Diagonals, RotateSum
from fewbits_base.errors import CapacityError
from fiw.graph import INPUT, Node
from fiw.layers import Add, Conv, Dense, Reshape, Square, SumPool
from fiw.network import Network
from fiw.processing import InputSpec

SLOT_METHODS = [name for name in METHODS if name != "coefficient"]


def signs(*shape):
    """Weights with no zero among them, and a bias."""
    return np.random.default_rng(0).choice([-1, 1], shape), np.arange(shape[0]) % 5 - 2


def matrix(n_in, n_out):
    return sequential((n_in,), (0, 1), Dense(*signs(n_out, n_in)))


def conv(channels, side, outputs, kernel, stride=1, padding=0):
    layer = Conv(*signs(outputs, channels, kernel, kernel), (stride, stride), (padding,) * 4)
    return sequential((channels, side, side), (0, 1), layer)


def counts(plan):
    found = operation_counts(plan)
    return found.get("plaintext products", 0), found.get("rotations", 0)


def assert_exact(net, plan, backend="native", oracle=naive_logits):
    x = sample_inputs(net, 1)
    client, response = respond(plan, x, backend)
    assert client.decrypt(response).tolist() == oracle(net, x)
    assert client.noise_budget_bits(response) >= plan.predicted_budget_bits


def evaluated(net, x):
    """For networks too large for naive loops. The tests of fiw hold this evaluation against them."""
    return net(x).tolist()


SMALL_CNN = sequential(
    (2, 6, 6),
    (0, 3),
    *(Conv(ternary(0, 3, 2, 2, 2), [1, 0, -1], (1, 1), (1, 0, 1, 0)), Square(), SumPool((2, 2), (2, 2))),
    *(Conv(ternary(1, 2, 3, 2, 2), [2, 3]), Reshape((8,)), Dense(ternary(2, 3, 8), [0, 1, 2])),
)


@pytest.mark.parametrize("backend", ["native", "seal"])
@pytest.mark.parametrize("method", SLOT_METHODS)
def test_every_method_is_exact(method, backend):
    assert_exact(SMALL_CNN, compile(SMALL_CNN, method=method), backend)


@pytest.mark.parametrize("name", MNIST)
def test_the_papers_mnist_architectures_are_exact(name):
    net = architecture(name)
    assert_exact(net, compile(net), oracle=evaluated)


class TestLegiest:
    WEIGHTS = ternary(3, 4, 3, 3, 3)
    NET = sequential((3, 8, 8), (0, 3), Conv(WEIGHTS, [0, 1, 2, 3]))

    def test_a_channel_per_ciphertext_and_a_rotation_per_weight(self):
        plan = compile(self.NET, method="legiest")
        packing, used = plan.client_spec.packing, np.count_nonzero(self.WEIGHTS)
        assert (packing.request_ciphertexts, packing.response_ciphertexts) == (3, 4)
        assert counts(plan) == (used, used - np.count_nonzero(self.WEIGHTS[:, :, 0, 0]))  # the first tap is in place
        assert plan.layers[0].skipped_products == self.WEIGHTS.size - used

    @pytest.mark.parametrize("backend", ["native", "seal"])
    def test_zero_skipping_can_be_switched_off(self, backend):
        plan = compile(self.NET, method="legiest", zero_skipping=False)
        assert counts(plan) == (4 * 3 * 9, 4 * 3 * 8)
        assert plan.layers[0].skipped_products == 0
        assert_exact(self.NET, plan, backend)


class TestLolaAndXuanyuan:
    def test_convolution_packing_takes_a_scalar_per_weight_and_a_rotation_per_further_channel(self):
        net = sequential((2, 9, 9), (0, 3), Conv(2 * signs(5, 2, 3, 3)[0], [0] * 5, (2, 2)))
        plan = compile(net, method="halevi-shoup")
        assert plan.client_spec.packing.request_ciphertexts == 2 * 9
        assert (operation_counts(plan)["scalar products"], *counts(plan)) == (9 * 2 * 5, 0, 4)

    def test_the_dense_product(self):
        assert counts(compile(matrix(4096, 64), method="lola-dense", n=16384)) == (64, 64 * 12)

    @pytest.mark.parametrize(("n_in", "m"), [(4096, 64), (845, 100)])
    def test_the_stacked_product(self, n_in, m):
        folds = math.ceil(math.log2(n_in))
        k = 16384 >> folds
        products = math.ceil(m / k)
        remark_1 = products * (k + folds - 1) + products - 1
        stacking, merging = products * (k - 1), products - 1
        plan = compile(matrix(n_in, m), method="lola-stacked", n=16384)
        assert counts(plan) == (products, remark_1 - stacking - merging)

    @pytest.mark.parametrize(("n_in", "m"), [(845, 100), (100, 10), (3920, 30), (33, 3), (70, 37)])
    def test_halevi_shoup_at_any_sizes(self, n_in, m):
        plan = compile(net := matrix(n_in, m), method="halevi-shoup", n=16384)
        assert counts(plan) == (m, m - 1 + math.ceil(math.log2((m + n_in - 1) / m)))
        assert_exact(net, plan, "clear", evaluated)

    def test_halevi_shoup_pads_where_diagonals_would_wrap(self):
        plan = compile(net := matrix(4090, 100), method="halevi-shoup", n=8192)
        assert counts(plan) == (128, 128 - 1 + math.log2(4096 / 128))
        assert_exact(net, plan, oracle=evaluated)

    @pytest.mark.parametrize(("name", "theirs"), [("lola-mnist", 122), ("me-mnist", 56), ("ce-cifar", 2872)])
    def test_no_more_rotations_than_the_paper_and_far_fewer_when_automatic(self, name, theirs):
        net = architecture(name)
        assert counts(compile(net, method="halevi-shoup"))[1] <= theirs
        assert counts(compile(net))[1] <= 2 / 3 * theirs


class TestOrion:
    @pytest.mark.parametrize(("n_in", "n_out"), [(64, 16), (16, 64), (64, 64)])
    def test_square_and_partitioned(self, n_in, n_out):
        square, partitioned = (compile(matrix(n_in, n_out), method=f"orion-{m}") for m in ("square", "partitioned"))
        assert counts(square)[0] == n_in + n_out - 1
        assert counts(partitioned)[0] == min(n_in, n_out)
        assert (folds_of(square), folds_of(partitioned)) == (0, max(math.log2(n_in / n_out), 0))

    @pytest.mark.parametrize("s", [2, 4, 8])
    def test_hybrid(self, s):
        plan = compile(net := matrix(256, 64), method="orion-hybrid", copies=s, n=8192)
        first, repair = (index for index, step in enumerate(plan.steps) if isinstance(step, Diagonals))
        assert len(plan.steps[first].diagonals) == 64 / s
        assert folds_of(plan, repair) == math.log2(s * 256 / 64)
        assert plan.client_spec.packing.outputs.tolist() == list(range(64))
        assert_exact(net, plan, oracle=evaluated)

    def test_hybrid_searches_the_copies(self):
        costs = [
            compile(matrix(256, 64), method="orion-hybrid", copies=s, n=8192).layers[0].cost for s in (None, 2, 32)
        ]
        assert costs[0] <= min(costs[1:])

    def test_the_diagonals_of_a_toeplitz_matrix_do_not_grow_with_the_image(self):
        assert {counts(compile(conv(4, side, 4, 3, padding=1), method="toeplitz"))[0] for side in (8, 16)} == {4 * 9}

    def test_under_a_stride_they_do_unless_it_is_multiplexed(self):
        plain, multiplexed = (
            [counts(compile(conv(4, side, 16, 2, stride=2), method=method))[0] for side in (8, 16)]
            for method in ("toeplitz", "orion-partitioned")
        )
        assert plain[1] > 2 * plain[0]
        assert multiplexed == [4 * 3 * 3] * 2  # a tap is -1, 0 or 1 away from each of the 2x2 cells

    @pytest.mark.parametrize("backend", ["native", "seal"])
    def test_hoisting_is_exact_and_each_kind_saves_work(self, backend):
        net = sequential((4, 8, 8), (0, 1), Conv(*signs(4, 4, 3, 3)), Square())
        plans = [compile(net, method="orion-partitioned", hoisting=each) for each in ("double", "single", "none")]
        assert plans[0].layers[0].cost < plans[1].layers[0].cost < plans[2].layers[0].cost
        for plan in plans:
            assert_exact(net, plan, backend)


def folds_of(plan, stop=None):
    """The steps that add a ciphertext to itself under a rotation."""
    sums = [step.rows[0] for step in plan.steps[:stop] if isinstance(step, RotateSum)]
    return sum(len(row) == 2 and row[0][0] == row[1][0] for row in sums)


@pytest.mark.parametrize(("m", "d"), [(4, 1), (2, 2), (1, 4)])
def test_hyphens_residual_block_has_the_rotations_of_its_table_2(m, d):
    n, c, pixels, taps = 16384, 16, 32 * 32, 9
    same = (1, 1), (1, 1, 1, 1)
    nodes = (
        Node("down", Conv(*signs(c, 1, 2, 2), (2, 2)), (INPUT,)),
        Node("ca", Conv(*signs(c, c, 3, 3), *same), ("down",)),
        Node("square", Square(), ("ca",)),
        Node("ra", Conv(*signs(c, c, 3, 3), *same), ("square",)),
        Node("add", Add(), ("ra", "down")),
    )
    net = Network(InputSpec((1, 64, 64), (0, 1)), nodes)
    plan = compile(net, method="hyphen", copies=d, n=n)
    rotations = {layer.name: layer.operations.get("rotations", 0) for layer in plan.layers}

    few, many = pixels * c * d // n, c // d  # ciphertexts that are channel-aligned, and replication-aligned
    siso = min(few, many) * (taps - 1)
    assert rotations["ca"] == siso + many * math.log2(c / few) + many * math.log2(m)
    assert rotations["ra"] == siso + few * math.log2(d) + few * math.log2(d)
    assert rotations["add"] == 0
    assert_exact(net, plan, oracle=evaluated)


class TestKimAndGuyot:
    @pytest.mark.parametrize("kernel", [3, 5, 7])
    @pytest.mark.parametrize(("side", "b"), [(32, 4), (16, 16)])
    def test_the_counts_of_table_1_whatever_the_kernel(self, side, b, kernel):
        plan = compile(net := conv(b, side, b, kernel), method="coefficient", n=side * side * b)
        packing = plan.client_spec.packing
        assert counts(plan) == (3 * b - 2 - (b - 1), b - 1)  # each monomial product serves a sum and a difference
        assert len(plan.client_spec.key_levels) == math.log2(b)
        assert (packing.request_ciphertexts, packing.response_ciphertexts) == (1, 1)
        assert_exact(net, plan, oracle=evaluated)

    @pytest.mark.parametrize("backend", ["native", "seal", "clear"])
    @pytest.mark.parametrize("padding", [0, 1], ids=["one convolution", "a matrix"])
    def test_a_feature_extractor_is_exact(self, padding, backend):
        first = Conv(ternary(0, 3, 2, 3, 3), [1, 0, -1], (1, 1), (1, 1, 1, 1))
        last = Conv(ternary(1, 2, 3, 2, 2), [2, 3], (2, 2), (padding,) * 4)
        net = sequential((2, 6, 6), (-2, 1), first, SumPool((2, 2), (2, 2)), last)
        assert_exact(net, compile(net, method="coefficient"), backend)

    def test_coefficients_that_hold_no_logit_are_fresh_noise(self):
        plan = compile(net := conv(2, 6, 2, 3), method="coefficient")
        first, second = (next(iter(respond(plan, sample_inputs(net, 1), "clear")[1])).residues for _ in range(2))
        assert (first == second).mean() < 0.01

    def test_a_square_and_an_oversized_image_are_refused(self):
        with pytest.raises(ParameterError, match=r"^square\d*: .* linear throughout"):
            compile(SMALL_CNN, method="coefficient")
        with pytest.raises(CapacityError, match="pick another method"):
            compile(conv(1, 200, 1, 3), method="coefficient")
