"""How far an encrypted run has come, in a file from which it can go on. The file holds no key and no logit."""

from msgspec.structs import replace

from fewbits_base.errors import FileError
from fewbits_base.files import PathLike, as_path, read_bytes, write_atomically
from fewbits_base.records import Count, Finite, JsonFormat, Record

_MAX_BYTES = 2**16


class EvalRecord(Record, frozen=True):
    """Version 1. `run` says what is being run. The first `exact` inputs are done, and all their logits were right."""

    run: dict[str, str | int]
    exact: Count = 0
    workers: Count = 1
    seconds: dict[str, Finite] = {}  # noqa: RUF012 (msgspec makes a new one for each record)
    least_budget_bits: Count = 2**20
    peak_bytes: Count = 0
    score: str = ""


_FORMAT = JsonFormat("fewbits eval record", 1, EvalRecord, remedy="name another file, or remove it")


def resume_record(path: PathLike | None, run: dict[str, str | int]) -> EvalRecord:
    """What `path` holds, or a fresh record if there is no such file. Another run's file is refused."""
    if path is None or not as_path(path).exists():
        return EvalRecord(run)
    record = _FORMAT.decode(read_bytes(path, _MAX_BYTES), str(path))
    differing = [name for name in run if record.run.get(name) != run[name]]
    if differing or record.exact > int(run["inputs"]):
        raise FileError(
            f"{path} records a run that differs in its {', '.join(differing) or 'length'}; "
            "give the same arguments to go on with it, or name another file"
        )
    return record


def save_record(path: PathLike | None, record: EvalRecord) -> None:
    """Write the record, if the run has a file for it."""
    if path is not None:
        seconds = {name: round(value, 3) for name, value in record.seconds.items()}
        write_atomically(path, _FORMAT.encode(replace(record, seconds=seconds)))
