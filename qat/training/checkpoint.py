"""A run's state on disk: tensors and JSON in one safetensors file, so that reading it runs no code.

Version 2 holds the SHA-256 of the whole file, taken with zeros in place of that checksum. Version 1 has none.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
from torch import Tensor

from fewbits_base.errors import FileError
from fewbits_base.files import reading, write_atomically
from fewbits_base.records import Count, Finite, Record, check_version, refusing, require
from fiw.format_v1 import InputRecord
from fiw.processing import InputSpec
from qat.training.folder import CHECKPOINT_FILE

VERSION = 2
REMEDY = "it is damaged, so restore it from a copy, or delete it to train afresh"
_BLANK = "0" * 64


class BudgetRecord(Record, frozen=True):
    max_fiw: int
    first_bits: float
    gain_bits: float
    weight: float


class RunState(Record, frozen=True):
    """All of a run's state that is not a tensor."""

    identity: dict[str, Any]  # all that decides the run's result
    input: InputRecord
    history: list[dict[str, Any]]  # the figures of each finished epoch
    best_epoch: Count | None
    budget: BudgetRecord | None
    edges: tuple[tuple[Finite, ...], ...] | None = None  # of the input; version 1 has none

    def input_spec(self) -> InputSpec:
        return self.input.build(InputSpec, edges=self.edges)


class _Version1(Record, frozen=True):
    version: int
    facts: RunState


class _Version2(Record, frozen=True):
    version: int
    sha256: str
    facts: RunState


@dataclass(frozen=True)
class Checkpoint:
    """Named groups of tensors, the facts that go with them, and the file that they came from, if any."""

    groups: dict[str, dict[str, Tensor]]
    facts: RunState
    version: int = VERSION
    path: Path | None = None

    def save(self, folder: Path) -> None:
        header = json.dumps(msgspec.to_builtins(_Version2(VERSION, _BLANK, self.facts)))
        tensors = {
            f"{group}/{name}": tensor.detach().cpu().contiguous()
            for group, members in self.groups.items()
            for name, tensor in members.items()
        }
        raw = safetensors.torch.save(tensors, {"fewbits": header})
        write_atomically(folder / CHECKPOINT_FILE, raw.replace(_BLANK.encode(), _sha256(raw).encode(), 1))

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint":
        path = folder / CHECKPOINT_FILE
        if not path.is_file():
            raise FileError(f"{folder} holds no {CHECKPOINT_FILE}; give the output folder of a training run")
        with reading(path) as stream:
            raw = stream.read()
        with refusing("checkpoint", str(path), REMEDY):
            # safetensors gives the metadata only of a path, and a run in progress may replace the file between reads.
            tree = json.loads(json.loads(raw[8 : 8 + int.from_bytes(raw[:8], "little")])["__metadata__"]["fewbits"])
            version = msgspec.convert(tree["version"], int)
        check_version("checkpoint", str(path), version, VERSION)
        with refusing("checkpoint", str(path), REMEDY):
            header = msgspec.convert(tree, _Version1) if version == 1 else msgspec.convert(tree, _Version2)
            if isinstance(header, _Version2):
                blanked = raw.replace(header.sha256.encode(), _BLANK.encode(), 1)
                require(_sha256(blanked) == header.sha256, "its checksum does not match")
            return cls(_groups(raw), header.facts, version, path)

    def result_digest(self) -> str:
        """A name for the best epoch's network, which is all that another run takes from this one."""
        layers, quant = self.facts.identity["layers"], self.facts.identity["quant"]
        outline = json.dumps([layers, quant, self.facts.input.tree(defaults=True)], sort_keys=True).encode()
        weights = (tensor.numpy().tobytes() for _, tensor in sorted(self.groups["best"].items()))
        return _sha256(b"".join([outline, *weights]))


def _sha256(raw: bytes) -> str:
    return hashlib.sha256(raw).hexdigest()


def _groups(raw: bytes) -> dict[str, dict[str, Tensor]]:
    try:
        tensors = safetensors.torch.load(raw)
    except safetensors.SafetensorError as error:
        raise ValueError(error) from error
    groups: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        group, name = key.split("/", 1)
        groups.setdefault(group, {})[name] = tensor.clone()
    return groups
