"""The side that encrypts, and that holds the secret key."""

from bfv_runtime.client.client import Client
from bfv_runtime.client.public import PublicClient

__all__ = ["Client", "PublicClient"]
