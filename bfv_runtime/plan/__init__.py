"""What compiling gives, and what follows from it: sizes, memory, predicted times and messages."""

from bfv_runtime.plan.plan import Plan, PlannedLayer, operation_counts
from bfv_runtime.plan.spec import ClientSpec, Width

__all__ = ["ClientSpec", "Plan", "PlannedLayer", "Width", "operation_counts"]
