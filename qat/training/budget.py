"""Steer training towards a network whose proven width fits a budget.

The proof has no gradient and takes seconds, so each step is penalised by an interval bound that has one. The proof
is run now and then to learn by how much it beats that bound. Only the proof ever accepts a network.
"""

import math
from dataclasses import dataclass

from torch import Tensor

from fiw.bounds import Range

_RAMP = 0.4  # the share of the run in which the target falls from the first width to the budget
_ROOM_BITS = 0.25  # aim this far under the budget: the bound jitters as weights flip
_ADAPTATION = 0.02  # per step, in the logarithm of the penalty's weight
_WEIGHTS = (1e-3, 10.0)


@dataclass
class Budget:
    """The state of the steering. It is plain numbers, so that a checkpoint can hold it."""

    max_fiw: int
    first_bits: float  # the interval bound before training
    gain_bits: float = 0.0  # how far the proof lay under the interval bound when it was last run
    weight: float = 0.01

    def penalty(self, interval_bits: Tensor, progress: float) -> Tensor:
        """What to add to the loss. Its weight grows for as long as the bound is over the target."""
        goal = self.max_fiw - 1 - _ROOM_BITS + self.gain_bits  # 1 for the sign
        excess = interval_bits - (goal + max(self.first_bits - goal, 0) * max(1 - progress / _RAMP, 0))
        change = math.exp(_ADAPTATION if excess.item() > 0 else -_ADAPTATION)
        self.weight = min(max(self.weight * change, _WEIGHTS[0]), _WEIGHTS[1])
        return self.weight * excess.relu()

    def learn(self, interval_bits: float, proven: Range) -> None:
        """Take note of a proof."""
        self.gain_bits = interval_bits - math.log2(max(-proven.low, proven.high, 1))

    @staticmethod
    def proof_is_due(epoch: int, epochs: int) -> bool:
        """Seldom at first, and after every epoch of the last third, where the best networks are."""
        return epoch % 4 == 1 or 3 * epoch > 2 * epochs
