import numpy as np
import pytest

from fewbits.shipped import CONFIGS, sample_mnist
from qat.training.from_config import train_from_config
from qat.training.hydra_app import compose_config

TINY = [
    {"type": "conv", "maps": 4, "kernel": 4, "stride": 2},
    {"type": "square"},
    {"type": "flatten"},
    {"type": "dense", "features": 16},
    {"type": "square"},
    {"type": "dense"},
]


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """A .npz of 1,500 digits at 10x10 pixels."""
    train = sample_mnist().train
    small = train.x[:1500, :, 4:24, 4:24].reshape(-1, 1, 10, 2, 10, 2).mean(axis=(3, 5)).astype(np.uint8)
    path = tmp_path_factory.mktemp("digits") / "digits.npz"
    np.savez(path, x=small, y=train.y[:1500])
    return path


@pytest.fixture
def fit(digits, tmp_path):
    """Train a small model on the digits, by way of Hydra. Returns the result and its folder."""

    def run(*overrides, layers=TINY):
        base = ["data=files", f"data.source={digits}", f"output_root={tmp_path}", "train.epochs=4", "train.shift=0"]
        config = compose_config([CONFIGS], [*base, "train.batch_size=32", "train.device=cpu", *overrides])
        return train_from_config(config | {"model": {"name": "tiny", "layers": layers}})

    return run
