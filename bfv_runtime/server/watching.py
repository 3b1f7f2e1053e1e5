"""Follow a long run layer by layer, and stop its workers once nobody waits for them."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bfv_runtime.errors import ParameterError
from bfv_runtime.plan import Plan
from bfv_runtime.plan.ckks import CkksPlan
from bfv_runtime.plan.messages import Watch, unwatched
from fewbits_base.progress import progress_bar


@contextmanager
def watching(plan: Plan, batches: int, on_layer: Watch, is_closed: Callable[[], bool]) -> Iterator[Callable[[], Watch]]:
    """Yields what makes the Watch of each instance. Those of BFV are over too soon to need one."""
    if not isinstance(plan, CkksPlan):
        yield lambda: unwatched
        return
    costs, is_over = Counter({layer.name: layer.cost for layer in plan.layers}), False

    def for_one_instance() -> Watch:
        seen = [""]

        def watch(layer: str) -> None:
            if is_over or is_closed():
                raise ParameterError("this server was closed during the run; make a new one")
            if layer not in seen:
                advance(costs[seen[-1]], label=f"Layer {layer}")
                seen.append(layer)
                on_layer(layer)

        return watch

    with progress_bar("Layers", batches * costs.total()) as advance:
        try:
            yield for_one_instance
        finally:
            is_over = True
