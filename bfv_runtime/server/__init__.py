"""The side that holds the weights. It never sees a secret key."""

from bfv_runtime.server.engine import Engine
from bfv_runtime.server.server import Server

__all__ = ["Engine", "Server"]
