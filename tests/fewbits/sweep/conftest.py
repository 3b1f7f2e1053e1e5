import numpy as np
import pytest

from fiw.graph import chain
from fiw.layers import Dense, Reshape, Square
from fiw.network import Network
from fiw.processing import InputSpec

TRAINED = """# @package _global_
defaults:
  - override /data: files
model:
  name: tiny
  layers: [{type: flatten}, {type: dense, features: 6}, {type: square}, {type: dense}]
data: {source: points.npz}
train: {epochs: 3, batch_size: 16, shift: 0, device: cpu}
stage: train
"""
GIVEN = """# @package _global_
defaults:
  - override /data: files
data: {source: points.npz}
network: given.fbn
encrypted: {count: 2}
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's working folder: data, a network, and the experiments `trained` and `given`. Gives the network."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    x = np.random.default_rng(0).integers(0, 4, (300, 4))
    np.savez("points.npz", x=x.astype(float), y=x[:, :3].argmax(axis=1))
    (folder := tmp_path / "mine" / "experiment").mkdir(parents=True)
    (folder / "trained.yaml").write_text(TRAINED)
    (folder / "given.yaml").write_text(GIVEN)
    layers = [Reshape((4,)), Dense([[2, 0, 0, 1], [0, 2, 0, 0], [0, 0, 2, -1]], [0, 1, 0]), Square()]
    net = Network(InputSpec(shape=(4,), range=(0, 3)), chain(layers))
    net.save("given.fbn")
    return net


@pytest.fixture
def sweep(fewbits, project):
    """Runs `fewbits sweep` on one of the project's experiments, into the folder `out`."""
    return lambda name, *words: fewbits(
        "sweep", f"experiment={name}", "--config-dir", "mine", "output_root=out", *words
    )
