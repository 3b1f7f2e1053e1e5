"""How far an encrypted run has come, in a file from which it can go on. The file holds no key and no logit."""

import json
import resource
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

from fewbits_base.errors import FileError
from fewbits_base.files import write_atomically

_FORMAT, _VERSION = "fewbits eval record", 1
_MAX_BYTES = 2**16


@dataclass
class Record:
    """`run` says what is being run. The first `exact` inputs have been, and all their logits were right."""

    run: dict[str, str | int]
    exact: int = 0
    workers: int = 1
    seconds: dict[str, float] = field(default_factory=dict)
    least_budget_bits: int = 2**20
    peak_bytes: int = 0
    score: str = ""

    @classmethod
    def resumed(cls, path: Path, run: dict[str, str | int]) -> "Record":
        """What `path` holds, or a fresh record if there is no such file. Another run's file is refused."""
        if not path.exists():
            return cls(run)
        try:
            with path.open("rb") as file:
                tree = json.loads(file.read(_MAX_BYTES))
            kind, version = tree.pop("format"), tree.pop("version")
            if kind == _FORMAT and version > _VERSION:
                raise FileError(f"{path} has record format {version}, which is newer than this fewbits; upgrade it")
            record = cls(**tree)
            numbers = record.exact, record.workers, record.least_budget_bits, record.peak_bytes
            if kind != _FORMAT or any(type(number) is not int or number < 0 for number in numbers):
                raise ValueError(kind)
            record.seconds = {name: float(value) for name, value in record.seconds.items()}
            differing = [name for name in run if record.run.get(name) != run[name]]
        except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise FileError(f"{path} is no readable record of fewbits eval; name another file, or remove it") from error
        if differing or record.exact > int(run["inputs"]):
            raise FileError(
                f"{path} records a run that differs in its {', '.join(differing) or 'length'}; "
                "give the same arguments to go on with it, or name another file"
            )
        return record

    def note_memory(self) -> None:
        unit = 1 if sys.platform == "darwin" else 1024
        self.peak_bytes = max(self.peak_bytes, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)

    def save(self, path: Path) -> None:
        seconds = {name: round(value, 3) for name, value in self.seconds.items()}
        tree = {"format": _FORMAT, "version": _VERSION} | asdict(self) | {"seconds": seconds}
        write_atomically(path, json.dumps(tree, indent=1).encode() + b"\n")
