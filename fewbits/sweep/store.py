"""A sweep's folder, which several jobs use at once.

The locks are the operating system's, so those of a job that was killed are free at once. A job takes them in the
order job, run, network, float network, which rules out a deadlock.
"""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
from filelock import FileLock, Timeout

from fewbits.sweep.format_v1 import REMEDY
from fewbits.sweep.records import MAX_FILE_BYTES, RECORDS_FOLDER, RunRecord, read_record
from fewbits_base.errors import FileError
from fewbits_base.files import read_bytes, write_atomically
from fewbits_base.records import refusing

T = TypeVar("T")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Store:
    """The records, locks and shared figures under `root`."""

    root: Path

    def record(self, run_id: str) -> RunRecord | None:
        path = self.root / RECORDS_FOLDER / f"{run_id}.json"
        return read_record(path) if path.exists() else None

    def save(self, record: RunRecord) -> None:
        """Write a run's record. The caller must hold that run's lock."""
        record.save(self.root / RECORDS_FOLDER / f"{record.id}.json")

    def expect_job(self, run_id: str) -> None:
        """Note that a job for this run is about to be launched."""
        write_atomically(self.work_file(f"{run_id}.queued"), b"")

    @contextmanager
    def job(self, run_id: str) -> Iterator[None]:
        """Within the block, the run's job is no longer queued, and counts as working."""
        with self.locked(f"{run_id}.job"):
            self.work_file(f"{run_id}.queued").unlink(missing_ok=True)
            yield

    def is_queued(self, run_id: str) -> bool:
        return self.work_file(f"{run_id}.queued").exists()

    def is_working(self, run_id: str) -> bool:
        lock = self._lock(f"{run_id}.job")
        if free := _acquire(lock, wait=False):
            lock.release()
        return not free

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Wait until no other job works on `name`, and keep them out."""
        lock = self._lock(name)
        if not _acquire(lock, wait=False):
            _log.info("waiting for the job that works on %s", name)
            _acquire(lock, wait=True)
        try:
            yield
        finally:
            lock.release()

    def work_file(self, name: str) -> Path:
        """A place for what only the jobs themselves read."""
        return self.root / ".work" / name

    def once(self, name: str, kind: type[T], make: Callable[[], T], product: Path | None = None) -> T:
        """What `make` gives, from the first job that ran it to its end. It runs again if its `product` is gone."""
        path = self.work_file(f"{name}.json")
        with self.locked(name):
            if not path.exists() or (product is not None and not product.exists()):
                path.unlink(missing_ok=True)  # or it would vouch for a product that `make` leaves half done
                write_atomically(path, json.dumps(msgspec.to_builtins(make())).encode())
            with refusing("set of shared figures", str(path), REMEDY):
                return msgspec.convert(json.loads(read_bytes(path, MAX_FILE_BYTES)), kind)

    def _lock(self, name: str) -> FileLock:
        return FileLock(self.work_file(f"{name}.lock"))


def _acquire(lock: FileLock, *, wait: bool) -> bool:
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        return False
    except (OSError, NotImplementedError) as error:
        raise FileError(
            f"cannot lock {lock.lock_file} ({error}); set output_root to a writable folder that supports file locks"
        ) from error
    return True
