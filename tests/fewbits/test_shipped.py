import numpy as np
import pytest

import fewbits as fb
from fewbits.shipped import CONFIGS
from fiw.layers import Conv, Dense, Staircase
from fiw.tables import obstacles, tables
from qat.training.architecture import build_nodes
from qat.training.hydra_app import compose_config

WIDEST = {
    "hcnn-cifar-2bit": 124,
    "hcnn-cifar-padded-2bit": 130,
    "hcnn-mnist-2bit": 40,
    "hcnn-mnist-2bit-narrow": 34,
    "hcnn-mnist-4bit": 53,
    "lola-mnist-2bit": 40,
}
TABLE_CALLS = {"resnet20-cifar-4bit": 19, "fast-cifar-4bit": 8}


def test_every_model_has_a_recipe():
    recipes = [path.stem for path in (CONFIGS / "recipe").iterdir() if not path.stem.endswith(("-float", "-rough"))]
    assert fb.pretrained_names() == sorted(WIDEST | TABLE_CALLS)
    assert sorted(recipes) == sorted([*fb.pretrained_names(), *fb.pretrained_names(exact=False)])


def test_the_approximate_model_is_a_resnet20_with_quadratics():
    (name,) = fb.pretrained_names(exact=False)
    net = fb.pretrained(name)
    kinds = [type(node.op).__name__ for node in net.graph.nodes]
    assert (net.exact, kinds.count("Quadratic"), kinds.count("Weighted"), kinds.count("Formula")) == (False, 19, 20, 0)


@pytest.mark.parametrize("name", WIDEST)
def test_a_model_is_what_its_recipe_describes_and_no_wider_than_promised(name):
    net, config = fb.pretrained(name), compose_config([CONFIGS], [f"recipe={name}"])
    parts = build_nodes(config["model"]["layers"], net.input.shape, net.outputs, seed=0)
    weights = [node.layer.weight for node in net.nodes if isinstance(node.layer, Conv | Dense)]
    assert [w.shape for w in weights] == [p.source.weight.shape for p in parts if hasattr(p.source, "weight")]
    assert max(np.abs(w).max() for w in weights) == 2 ** (config["quant"]["weight_bits"] - 1) - 1
    assert net.input.range[1] - net.input.range[0] + 1 == 2 ** config["quant"]["input_bits"]
    assert net.proven_range.bits <= WIDEST[name]


@pytest.mark.parametrize("name", [name for name in WIDEST if "mnist" in name])
def test_an_mnist_model_reads_the_sample(name):
    net, test = fb.pretrained(name), fb.sample_mnist().test
    assert (net(net.quantize(test.x)).argmax(1) == test.y).mean() > 0.975


@pytest.mark.parametrize("name", TABLE_CALLS)
def test_a_model_with_staircases_has_4_bits_within_and_fits_its_table_calls(name):
    net = fb.pretrained(name)
    first, *within, last = (node.layer.weight for node in net.nodes if isinstance(node.layer, Conv | Dense))
    assert max(np.abs(weight).max() for weight in (first, last)) <= 31
    assert {np.abs(weight).max() for weight in within if weight.shape[2:] == (3, 3)} <= set(range(1, 9))
    assert {node.layer.thresholds.shape[1] for node in net.nodes if isinstance(node.layer, Staircase)} == {15}
    assert (obstacles(net), sum(table.calls for table in tables(net))) == ({}, TABLE_CALLS[name])
