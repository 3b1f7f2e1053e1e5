"""Times the stages of a plan's table calls, gate by gate."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from itertools import cycle
from time import perf_counter
from typing import Any
from unittest.mock import patch

from bfv_runtime.backends.circuits import NativeCircuit
from bfv_runtime.plan.ckks import CkksPlan
from bfv_runtime.program import table_calls
from bfv_runtime.program.bootstrap import Bootstraps
from bfv_runtime.program.circuit import Circuit
from bfv_runtime.program.expansion import circuit_of

STAGES = {
    "layers": "The linear layers",
    "to_coefficients": "Slots to coefficients",
    "phase": "Raising, and coefficients to slots",
    "exponential": "The exponential",
    "look_up": "The table and its gate",
}
"""By the function that writes its gates, but for those within another's."""


def timed_stages(plan: CkksPlan) -> Counter[str]:
    """The seconds of each stage, to which every later run of the plan in this process adds."""
    spent, stages, apply = Counter[str](), cycle(_stage_of_each_gate(plan)), NativeCircuit._apply

    def timed(*arguments: Any) -> Any:
        start, results = perf_counter(), apply(*arguments)
        spent.update({next(stages): perf_counter() - start})
        return results

    patch.object(NativeCircuit, "_apply", timed).start()
    return spent


def _stage_of_each_gate(plan: CkksPlan) -> list[str]:
    found, within, add = list[str](), ["layers"], Circuit.add

    def noted(*arguments: Any, **named: Any) -> Any:
        found.append(within[-1])
        return add(*arguments, **named)

    def marked(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            within.append(function.__name__)
            result = function(*arguments)
            within.pop()
            return result

        return call

    with patch.object(Circuit, "add", noted), ExitStack() as patches:
        for name in list(STAGES)[1:]:
            owner = Bootstraps if hasattr(Bootstraps, name) else table_calls
            patches.enter_context(patch.object(owner, name, marked(getattr(owner, name))))
        circuit_of(plan.steps, plan.schedule, plan.params, plan.client_spec.key_names)
    return found
