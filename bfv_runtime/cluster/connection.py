"""Join a Ray cluster that is already running. Nothing here, or after it, starts one.

Ray retries a bad address for minutes, so the common mistakes are looked for first.
"""

import logging
import os
import signal
import socket
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit

from bfv_runtime.cluster.errors import ClusterError, one_line
from bfv_runtime.cluster.placement import Room
from bfv_runtime.errors import ParameterError
from fewbits_base.extras import require_extra

_CONNECT_SECONDS = 5
_SETTLE_SECONDS = 3

# The head speaks gRPC, so it answers HTTP/2's greeting with a SETTINGS frame.
_SETTINGS = b"\x04"  # a frame's type, which is its fourth byte
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes(3) + _SETTINGS + bytes(5)

_joining = threading.Lock()


def join(address: str) -> None:
    """Connect this process to the cluster whose head is at HOST:PORT, or to this machine's for "auto"."""
    if address != "auto":
        _host_and_port(address)
    require_extra("ray", "running on a Ray cluster")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_ENABLE_AUTO_CONNECT", "0")  # or a call after Ray's shutdown starts a new cluster
    import ray

    with _joining:
        if not ray.is_initialized():
            _connect(_head_of(address))
        elif address != "auto" and _head_of(address) != (joined := ray.get_runtime_context().gcs_address):
            raise ClusterError(f"this process has joined the Ray cluster at {joined} and can join no other; use that")


def free_nodes() -> list[Room]:
    """What no job holds on each node. Ray is late to count what a job has just let go of, so a busy one gets time."""
    import ray
    from ray._private.state import available_resources_per_node

    deadline = time.monotonic() + _SETTLE_SECONDS
    while ray.available_resources().get("CPU") != ray.cluster_resources().get("CPU") and time.monotonic() < deadline:
        time.sleep(0.1)
    free = available_resources_per_node()
    return [Room(node, int(has.get("CPU", 0)), int(has.get("memory", 0))) for node, has in free.items()]


def _host_and_port(address: object) -> tuple[str, int]:
    with suppress(ValueError):
        if isinstance(address, str) and (url := urlsplit(f"//{address}")).netloc == address:
            host, port = url.hostname, url.port
            if host and port:
                return host, port
    raise ParameterError(f"ray={address!r} is unusable; give the HOST:PORT of a running cluster's head, or 'auto'")


def _head_of(address: str) -> str:
    """The address as Ray spells it."""
    from ray._private.services import canonicalize_bootstrap_address

    if address == "auto" and (given := os.environ.get("RAY_ADDRESS", "")) not in ("", "auto"):
        _host_and_port(given)
    try:
        return str(canonicalize_bootstrap_address(address))
    except ConnectionError as error:
        raise ClusterError("no Ray cluster runs on this machine; start one with `ray start`") from error


def _connect(head: str) -> None:
    import ray
    from ray._private.services import find_node_ids

    _greet(head)
    if not find_node_ids():
        raise ClusterError(
            f"this machine is no node of the Ray cluster; run `ray start --address={head} --num-cpus=0` on it first"
        )
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(head, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError) as error:
        raise ClusterError(
            f"cannot join the Ray cluster at {head} ({one_line(error.__cause__ or error)}); "
            "check that this machine has its versions of Ray and Python, and its token"
        ) from error
    finally:
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray has put its own in its place


def _greet(head: str) -> None:
    try:
        with socket.create_connection(_host_and_port(head), _CONNECT_SECONDS) as connection:
            if os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true"):
                return
            connection.sendall(_GREETING)
            if connection.recv(4, socket.MSG_WAITALL)[3:] == _SETTINGS:
                return
        reason = "something else listens there"
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or str(error)
    raise ClusterError(f"no Ray cluster answers at {head} ({reason}); give the address that `ray start --head` printed")
