"""The network that a name stands for, on the command line or in a config."""

import os
from pathlib import Path

from fewbits.shipped import pretrained, pretrained_names
from fewbits_base.errors import FileError
from fiw.network import Network, load
from qat.training.folder import NETWORK_FILE


def load_model(name: str) -> Network:
    """A file if there is one of that name, and otherwise a pretrained model or a training run's folder."""
    path = Path(os.path.expanduser(name))
    if name in pretrained_names() and not os.path.isfile(path):
        return pretrained(name)
    if not path.suffix and len(path.parts) == 1 and not os.path.exists(path):
        raise FileError(
            f"there is no file or pretrained model {name!r}; the models are {', '.join(pretrained_names())}"
        )
    if not os.path.isdir(path):
        return load(name)
    if not os.path.exists(path / NETWORK_FILE):
        raise FileError(f"{name} holds no {NETWORK_FILE}; give the folder of a finished run of QAT or PTQ")
    return load(path / NETWORK_FILE)
