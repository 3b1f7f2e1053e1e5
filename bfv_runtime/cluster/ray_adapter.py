"""Join a Ray cluster that is already running, and never start one. Only this module uses a private name of Ray."""

import atexit
import logging
import os
import signal
import socket
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit

import psutil

from bfv_runtime.cluster.errors import ClusterError, one_line
from bfv_runtime.cluster.placement import Room
from bfv_runtime.errors import ParameterError
from bfv_runtime.protocol.routes import is_loopback
from fewbits_base.extras import require_extra

_CONNECT_SECONDS = 5
_SETTLE_SECONDS = 3

# The head speaks gRPC, so it answers HTTP/2's greeting with a SETTINGS frame.
_SETTINGS = b"\x04"  # a frame's type, which is its fourth byte
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes(3) + _SETTINGS + bytes(5)

_joining = threading.Lock()
_forked = threading.Event()


def join(address: str) -> None:
    """Connect this process to the cluster whose head is at HOST:PORT, or to this machine's for "auto"."""
    named = (os.environ.get("RAY_ADDRESS") or "auto") if address == "auto" else address
    head = None if named == "auto" else _host_and_port(named)
    require_extra("ray", "running on a Ray cluster")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_ENABLE_AUTO_CONNECT", "0")  # or a call after Ray's shutdown starts a new cluster
    import ray

    if _forked.is_set():
        raise ClusterError("a connection to Ray does not survive a fork; start this process afresh, as spawn does")
    os.register_at_fork(after_in_child=_leave_ray_to_the_parent)
    with _joining:
        if not ray.is_initialized():
            _connect(named, head)
        elif head is not None and address != "auto":
            as_ray_spells_it = (ray.util.get_node_ip_address(), head[1]) if is_loopback(head[0]) else head
            if _host_and_port(joined := ray.get_runtime_context().gcs_address) not in (head, as_ray_spells_it):
                raise ClusterError(f"this process has joined the Ray cluster at {joined} and can join no other")


def free_nodes() -> list[Room]:
    """What no job holds on each node. Ray is late to count what a job has just let go of, so a busy one gets time."""
    import ray
    from ray._private.state import available_resources_per_node  # the public ray.nodes() has only the totals

    deadline = time.monotonic() + _SETTLE_SECONDS
    while ray.available_resources().get("CPU") != ray.cluster_resources().get("CPU") and time.monotonic() < deadline:
        time.sleep(0.1)
    free = available_resources_per_node()
    return [Room(node, int(has.get("CPU", 0)), int(has.get("memory", 0))) for node, has in free.items()]


def _host_and_port(address: object) -> tuple[str, int]:
    with suppress(ValueError):
        url = urlsplit(f"//{address}")
        if url.netloc == address and url.hostname and url.port:
            return url.hostname, url.port
    raise ParameterError(f"ray={address!r} is unusable; give the HOST:PORT of a running cluster's head, or 'auto'")


def _connect(address: str, head: tuple[str, int] | None) -> None:
    import ray

    if head is not None:
        _check_head(address, head)
    if not any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"])):
        raise ClusterError(
            f"this machine is no node of the Ray cluster; run `ray start --address={address} --num-cpus=0` on it first"
            if head
            else "no Ray cluster runs on this machine; start one with `ray start`"
        )
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError) as error:
        raise ClusterError(
            f"cannot join the Ray cluster at {address} ({one_line(error.__cause__ or error)}); "
            "check that this machine has its versions of Ray and Python, and its token"
        ) from error
    finally:
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray has put its own in its place


def _check_head(address: str, head: tuple[str, int]) -> None:
    """Ray would try a wrong port, such as its dashboard's, for over ten minutes."""
    remedy = "give the address that `ray start --head` printed"
    try:
        with socket.create_connection(head, _CONNECT_SECONDS) as connection:
            if os.environ.get("RAY_USE_TLS", "").lower() not in ("1", "true"):
                connection.sendall(_GREETING)
                if connection.recv(4, socket.MSG_WAITALL)[3:] != _SETTINGS:
                    raise ConnectionError("something else listens there")
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ClusterError(f"no Ray cluster answers at {address} ({reason}); {remedy}") from error


def _leave_ray_to_the_parent() -> None:
    """A forked child has none of Ray's threads, and must not shut down the connection that it shares."""
    import ray

    if ray.is_initialized():
        _forked.set()
        atexit.unregister(ray.shutdown)
