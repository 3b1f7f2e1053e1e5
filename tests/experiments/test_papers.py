"""The experiments on the papers, at toy size."""

import math
from dataclasses import replace

import numpy as np
import pytest
from networks import sample_inputs, sequential, ternary
from oracle import naive_logits
from papers import baseline, hyphen, layers, legiest, orion, quantisation, xuanyuan
from papers.baseline import CIFAR_RING, MNIST_RING, Ring
from papers.observe import observe
from papers.quantisation import Study
from papers.timing import server_seconds
from papers.workshop import Workshop

import fewbits as fb
from bfv_runtime.schemes.bfv import BfvParams
from bfv_runtime.schemes.security import MAX_Q_BITS
from fewbits.shipped import sample_mnist
from fiw.layers import Conv, Dense, Reshape, Square, SumPool
from qat.data.dataset import Split

TOY_RING = Ring(8192, (65537,))
TOY_STUDY = Study("lola-small", "mnist", 2, 2, {32: (0.1, 0.001), 2: (1, 0.02)})


def cnn(gain):
    first, last = Conv(gain * ternary(0, 3, 2, 2, 2), [1, 0, -1]), Dense(gain * ternary(1, 4, 12), [0, 1, 2, 3])
    return sequential((2, 5, 5), (0, 3), first, Square(), SumPool((2, 2), (2, 2)), Reshape((12,)), last)


class TestObserve:
    @pytest.mark.parametrize("gain", [1, 2**31 - 1])
    def test_accuracy_and_width_are_those_of_exact_integers(self, gain):
        x, labels = sample_inputs(net := cnn(gain), 40), np.arange(40) % 4
        logits = naive_logits(net, x)
        sizes = [max(map(abs, row)) for row in logits]
        found = observe(net, Split(x, labels))
        assert found["accuracy"] == np.mean([row.index(max(row)) for row in logits] == labels)
        assert (found["fiw_bits"], sizes[found["widest"]]) == (max(sizes).bit_length(), max(sizes))

    def test_a_difference_that_floats_lose_still_counts(self):
        net = sequential((1,), (0, 1), Dense([[2**40]]), Square(), Dense([[1], [1]], [-2, -1]))
        found = observe(net, Split(np.array([[1]]), np.array([1])))
        assert (found["accuracy"], found["fiw_bits"]) == (1, 80)  # 2^80 - 1, which a float rounds up to 81 bits


class TestLegiestsSettings:
    @pytest.mark.parametrize(("ring", "data_bits"), [(MNIST_RING, 389), (CIFAR_RING, 825)])
    def test_q_is_table_3s_within_our_limit(self, ring, data_bits):
        assert math.prod(ring.q[:-1]).bit_length() == data_bits
        assert BfvParams(ring.n, ring.q, ring.moduli(2**614)).q_bits == MAX_Q_BITS[ring.n]

    def test_the_cifar_widths_of_table_2_take_its_instances(self):
        assert [len(CIFAR_RING.moduli(2**bits - 1)) for bits in (124, 153, 205)] == [6, 8, 10]

    def test_the_moduli_leave_room_for_a_sign(self):
        narrow, wide = MNIST_RING.narrow, MNIST_RING.listed[0]
        assert (MNIST_RING.moduli(narrow // 2), MNIST_RING.moduli(narrow // 2 + 1)) == ((narrow,), (wide,))
        assert [len(MNIST_RING.moduli(wide // 2 + more)) for more in (0, 1)] == [1, 2]

    def test_their_plan_keeps_all_primes_is_exact_and_has_the_operations_of_its_signs(self):
        x = sample_inputs(net := cnn(30), 1)
        moduli = TOY_RING.moduli(max(map(abs, naive_logits(net, x)[0])))
        plan = baseline.their_plan(net, TOY_RING, moduli)
        assert (len(moduli), {step.level for step in plan.steps}) == (2, {len(TOY_RING.q) - 1})
        client = fb.Client(plan.client_spec)
        response = fb.Server(plan, client.evaluation_keys(), "seal").run(client.encrypt(x))
        assert client.decrypt(response).tolist() == naive_logits(net, x)
        assert baseline.operations(net, TOY_RING) == fb.operation_counts(plan)


def test_a_wrong_logit_stops_the_timing():
    with pytest.raises(SystemExit, match="differs"):
        server_seconds(layers.dense(8, 2), fb.compile(layers.alone((8,), Dense(np.full((2, 8), 3)))))


def test_a_study_trains_rounds_times_and_resumes(tmp_path, monkeypatch):
    data = sample_mnist()
    data = replace(data, train=data.train.take(slice(2000)), test=data.test.take(slice(200)))
    shop = Workshop(tmp_path, datasets={"mnist": data})
    result = legiest.measure_study(shop, TOY_STUDY, TOY_RING, checked_maps=(2,))

    methods, timed = result["methods"], result["timed"]
    assert methods["max"]["32"]["accuracy"] == methods["range"]["32"]["accuracy"] > 0.7
    assert methods["qat"]["2"]["accuracy"] > methods["range"]["2"]["accuracy"] + 0.2
    assert sum(result["weights"]["counts"]) == 5 * 25 + 845 * 10
    assert len(timed["32"]["moduli"]) > len(timed["2"]["moduli"])
    assert timed["2"]["operations"]["rotations"] < result["operations_with_zeros"]["rotations"]
    assert timed["32"]["operations"]["plaintext products"] == result["operations_with_zeros"]["plaintext products"]
    assert 0 < result["checks"]["2"]["operations"]["rotations"] < timed["2"]["operations"]["rotations"]

    monkeypatch.setattr("qat.training.from_config.train_from_config", lambda _: pytest.fail("trained again"))
    assert quantisation.compare(Workshop(tmp_path, datasets={"mnist": data}), TOY_STUDY)["methods"] == methods
    with pytest.raises(pytest.fail.Exception, match="trained again"):
        quantisation.compare(replace(shop, epochs_factor=2), TOY_STUDY)


def test_xuanyuans_formulas_give_its_counts():
    assert xuanyuan.formulas(4096, 64, 16384) == {"lola-dense": 768, "lola-stacked": 255, "halevi-shoup": 70}
    assert xuanyuan.formulas(4096, 256, 16384)["lola-stacked"] == 1023
    assert xuanyuan.formulas(4090, 100, 4096)["halevi-shoup"] == 127 + 5
    point = xuanyuan.product_rotations(100, 10, 8192)
    assert point["compiled"]["halevi-shoup"] == point["formula"]["halevi-shoup"] == 9 + 4


@pytest.mark.parametrize("net", [layers.dense(6, 3), layers.conv((2, 4, 4), 3, (3, 3), stride=(2, 2))])
def test_a_batched_layer_is_the_layer_on_each_input(net):
    x, batched = sample_inputs(net, 4), layers.batched(net, 4)
    assert naive_logits(batched, x.reshape(1, *batched.input.shape)) == [np.ravel(naive_logits(net, x)).tolist()]


def test_orions_copies_share_out_the_diagonals():
    runs = orion.by_copies(layers.dense(64, 16), [2], 8192)
    assert [run["products"] for run in runs.values()] == [16, 16 // 2 + 2]


def test_hyphens_block_follows_its_formulas():
    run = hyphen.compare(hyphen.Block(8, 16, 2), (4,), 8192)["hybrid"]["4"]
    assert run["formula"] == {"first": [8, 6, 0], "second": [8, 2, 2]}
    assert run["compiled"] == {"first": 14, "second": 12}
