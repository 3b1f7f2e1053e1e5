"""The key sets that clients have uploaded. Only the event loop's thread touches them, so there are no locks."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from bfv_runtime.protocol.routes import KEYS_ROUTE, Code
from bfv_runtime.server import Server
from bfv_runtime.service.access import KeySetName
from bfv_runtime.service.limits import Quota, ServiceLimits
from bfv_runtime.service.refusals import HttpRefusal


@dataclass(eq=False)
class _Entry:
    server: Server
    used_at: float
    requests: int = 0  # that are under way


class KeyStore:
    """A server for each key set. Its memory goes when the store, and the last request that uses it, let go of it."""

    def __init__(self, quota: Quota, limits: ServiceLimits, clock: Callable[[], float] = time.monotonic) -> None:
        self._quota, self._limits, self._clock = quota, limits, clock
        self._entries: dict[KeySetName, _Entry] = {}
        self._is_reserved = False
        self.evictions = 0

    def __len__(self) -> int:
        return len(self._entries)

    def check_room(self, name: KeySetName) -> None:
        """Refuse an upload for which there is no room. Nothing is evicted, since the upload may never arrive."""
        self._victim(name)

    def put(self, name: KeySetName, server: Server) -> None:
        if (victim := self._victim(name)) is not None:
            self._evict(victim)
        self._entries[name] = _Entry(server, self._clock())

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Admit one upload at a time. Key sets of gigabytes need that, as no spare one fits beside the quota."""
        if self._is_reserved:
            raise HttpRefusal(Code.KEYS_FULL, "another key set is being uploaded; try again later", 5)
        self._is_reserved = True
        try:
            yield
        finally:
            self._is_reserved = False

    def clear_room(self, name: KeySetName) -> None:
        """Evict now what `put` would evict or replace, so that the new key set is loaded into its memory."""
        if name in self._entries and self._entries[name].requests:
            raise HttpRefusal(Code.KEYS_FULL, "the key set of this handle is in use; try again later", 5)
        if (victim := self._victim(name)) is not None:
            self._evict(victim)
        self._entries.pop(name, None)

    def drop(self, name: KeySetName) -> None:
        self._find(name)
        del self._entries[name]

    @contextmanager
    def using(self, name: KeySetName) -> Iterator[Server]:
        """The server for a key set, which is not evicted while it is in use."""
        entry = self._find(name)
        entry.requests += 1
        try:
            yield entry.server
        finally:
            entry.requests -= 1
            entry.used_at = self._clock()

    def expire(self) -> None:
        """Evict the key sets that nobody has used for long."""
        for name in [name for name in self._entries if self._idle_seconds(name) >= self._limits.expire_keys_seconds]:
            self._evict(name)

    def _find(self, name: KeySetName) -> _Entry:
        if name not in self._entries:
            raise HttpRefusal(Code.UNKNOWN_KEYS, f"you have no key set of this handle here; PUT it to {KEYS_ROUTE}")
        return self._entries[name]

    def _victim(self, name: KeySetName) -> KeySetName | None:
        """The key set that must go to make room for `name`: the longest idle, unless even that one is in recent use."""
        owned = [other for other in self._entries if other.owner == name.owner]
        if name in self._entries or (len(owned) < self._quota.per_token and len(self) < self._quota.total):
            return None
        own = len(owned) >= self._quota.per_token and name.owner is not None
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
