"""A run's state on disk: tensors and JSON in one safetensors file, so that reading it runs no code."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from fewbits_base.errors import FileError
from fewbits_base.files import write_atomically
from qat.training.folder import CHECKPOINT_FILE

FILE_NAME = CHECKPOINT_FILE
_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    """Named groups of tensors, and facts that JSON can hold."""

    groups: dict[str, dict[str, Tensor]]
    facts: dict[str, Any]

    def save(self, folder: Path) -> None:
        tensors = {
            f"{group}/{name}": tensor.detach().cpu().contiguous()
            for group, members in self.groups.items()
            for name, tensor in members.items()
        }
        metadata = {"fewbits": json.dumps({"version": _VERSION, "facts": self.facts})}
        write_atomically(folder / FILE_NAME, save(tensors, metadata))

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint":
        path = folder / FILE_NAME
        if not path.is_file():
            raise FileError(f"{folder} holds no {FILE_NAME}; give the output folder of a training run")
        groups: dict[str, dict[str, Tensor]] = {}
        try:
            with safe_open(path, framework="pt") as file:
                header = json.loads(file.metadata()["fewbits"])
                if header["version"] > _VERSION:
                    raise FileError(f"{path} comes from a newer release; upgrade fewbits")
                for key in file.keys():  # noqa: SIM118 (the file is no mapping)
                    group, name = key.split("/", 1)
                    groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
            return cls(groups, header["facts"])
        except (SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
            raise FileError(f"{path} is damaged ({error}); delete it to train afresh") from error
