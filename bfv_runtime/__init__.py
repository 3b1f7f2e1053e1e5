"""Compile an integer network, and run it on encrypted data.

The folders are layers, and each imports only from lower ones. Two released features need a higher one, and are plugged
in here: `save` and the fingerprints need the formats, and `Engine(ray=...)` needs the cluster.
"""

import fewbits_base  # noqa: F401 (it makes the old import paths work)
from bfv_runtime import formats
from bfv_runtime.cluster import cluster_executor
from bfv_runtime.plan.storage import Saved
from bfv_runtime.server import Engine

Saved.codec = formats
Engine.on_cluster = cluster_executor
