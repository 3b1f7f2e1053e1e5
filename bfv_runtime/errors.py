"""The errors of compiling, running and serving a plan."""

import numpy as np
from numpy.typing import NDArray

from fewbits_base.errors import FewbitsError


class ParameterError(FewbitsError, ValueError):
    """An option or a parameter of a scheme that is unknown, unusable or insecure."""


class InsecureError(ParameterError):
    """Usable primes that make q too long for the security of its ring degree."""


class NoiseError(FewbitsError):
    """Noise that would drown the result, or that did."""


class MessageError(FewbitsError):
    """Keys, a request or a response that are damaged, or that belong to another plan or key."""


class WrapError(FewbitsError):
    """A decrypted logit outside the range that the plan allows, so that it cannot be trusted."""


class RangeError(WrapError):
    """Inputs that left the ranges of an approximate network.

    `flagged` says which they are. `logits` holds the answers to the others, and zeros for those.
    """

    CAUSE = (
        "left the approximate network's ranges, or share a ciphertext with one that did; import the model with a "
        "sample that is more like them, or with more headroom"
    )

    def __init__(self, flagged: NDArray[np.bool_], logits: NDArray[np.int64]) -> None:
        self.flagged, self.logits = flagged, logits
        super().__init__(
            f"{flagged.sum():,} of {len(flagged):,} input(s), the first at index {flagged.argmax()}, {self.CAUSE}"
        )

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.flagged, self.logits)


class ServiceError(FewbitsError):
    """A service that cannot start, that cannot be reached, or that refuses a client."""


class PlanReplacedError(ServiceError):
    """The service runs another plan than the one that a client's key was made for."""


class ApproximationWarning(UserWarning):
    """A service's model is approximate, or an approximate plan's scores are further off than it predicts."""


class BatchWarning(UserWarning):
    """A request that holds far fewer inputs than its plan runs at once, and costs as much as a full one."""
