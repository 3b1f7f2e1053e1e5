"""Choose the input quantiser for a data set. Training and the exported network both use the one chosen here."""

from fiw.processing import InputSpec
from qat.data.dataset import Dataset


def fit_input_spec(data: Dataset, bits: int, *, centred: bool) -> InputSpec:
    """Spread the raw range over 2^bits integers: from 0 upwards, or around 0 if `centred`, which is a bit narrower."""
    low = -(2 ** (bits - 1)) if centred else 0
    scale = 255 / (2**bits - 1)
    return InputSpec(data.train.x.shape[1:], (low, low + 2**bits - 1), (scale,), (-low * scale,), raw_type="uint8")
