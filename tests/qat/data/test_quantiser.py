import numpy as np
import pytest

from fewbits_base.errors import InputError
from fiw.graph import chain
from fiw.layers import Square
from fiw.network import Network, load
from fiw.processing import ClippedInputWarning, InputSpec
from qat.data.dataset import Dataset, Split
from qat.data.quantiser import fit_input_spec


def data_of(x, names=None):
    other = Split(x[:1] + 100, np.zeros(1))
    return Dataset("test", Split(x, np.zeros(len(x))), other, other, "regression", None, names)


def test_bytes_span_their_whole_range():
    data = data_of(np.full((2, 1, 2, 2), 9, np.uint8))
    assert fit_input_spec(data, 2, centred=False) == InputSpec((1, 2, 2), (0, 3), (85,), (0,), "uint8")
    assert fit_input_spec(data, 2, centred=True) == InputSpec((1, 2, 2), (-2, 1), (85,), (170,), "uint8")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("bits", range(1, 9))
def test_constant_rare_and_small_columns_are_exact(bits, centred):
    x = np.column_stack([np.full(5000, -2.7), np.arange(5000) == 7, 1990 + np.arange(5000) % min(2**bits, 5)])
    spec = fit_input_spec(data_of(x), bits, centred=centred)
    integers = spec.quantize(x)
    np.testing.assert_allclose(integers * spec.scale + spec.offset, x, rtol=0, atol=1e-9)
    assert set(integers[:, 0]) == {0}
    assert (integers[0, 1], integers[7, 1]) == spec.range


def test_each_column_has_its_own_range():
    ramp = np.arange(101) + 0.5
    spec = fit_input_spec(data_of(np.column_stack([ramp, ramp * 1024]), ("a", "b")), 2, centred=False)
    scale = 86 / 3  # 7% is clipped at each end
    fitted = ((scale, scale * 1024), (7.5, 7680), "float", "clip", ("a", "b"), (50.5, 51712))
    assert spec == InputSpec((2,), (0, 3), *fitted)


def test_outliers_do_not_stretch_the_range():
    x = np.concatenate([np.arange(96) % 16, [9999] * 3, [-1e12]])[:, None]
    spec = fit_input_spec(data_of(x), 4, centred=False)
    assert (spec.scale, spec.offset) == ((1,), (0,))
    with pytest.warns(ClippedInputWarning, match="^4 raw"):
        assert spec.quantize(x)[-5:, 0].tolist() == [15, 15, 15, 15, 0]


def test_a_sparse_column_keeps_its_values():
    spec = fit_input_spec(data_of(np.concatenate([np.zeros(997), [10.5, 21, 31.5]])[:, None]), 2, centred=False)
    assert (spec.scale, spec.offset) == ((10.5,), (0,))


def test_float_images_have_a_range_per_channel():
    channel = np.resize([0, 0.25, 1.5], (6, 1, 4, 4))
    spec = fit_input_spec(data_of(np.hstack([channel, 2 * channel - 1]).astype(np.float32)), 2, centred=True)
    assert spec == InputSpec((2, 4, 4), (-2, 1), (0.5, 1), (1, 1), out_of_range="clip")


@pytest.mark.parametrize("bits", [0, 9, 2.5])
def test_bits_are_checked(bits):
    with pytest.raises(InputError, match="a whole number from 1 to 8"):
        fit_input_spec(data_of(np.zeros((2, 1))), bits, centred=False)


def test_the_fill_is_saved_with_the_network(tmp_path):
    spec = fit_input_spec(data_of(np.array([[1.0], [2], [9]]), ("a",)), 4, centred=True)
    Network(spec, chain([Square()])).save(tmp_path / "net")
    assert load(tmp_path / "net").input == spec
    assert spec.fill == (2,)
