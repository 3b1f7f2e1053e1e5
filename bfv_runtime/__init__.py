"""Compile an integer network to a plan, and run the plan under BFV."""

from bfv_runtime import formats
from bfv_runtime.storage import Saved

Saved.codec = formats
