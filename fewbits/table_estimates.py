"""What table calls are estimated to cost. No runtime makes them yet, so the figures are those of a prototype.

docs/staircases.md says how they were measured.
"""

import math
from collections.abc import Iterable

import numpy as np

from fiw.tables import Table

KEY_BYTES, PEAK_BYTES = 6_400_000_000, 9_100_000_000
"""The prototype's keys and memory for ResNet-20. Keys depend little on the network, and fill most of the memory."""

BASIS = "by a prototype's figures on one core"
NO_RUNTIME = "staircases and max pools do not run under encryption yet"

_PLAIN_DEGREE_BITS, _PLAIN_SECONDS = (5, 8, 11), (2.7, 3.7, 4.5)
_OTHER_SECONDS = 5.4  # of the dearest call that was measured: a gated one of degree 1024


def estimated_seconds(tables: Iterable[Table]) -> float:
    """A server's time for one input, on one core."""
    return sum(table.calls * _seconds_per_call(table) for table in tables)


def _seconds_per_call(table: Table) -> float:
    if table.kind == "plain":
        return float(np.interp(math.log2(table.degree), _PLAIN_DEGREE_BITS, _PLAIN_SECONDS))
    return _OTHER_SECONDS
