"""All that a report says of a network, before it takes a form."""

from collections.abc import Mapping
from dataclasses import dataclass

from bfv_runtime.compiler.narrowing import NarrowerPlan
from bfv_runtime.compiler.options import Options
from bfv_runtime.plan import Plan
from fewbits.report.fewer_squares import FewerSquares
from fiw.analysis import Report


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """The contents of a report. `refusal` says why the compiler gave no plan, if it was asked for one."""

    name: str
    notes: Mapping[str, str]
    widths: Report
    observed_count: int
    origin: str | None  # of the inputs that were observed
    options: Options
    plan: Plan | None = None
    narrower: NarrowerPlan | None = None  # the width that drops an instance, and what the planner then chooses
    refusal: str | None = None
    fewer_squares: FewerSquares | None = None

    @property
    def instances(self) -> int | None:
        """How often the program runs for one batch: once for each plaintext modulus."""
        return None if self.plan is None else self.plan.params.instances

    @property
    def bits_to_drop_an_instance(self) -> int | None:
        """How many bits of proven width must go before the planner takes fewer instances."""
        return None if self.narrower is None else self.widths.proven_bits - self.narrower.width_bits
