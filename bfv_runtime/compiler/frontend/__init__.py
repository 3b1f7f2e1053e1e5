"""The network in the forms that the methods take: stages, their fusions, or one convolution. It knows no scheme."""

from dataclasses import dataclass
from functools import cached_property

from bfv_runtime.compiler.frontend.convolution import Convolution, as_convolution
from bfv_runtime.compiler.frontend.fusion import Run, runs_ending_at
from bfv_runtime.compiler.frontend.stages import Stages, to_stages
from fiw.network import Network


@dataclass(frozen=True)
class Frontend:
    """Makes each form of a network when it is first asked for, and only once, whatever the number of searches."""

    net: Network
    zero_skipping: bool = True

    @cached_property
    def stages(self) -> Stages:
        return to_stages(self.net, self.zero_skipping)

    @cached_property
    def runs(self) -> list[list[Run]]:
        """For each stage, the runs that end with it. Fusing would hide the zeros, so it needs zero skipping."""
        return [list(runs_ending_at(self.stages, last, self.zero_skipping)) for last in range(len(self.stages.stages))]

    @cached_property
    def convolution(self) -> Convolution:
        return as_convolution(self.net)
