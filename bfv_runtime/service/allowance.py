"""How many batches each token may have run in an hour. Its allowance fills up evenly, to one hour's worth."""

import time
from collections.abc import Callable

from bfv_runtime.protocol.routes import Code
from bfv_runtime.service.access import Owner
from bfv_runtime.service.refusals import HttpRefusal

_HOUR_SECONDS = 3600


class Allowance:
    def __init__(self, per_hour: int | None, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_hour, self._clock = per_hour, clock
        self._full_at: dict[Owner, float] = {}  # when each token's allowance is whole again

    def check(self, owner: Owner, batches: int) -> None:
        """Refuse so many batches, unless the token has them left."""
        if self._per_hour is None:
            return
        quota = f"the quota is {self._per_hour:,} batch(es) an hour"
        if batches > self._per_hour:
            raise HttpRefusal(Code.TOO_LARGE, f"the request has {batches:,} batches and {quota}; send fewer at a time")
        if (wait_seconds := self._after(owner, batches) - self._clock() - _HOUR_SECONDS) > 0.001:
            raise HttpRefusal(Code.OVER_QUOTA, f"{quota}; try again in {wait_seconds + 0.5:,.0f} s", wait_seconds)

    def spend(self, owner: Owner, batches: int) -> None:
        self.check(owner, batches)
        self._full_at[owner] = self._after(owner, batches)

    def _after(self, owner: Owner, batches: int) -> float:
        each = _HOUR_SECONDS / self._per_hour if self._per_hour else 0
        return max(self._full_at.get(owner, 0), self._clock()) + batches * each
