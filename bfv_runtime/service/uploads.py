"""Key sets that arrive in pieces. What has come of one is kept when its connection breaks."""

import asyncio
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO

from bfv_runtime.protocol.routes import OFFSET_HEADER, UPLOAD_ROUTE, Code
from bfv_runtime.service import bodies
from bfv_runtime.service.access import KeySetName
from bfv_runtime.service.limits import Quota, ServiceLimits
from bfv_runtime.service.refusals import HttpRefusal

UploadName = tuple[KeySetName, str]
"""A key set, and the model and the keys that it is for."""


@dataclass(eq=False)
class Upload:
    file: IO[bytes]
    total: int
    received: int = 0
    touched_at: float = field(default_factory=time.monotonic)
    loading: "asyncio.Task[HttpRefusal | None] | None" = None  # once it is whole; the store then has the file

    def __post_init__(self) -> None:
        self.closer = weakref.finalize(self, self.file.close)

    @property
    def is_loading(self) -> bool:
        return self.loading is not None and not self.loading.done()

    @property
    def has_failed(self) -> bool:
        return self.loading is not None and self.loading.done() and self.loading.result() is not None

    def writer(self, offset: int) -> Callable[[bytes], None]:
        """What takes the bytes from `offset` on. A piece may come twice, and its first sender may still be there."""

        def write(chunk: bytes) -> None:
            nonlocal offset
            if self.loading is None:
                self.file.seek(offset)
                offset += self.file.write(chunk)
                self.file.flush()
                self.received, self.touched_at = max(self.received, offset), time.monotonic()

        return write


class Uploads:
    """Only the event loop's thread touches them."""

    def __init__(self, quota: Quota, limits: ServiceLimits) -> None:
        self.quota, self._limits = quota, limits
        self._uploads: dict[UploadName, Upload] = {}

    def __len__(self) -> int:
        return len(self._uploads)

    def get(self, name: UploadName) -> Upload | None:
        return self._uploads.get(name)

    def for_piece(self, name: UploadName, offset: int, total: int) -> Upload:
        """The upload that a piece belongs to. The piece at 0 begins one, unless the last is still being loaded."""
        found = self.get(name)
        if offset == 0 and not (found and found.is_loading):
            self.forget(name)
            self._make_room(name)
            found = self._uploads[name] = Upload(bodies.new_file(total), total)
        if found is not None and found.has_failed:  # its sender has been told, and begins again
            self.forget(name)
        if found is None or found.has_failed or offset > found.received or total != found.total:
            remedy = f"GET {UPLOAD_ROUTE} says how much has come; go on from there, or begin again at 0"
            raise HttpRefusal(Code.WRONG_OFFSET, f"no upload of this size has reached that {OFFSET_HEADER}; {remedy}")
        return found

    def forget(self, name: UploadName) -> None:
        self._uploads.pop(name, None)

    def expire(self) -> None:
        """Forget those whose key sets are loaded, and those that nobody has gone on with for long."""
        for name, upload in list(self._uploads.items()):
            is_loaded = upload.loading is not None and not upload.is_loading and not upload.has_failed
            if is_loaded or self._idle_seconds(name) >= self._limits.keep_uploads_seconds:
                self.forget(name)

    def _make_room(self, name: UploadName) -> None:
        """One that has stalled gives way. A token at its own limit displaces only its own."""
        self.expire()
        owned = [other for other in self._uploads if other[0].owner == name[0].owner]
        if (is_own := len(owned) >= self.quota.per_token) or len(self) >= self.quota.total:
            victim = max(owned if is_own else self._uploads, key=self._idle_seconds)
            if self._idle_seconds(victim) < self._limits.stall_seconds:
                raise HttpRefusal(Code.UPLOADS_FULL, "too many uploads are unfinished; try again later")
            self.forget(victim)

    def _idle_seconds(self, name: UploadName) -> float:
        upload = self._uploads[name]
        return -1 if upload.is_loading else time.monotonic() - upload.touched_at
