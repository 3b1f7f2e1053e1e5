"""fb.train on users' own modules."""

import copy

import numpy as np
import pytest
import torch
from sklearn import metrics
from torch import nn

import fewbits as fb
from fiw.graph import chain
from fiw.layers import Dense
from fiw.processing import InputSpec, OutputSpec
from qat.data.dataset import Split
from qat.metrics import measure, measure_logits

RNG = np.random.default_rng(0)
FEATURES = RNG.normal([0, 1000], [1, 200], (600, 2))
STANDARD = {"mean": [0, 1000], "std": [1, 200]}


def mlp(outputs):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 8), fb.Square(), nn.Linear(8, outputs))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
        self.norm, self.head = nn.BatchNorm2d(4), nn.Linear(100, 10)

    def forward(self, x):
        x = self.norm(self.first(x)) ** 2
        return self.head(nn.functional.avg_pool2d(x + self.second(x), 2).flatten(1))


def test_a_residual_module_trains_to_a_budget_and_is_left_alone(digits):
    torch.manual_seed(0)
    module = Residual()
    before = copy.deepcopy(module.state_dict())
    net = fb.train(module, digits, weight_bits=3, input_bits=2, max_fiw=30, epochs=5, batch_size=32, mean=33, std=78)
    assert net.proven_range.bits <= 30
    assert fb.measure(net, fb.load_data(digits).test)["accuracy"] > 0.6
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training


def test_training_starts_from_the_modules_function():
    module = mlp(1)
    with torch.no_grad():
        targets = module(torch.tensor((FEATURES - [0, 1000]) / [1, 200]).float()).numpy()[:, 0]
    data = fb.load_data((FEATURES, targets), task="regression")
    net = fb.train(module, data, weight_bits=8, input_bits=8, epochs=0, **STANDARD)
    assert fb.measure(net, data.train)["rmse"] < 0.1 * targets.std()


def test_a_regression_learns_in_its_own_units():
    data = fb.load_data((FEATURES, 5000 + 300 * FEATURES[:, 0] ** 2), task="regression")
    net = fb.train(mlp(1), data, weight_bits=4, input_bits=6, epochs=25, **STANDARD)
    assert fb.measure(net, data.test)["rmse"] < 0.3 * data.test.y.std()


@pytest.mark.parametrize(("outputs", "task"), [(1, "binary"), (2, "classes")])
def test_two_classes_suit_one_logit_or_two(outputs, task):
    data = (FEATURES, np.where(np.abs(FEATURES[:, 0]) > 0.7, "far", "near"))
    net = fb.train(mlp(outputs), data, **STANDARD)
    assert (net.output.task, net.output.class_names) == (task, ("far", "near"))
    assert fb.measure(net, fb.load_data(data).test)["accuracy"] > 0.85


def test_class_weights_favour_the_rare_class():
    data = fb.load_data((FEATURES, (FEATURES[:, 0] + RNG.normal(size=600) > 1.8).astype(int)))
    found = [
        fb.measure(fb.train(mlp(1), data, epochs=10, class_weights=weights, **STANDARD), data.train)["confusion"][1][1]
        for weights in (None, "balanced")
    ]
    assert found[1] > 1.3 * found[0]


@pytest.mark.parametrize(
    ("module", "settings", "error", "message"),
    [
        (nn.Sequential(nn.Linear(2, 1), nn.ReLU()), {}, fb.NetworkError, "ReLU"),
        (mlp(3), {}, fb.ConfigError, "3 output"),
        (mlp(1), {"weightbits": 2}, fb.ConfigError, "weightbits is no setting"),
        (mlp(1), {"label": "outcome"}, fb.ConfigError, "pass it to fb.load_data"),
        (mlp(1), {"flip": "no"}, fb.ConfigError, "True or False"),
        (mlp(1), {"shift": 1}, fb.ConfigError, "need images"),
        (mlp(1), {"teacher": mlp(5)}, fb.ConfigError, "the teacher fails"),
    ],
)
def test_misuse_is_explained(module, settings, error, message):
    with pytest.raises(error, match=message):
        fb.train(module, (FEATURES, FEATURES[:, 0] > 0), **settings)


