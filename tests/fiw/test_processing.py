import math
from fractions import Fraction

import numpy as np
import pytest

from fewbits_base.errors import FewbitsError, InputError
from fiw.format_v1 import V1
from fiw.graph import chain
from fiw.layers import Dense
from fiw.network import Network, load
from fiw.processing import ClippedInputWarning, InputSpec, OutputSpec

PIXELS = InputSpec((1, 2, 2), (0, 3), scale=(85,), raw_type="uint8")


def test_pixels_round_to_the_nearest_integer():
    pixels = np.arange(256, dtype=np.uint8).reshape(-1, 1, 2, 2)
    assert PIXELS.quantize(pixels).ravel().tolist() == [round(Fraction(p, 85)) for p in range(256)]


def test_each_feature_has_its_own_scale_and_offset():
    spec = InputSpec((2,), (-4, 3), scale=(0.5, 100), offset=(1, 1000))
    assert spec.quantize([[2.1, 600], [-1, 1250]]).tolist() == [[2, -4], [-4, 2]]


def test_values_out_of_range_are_clipped_and_counted_or_refused():
    with pytest.warns(ClippedInputWarning) as caught:
        assert InputSpec((3,), (0, 3), out_of_range="clip").quantize([[-7, 2, 1e30]]).tolist() == [[0, 2, 3]]
    assert caught[0].message.count == 2
    with pytest.raises(InputError, match=r"9 at index \[0, 1\].*\(0 to 3\)"):
        InputSpec((2,), (0, 3)).quantize([[1, 9]])


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (np.full((1, 1, 2, 2), 0.5), "not normalised"),
        (np.full((1, 1, 2, 2), 256), "outside the range"),
        (np.full((1, 1, 2, 2), np.nan), "NaN"),
        (np.zeros((2, 2)), r"takes \(batch, 1, 2, 2\)"),
        (np.zeros((1, 2, 3, 1)), r"takes \(batch, 1, 2, 2\)"),
        ("image.png", "dtype"),
        ([[1], [1, 2]], "not an array of numbers"),
    ],
)
def test_bad_raw_input_is_refused(raw, message):
    with pytest.raises(InputError, match=message):
        PIXELS.quantize(raw)


@pytest.mark.parametrize("value", [4, -1, 0.5, math.nan, math.inf, 2**64 + 1, np.uint64(2**64 - 1)])
def test_integers_that_the_proof_does_not_cover_are_refused(value):
    with pytest.raises(InputError, match=r"at index \[0, 0\]"):
        InputSpec((1,), (0, 3), out_of_range="clip").check([[value]])


def test_logits_too_wide_for_a_float_still_give_scores():
    scores = OutputSpec(scale=2.0**-1050, offset=1).dequantize(np.array([[3 << 1050, -(1 << 3000)]], dtype=object))
    assert scores.tolist() == [[4.0, -math.inf]]


@pytest.mark.parametrize(
    "options",
    [
        {"range": (3, 3)},
        {"range": (0, 0.5)},
        {"shape": (0,)},
        {"scale": (0,)},
        {"scale": (1, 2, 3)},
        {"offset": (math.nan,)},
        {"feature_names": ("a",)},
        {"out_of_range": "wrap"},
    ],
)
def test_a_malformed_spec_is_refused(options):
    with pytest.raises(FewbitsError):
        InputSpec(**{"shape": (2,), "range": (0, 3), **options})


@pytest.mark.parametrize("large", [0, 2**60, 2**200, -(2**2000)], ids=["0", "2^60", "2^200", "-2^2000"])
def test_the_class_is_picked_from_the_exact_logits(large):
    logits = np.array([[large, large + 1, large], [large + 1, large, large + 1]], dtype=object)
    assert OutputSpec(scale=1e-30, offset=1e30).classify(logits).tolist() == [1, 0]


