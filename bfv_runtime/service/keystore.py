"""The key sets of one model. Only the event loop's thread touches the store.

Each keeps the bytes that it came as, in the service's folder or else in an unnamed file. So it can be loaded again: for
a new plan that runs on the same keys, or after an eviction or a restart.
"""

import asyncio
import os
import time
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO
from weakref import WeakValueDictionary

from bfv_runtime import formats
from bfv_runtime.errors import MessageError
from bfv_runtime.protocol.routes import KEYS_ROUTE, Code
from bfv_runtime.server import Engine, Server
from bfv_runtime.service.access import KeySetName
from bfv_runtime.service.limits import Quota, ServiceLimits
from bfv_runtime.service.refusals import HttpRefusal
from bfv_runtime.service.shelf import KeyShelf
from bfv_runtime.service.work import WorkQueue


@dataclass(eq=False)
class _Entry:
    used_at: float
    file: IO[bytes] | None = None  # None while it lies in the folder
    loaded: tuple[Engine, Server] | None = None
    requests: int = 0  # that are under way
    is_dropped: bool = False
    loading: asyncio.Lock = field(default_factory=asyncio.Lock)

    def server_on(self, engine: Engine) -> Server | None:
        return self.loaded[1] if self.loaded and self.loaded[0] is engine else None


class KeyStore:
    """A server for each key set. Its memory goes when the store, and the last request that uses it, let go of it."""

    def __init__(
        self,
        quota: Quota,
        limits: ServiceLimits,
        queue: WorkQueue,
        shelf: KeyShelf | None = None,
        keys_id: str = "",
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.quota, self.disk_quota, self.keys_id, self.evictions = quota, Quota(0, 0), keys_id, 0
        self._limits, self._queue, self._shelf, self._clock = limits, queue, shelf, clock
        self._entries: dict[KeySetName, _Entry] = {}
        self._admitting = WeakValueDictionary[KeySetName, _Entry]()

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: KeySetName) -> bool:
        return name in self._entries or ((path := self._path(name)) is not None and os.path.isfile(path))

    def check_room(self, name: KeySetName) -> None:
        """Refuse an upload for which there is no room. Nothing is evicted, since the upload may never arrive."""
        self._victim(name)

    async def admit(self, name: KeySetName, file: IO[bytes], engine: Engine) -> None:
        """Load an upload, and take over its file. One under CKKS makes room first, as no spare set would fit."""
        entry = self._admitting[name] = _Entry(self._clock(), file)
        weakref.finalize(entry, file.close)
        if engine.plan.scheme == "ckks":
            if name in self._entries and self._entries[name].requests:
                raise HttpRefusal(Code.KEYS_FULL, "the key set of this handle is in use; try again later", 5)
            self._put(name, entry)
        with self._pinned(entry):
            await self._server(name, entry, engine)
            if entry.is_dropped:
                return
            self._put(name, entry)
            if self._shelf is not None and (path := self._path(name)) is not None:
                async with entry.loading:
                    with suppress(HttpRefusal):  # the cause is logged, and the key set still serves
                        await self._queue.run(partial(self._shelf.keep, path, file, self.disk_quota))
                        entry.file = None
                        file.close()
                if entry.is_dropped:
                    self._remove_file(name)

    def drop(self, name: KeySetName) -> None:
        if (entry := self._admitting.get(name)) is not None:
            entry.is_dropped = True
        if name not in self:
            raise _unknown()
        self._entries.pop(name, None)
        self._remove_file(name)

    @contextmanager
    def using(self, name: KeySetName, engine: Engine) -> Iterator[Callable[[], Awaitable[Server]]]:
        """What gives the server for a key set, which is not evicted while it is in use."""
        if name not in self:
            raise _unknown()
        if name not in self._entries:
            self._put(name, _Entry(self._clock()))
        if (path := self._path(name)) is not None:
            with suppress(OSError):
                os.utime(path)
        entry = self._entries[name]
        ready = entry.server_on(engine)  # now, as a reload may come before its turn

        async def server() -> Server:
            try:
                return ready or await self._server(name, entry, engine)
            except HttpRefusal as refusal:
                if refusal.code != Code.BAD_REQUEST:
                    raise
            self._remove_file(name)  # it is damaged, gone, or not for this plan
            raise _unknown()

        with self._pinned(entry):
            yield server

    def unload(self) -> None:
        """Let go of the servers, as their engine is replaced. Each key set is loaded again when it is next used."""
        for entry in self._entries.values():
            entry.loaded = None

    def expire(self) -> None:
        """Evict the key sets that nobody has used for long."""
        for name in [name for name in self._entries if self._idle_seconds(name) >= self._limits.expire_keys_seconds]:
            self._evict(name)

    async def _server(self, name: KeySetName, entry: _Entry, engine: Engine) -> Server:
        async with entry.loading:
            if (server := entry.server_on(engine)) is None:
                try:
                    server = await self._queue.run(partial(_load, entry.file or self._path(name), engine))
                except HttpRefusal:
                    if self._entries.get(name) is entry:
                        del self._entries[name]
                    raise
                entry.loaded = engine, server
            return server

    @contextmanager
    def _pinned(self, entry: _Entry) -> Iterator[None]:
        entry.requests += 1
        try:
            yield
        finally:
            entry.requests -= 1
            entry.used_at = self._clock()

    def _path(self, name: KeySetName) -> Path | None:
        return self._shelf.path_of(name, self.keys_id) if self._shelf else None

    def _remove_file(self, name: KeySetName) -> None:
        if (path := self._path(name)) is not None:
            with suppress(OSError):
                path.unlink()

    def _put(self, name: KeySetName, entry: _Entry) -> None:
        if (victim := self._victim(name)) is not None:
            self._evict(victim)
        self._entries[name] = entry

    def _victim(self, name: KeySetName) -> KeySetName | None:
        """The key set that must go to make room for `name`: the longest idle, unless even that one is in recent use."""
        owned = [other for other in self._entries if other.owner == name.owner]
        if name in self._entries or (len(owned) < self.quota.per_token and len(self) < self.quota.total):
            return None
        own = len(owned) >= self.quota.per_token and name.owner is not None
        victim = max(owned if own else self._entries, key=self._idle_seconds)
        if (wait_seconds := self._limits.keep_keys_seconds - self._idle_seconds(victim)) > 0:
            full = f"your token has its {len(owned)}" if own else f"the service holds its {len(self)}"
            raise HttpRefusal(
                Code.KEYS_FULL, f"{full} key set(s), all in recent use; try again later", min(wait_seconds, 5)
            )
        return victim

    def _idle_seconds(self, name: KeySetName) -> float:
        """How long a key set has gone unused, or -1 while requests use it."""
        entry = self._entries[name]
        return -1 if entry.requests else self._clock() - entry.used_at

    def _evict(self, name: KeySetName) -> None:
        del self._entries[name]
        self.evictions += 1


def _load(source: IO[bytes] | Path | None, engine: Engine) -> Server:
    assert source is not None
    with ExitStack() as stack:
        try:
            file = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
        except FileNotFoundError:
            raise MessageError("the key set was removed to make room") from None
        file.seek(0)
        return Server.on(engine, formats.read_keys(file, engine.plan.client_spec, "the upload"))


def _unknown() -> HttpRefusal:
    return HttpRefusal(Code.UNKNOWN_KEYS, f"you have no key set of this handle here; PUT it to {KEYS_ROUTE}")