@pytest.mark.parametrize(("outputs", "squash"), [(1, nn.Sigmoid()), (2, nn.Softmax(1))])
def test_a_teacher_may_give_probabilities(outputs, squash):
    teacher = nn.Linear(2, outputs, bias=False)
    teacher.weight.data = torch.tensor([[0.0, 0], [3, 0]])[-outputs:]
    data = fb.load_data((FEATURES, FEATURES[:, 0] > 0))
    options = {"weight_bits": 8, "input_bits": 6, "epochs": 40, "lr": 0.1, "distill": 1.0, **STANDARD}
    net = fb.train(mlp(outputs), data, teacher=nn.Sequential(teacher, squash), **options)
    scores = net.dequantize(net(net.quantize([[-1, 1000], [1, 1000]])))
    assert scores @ [-1, 1][-outputs:] == pytest.approx([-3, 3], abs=1)


def test_settings_may_be_numpy_numbers():
    bits = np.arange(3, 5)
    net = fb.train(mlp(1), (FEATURES, FEATURES[:, 0] > 0), weight_bits=bits[0], layer_bits={"2": bits[1]}, epochs=1)
    assert net.output.task == "binary"


def test_measure_matches_a_data_set_by_name_and_refuses_other_labels():
    layer, x = nn.Linear(3, 3, bias=False), np.tile(np.eye(3), (10, 1))
    layer.weight.data = torch.eye(3)
    net = fb.from_torch(layer, (3,), (0, 1), class_names=["c", "b", "a"], feature_names=["u", "v", "w"])
    arrays = {"x": x[:, [1, 2, 0]], "y": ["c", "b", "a"] * 10, "feature_names": ["v", "w", "u"]}
    assert fb.measure(net, fb.load_data(arrays))["accuracy"] == 1
    for data, message in [
        (fb.load_data(arrays | {"y": ["c", "d"] * 15}), "lacks the class.* 'd'"),
        (fb.load_data((x, np.arange(30) % 5)).test, "3 classes"),
        (fb.load_data((x, np.arange(30) / 30)).test, "3 classes"),
        (fb.load_data(arrays).test.take(slice(0)), "empty"),
        ((x, x[:, 0]), "not a tuple"),
    ]:
        with pytest.raises(fb.InputError, match=message):
            fb.measure(net, data)


def test_metrics_equal_scikit_learns():
    rng = np.random.default_rng(1)
    scores, labels = rng.integers(-3, 4, (200, 1)).astype(float), rng.integers(0, 2, 200)
    figures = measure("binary", scores, labels)
    assert figures["auc"] == pytest.approx(metrics.roc_auc_score(labels, scores))
    assert figures["confusion"] == metrics.confusion_matrix(labels, scores > 0).tolist()
    assert measure("regression", scores, labels)["rmse"] == pytest.approx(
        metrics.root_mean_squared_error(labels, scores)
    )
    scores, labels = rng.normal(size=(200, 4)), rng.integers(0, 4, 200)
    assert measure("classes", scores, labels)["accuracy"] == metrics.accuracy_score(labels, scores.argmax(1))


def test_classes_and_ranks_come_from_the_exact_logits():
    logits, labels = np.array([[2**60, 2**60 + 1], [2**60 + 1, 2**60]]), np.array([1, 0])
    assert measure_logits(OutputSpec(), logits, labels)["accuracy"] == 1
    figures = measure_logits(OutputSpec(offset=-(2.0**70), task="binary"), np.array([[2**70 + 1], [2**70]]), labels)
    assert (figures["accuracy"], figures["auc"]) == (1, 1)
    net = fb.Network(InputSpec((1,), (0, 1)), chain([Dense([[0], [1]], [2**60, 2**60])]))
    assert fb.measure(net, Split(np.array([[1], [0]]), labels))["accuracy"] == 1
