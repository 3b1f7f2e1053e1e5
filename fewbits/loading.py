"""The network that a name stands for, on the command line or in a config."""

from pathlib import Path

from fewbits.shipped import MODELS, pretrained_names
from fewbits_base.errors import FileError
from fewbits_base.files import as_path
from fiw.network import Network, load
from qat.training.folder import NETWORK_FILE


def load_model(name: str) -> Network:
    """The network in `model_file(name)`."""
    return load(model_file(name))


def model_file(name: str) -> Path:
    """The file of that name if there is one, and otherwise that of a pretrained model or in a training run's folder."""
    path, shipped = as_path(name), pretrained_names()
    if name in shipped and not path.is_file():
        return MODELS / f"{name}.fbn"
    if not path.suffix and len(path.parts) == 1 and not path.exists():
        raise FileError(f"there is no file or pretrained model {name!r}; the models are {', '.join(shipped)}")
    if path.is_dir() and not as_path(path := path / NETWORK_FILE).exists():
        raise FileError(f"{name} holds no {NETWORK_FILE}; give the folder of a finished run of QAT or PTQ")
    return path
