"""The side that holds the secret key."""

from bfv_runtime.client.client import Client

__all__ = ["Client"]