@pytest.mark.parametrize("zero", [0, -3, 2**60, -(2**200)])
def test_a_binary_class_is_the_sign_of_the_exact_score(zero):
    output = OutputSpec(scale=0.25, offset=-zero / 4, task="binary")
    assert output.classify(np.array([[zero - 1], [zero], [zero + 1]], dtype=object)).tolist() == [0, 0, 1]


def test_scores_and_regressions_have_no_class():
    for output, logits in (OutputSpec(), [[0.5, 1.5]]), (OutputSpec(), [1, 2]), (OutputSpec(task="regression"), [[1]]):
        with pytest.raises(InputError):
            output.classify(logits)


def test_edges_replace_the_formula_channel_by_channel():
    spec = InputSpec((2, 3), (-1, 1), edges=[[0, 1, 2, 3], [-5, 0, 0, 5]])
    assert spec.quantize([[[0, 1, 2.99], [-5, -1e-9, 0]]]).tolist() == [[[-1, 0, 1], [-1, -1, 1]]]
    with pytest.raises(InputError, match=r"holds 5.*-5 to 5"):
        spec.quantize([[[0, 0, 0], [0, 0, 5]]])


def test_a_clipped_value_takes_the_last_integer_that_its_own_channel_reaches():
    spec = InputSpec((2,), (0, 2), out_of_range="clip", edges=[[0, 1, 2, 3], [0, 1, 2, 2]])
    with pytest.warns(ClippedInputWarning, match="3 raw"):
        assert spec.quantize([[9, 9], [-9, 0]]).tolist() == [[2, 1], [0, 0]]


@pytest.mark.parametrize("edges", [[[0, 1]], [0, 1, 2], [[0, 2, 1]], [[1, 1, 1]], [[0, 1, np.nan]], [[0, 1, 2]] * 3])
def test_bad_edges(edges):
    with pytest.raises(FewbitsError, match="edges"):
        InputSpec((2,), (0, 1), edges=edges)


def test_only_version_2_of_the_file_holds_edges(tmp_path):
    net = Network(InputSpec((1,), (0, 1), edges=[[0, 0.1, 1]]), chain([Dense([[1]])]))
    net.save(tmp_path / "net.fbn")
    assert load(tmp_path / "net.fbn").input == net.input
    with pytest.raises(FewbitsError, match=r"no place for InputSpec\.edges"):
        V1.encode(net.input, net.nodes, net.output, {})


def test_images_are_quantised_in_any_layout():
    images = np.random.default_rng(0).integers(0, 256, (4, 3, 6, 5))
    first = InputSpec((3, 6, 5), (0, 255), scale=(1, 2, 4))
    last = InputSpec((6, 5, 3), (0, 255), scale=(1, 2, 4), channels_last=True)
    expected = np.rint(images / np.array([1, 2, 4])[:, None, None])
    for given in images, images.transpose(0, 2, 3, 1):
        assert (first.quantize(given) == expected).all()
        assert (last.quantize(given) == expected.transpose(0, 2, 3, 1)).all()
    for shape in (1, 6, 5), (6, 5), (6, 5, 1):
        for given in images[:, 0], images[:, :1], images[:, 0, :, :, None], images[:, 0].reshape(4, 30):
            assert (InputSpec(shape, (0, 255)).quantize(given).reshape(4, 6, 5) == images[:, 0]).all()
    assert [each.layout for each in (first, last, InputSpec((6, 5), (0, 1)))] == [
        "channels first",
        "channels last",
        "no channel axis",
    ]


def test_a_missing_value_is_filled_where_the_spec_has_a_fill():
    with pytest.warns(UserWarning, match="filled in"):
        assert InputSpec((2,), (0, 9), fill=(3, 4)).quantize([[1, np.nan]]).tolist() == [[1, 4]]


def test_several_labels_and_targets():
    assert OutputSpec(0.5, -1, "multilabel").classify([[2, 3, -9]]).tolist() == [[0, 1, 0]]
    targets = OutputSpec(0.5, 0, "regression", units=[(2, 1), (1000, -5)])
    assert targets.dequantize([[3, 4]]).tolist() == [[4, 1995]]
