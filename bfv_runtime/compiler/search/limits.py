"""A user's limits on memory, keys and requests: what a fit needs of each, and how it can need less memory."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count

from bfv_runtime.compiler.bfv.parameters import Fit
from bfv_runtime.compiler.options import Options
from bfv_runtime.plan import memory, sizes
from bfv_runtime.program import Diagonals, key_levels
from fewbits_base.errors import CapacityError

DEFAULT_MEMORY = 12e9
"""Without a limit, a plan that would take more than this encodes weights as they are needed, as far as that helps."""

_ROUND_SIZES = (256, 64, 16)  # diagonals that are encoded at a time
_NAMES = {"max_key_bytes": "keys", "max_request_bytes": "a request", "max_memory": "memory"}


class Limits:
    """Sorts out fits, and remembers the least that any of them needed."""

    def __init__(self, options: Options) -> None:
        self.given = {name: limit for name in _NAMES if (limit := getattr(options, name)) is not None}
        self.least: dict[str, int] = {}
        self.rejected = False

    def admit(self, fits: Iterable[Fit]) -> Iterator[Fit]:
        """Those that can keep to the limits, the cheapest first."""
        tie = count()
        queue = sorted((fit.cost, next(tie), fit) for fit in fits)
        while queue:
            fit = heapq.heappop(queue)[2]
            needs = _needs(fit)
            self.least = {name: min(need, self.least.get(name, need)) for name, need in needs.items()}
            over = {name for name, limit in self.given.items() if needs[name] > limit}
            crowded = "max_memory" in over if "max_memory" in self.given else needs["max_memory"] > DEFAULT_MEMORY
            if crowded and (leaner := _leaner(fit)) is not None:
                heapq.heappush(queue, (leaner.cost, next(tie), leaner))
            elif over:
                self.rejected = True
            else:
                yield fit

    def refusal(self) -> CapacityError:
        """Names the limit that no fit met, or else all of them."""
        unmet = [name for name, limit in self.given.items() if self.least[name] > limit]
        if not unmet:
            return CapacityError(f"the planner found no plan that keeps to {' and '.join(self.given)}; raise a limit")
        causes = (
            f"{name}={self.given[name]:,.0f} cannot be met: the least that the planner found for {_NAMES[name]} is "
            f"{self.least[name]:,} bytes"
            for name in unmet
        )
        return CapacityError(f"{'; '.join(causes)}; raise the limit, or use a smaller or narrower network")


def _needs(fit: Fit) -> dict[str, int]:
    params, draft = fit.params, fit.draft
    keys = sizes.keys_size(params, key_levels(fit.steps).values())
    request = sizes.message_size(params, draft.packing.request_ciphertexts, params.top_level)
    peak = memory.peak_bytes(fit.steps, draft.schedule, params, workers=1)
    return {"max_key_bytes": keys, "max_request_bytes": request, "max_memory": peak}


def _leaner(fit: Fit) -> Fit | None:
    """The fit with its largest stored weights encoded as needed; then with fewer of them at a time; then None."""
    products = [step for step in fit.steps if isinstance(step, Diagonals) and len(step.diagonals)]
    if stored := [step for step in products if step.stored]:
        largest = max(stored, key=lambda step: memory.encoded_bytes(step, fit.params))
        changed = {largest: replace(largest, stored=False, round_size=largest.round_size or _ROUND_SIZES[0])}
    else:
        now = max((step.round_size or 0 for step in products), default=0)
        if (size := next((size for size in _ROUND_SIZES if size < now), None)) is None:
            return None
        changed = {step: replace(step, round_size=min(size, step.round_size or size)) for step in products}
    return replace(
        fit, steps=tuple(changed.get(step, step) if isinstance(step, Diagonals) else step for step in fit.steps)
    )
