"""Key sets in a folder, where they outlast a restart. They are public, and the names show no token and no handle."""

import hashlib
import os
import re
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from bfv_runtime.service.access import KeySetName
from bfv_runtime.service.limits import Quota
from fewbits_base.errors import FileError
from fewbits_base.files import PathLike, as_path, check_output, write_atomically

_OURS = re.compile(r"[0-9a-f]{16}-[0-9a-f]{32}\.keys")  # no other file is counted or removed
_BLOCK_BYTES = 2**22


class KeyShelf:
    """To make room, the key sets that have gone unused longest are removed: first those of a token over its share."""

    def __init__(self, folder: PathLike) -> None:
        self.folder, self._lock = as_path(folder), threading.Lock()
        check_output(self.folder / "keys")
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise FileError(f"cannot make the folder {folder}: {error.strerror}; choose another") from None

    def path_of(self, name: KeySetName, keys_id: str) -> Path:
        """`keys_id` names the model and its keys."""
        owner = hashlib.sha256(name.owner or b"").hexdigest()[:16]
        return self.folder / f"{owner}-{hashlib.sha256(name.digest + keys_id.encode()).hexdigest()[:32]}.keys"

    def keep(self, path: Path, file: IO[bytes], quota: Quota) -> None:
        """Copy a key set to its place. Any thread may call this."""
        with self._lock:
            size = file.seek(0, os.SEEK_END)
            path.unlink(missing_ok=True)
            self._shrink(quota.per_token - size, path.name.partition("-")[0])
            self._shrink(quota.total - size)
            file.seek(0)
            write_atomically(path, iter(partial(file.read, _BLOCK_BYTES), b""))

    def _shrink(self, most_bytes: int, owner: str = "") -> None:
        found = []
        for path in self.folder.glob(f"{owner}*.keys"):
            with suppress(FileNotFoundError):
                found += [(path.stat().st_mtime_ns, path.stat().st_size, path)] if _OURS.fullmatch(path.name) else []
        excess = sum(size for _, size, _ in found) - most_bytes
        for _, size, path in sorted(found):
            if excess > 0:
                path.unlink(missing_ok=True)
                excess -= size
