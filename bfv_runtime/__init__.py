"""Compile an integer network, and run it on encrypted data.

Each folder imports only from those below it. Two released methods reach upwards, and are plugged in here: `save` and
the fingerprints need the formats, and `Engine(ray=...)` needs the cluster.
"""

import fewbits_base  # noqa: F401 (it makes the old import paths work)
from bfv_runtime import formats
from bfv_runtime.cluster import cluster_executor
from bfv_runtime.plan.storage import Saved
from bfv_runtime.server import Engine

Saved.codec = formats
Engine.on_cluster = cluster_executor
