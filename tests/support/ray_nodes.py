"""A real Ray cluster on loopback, started as docs/cluster.md starts one."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

HEAD = "127.0.0.1:6379"  # free, as the namespace is ours alone
STORE_BYTES = 80 * 2**20


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def check_only_loopback():
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"]:
        raise RuntimeError(f"Ray must not start beside the interfaces {interfaces}; run test_on_ray.py instead")


class Node:
    """`ray start`, in a process group of its own. Its workers import from `first_on_path` before all else."""

    def __init__(self, folder, cores, first_on_path, head=False):
        check_only_loopback()
        as_head = ["--head", "--include-dashboard=false", "--no-monitor", f"--temp-dir={folder}"]
        role = [*(as_head if head else [f"--address={HEAD}"]), "--include-log-monitor=false"]
        sizes = [f"--num-cpus={cores}", f"--memory={2**31}", f"--object-store-memory={STORE_BYTES}"]
        command = [Path(sys.executable).with_name("ray"), "start", *role, *sizes, "--disable-usage-stats", "--block"]
        path = os.pathsep.join(map(str, [first_on_path, Path(__file__).parent]))
        environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}
        log = Path(folder, f"start-{time.monotonic_ns()}.log")
        # Ray gives a node's agent a fixed 15 s to start, which a busy machine can miss.
        assert any(self._starts(command, environment, log) for _ in range(3)), log.read_text()

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _starts(self, command, environment, log):
        with log.open("w") as out:
            self._process = subprocess.Popen(command, env=environment, stdout=out, stderr=out, start_new_session=True)
        wait_until(lambda: "Ray runtime started" in log.read_text() or self._process.poll() is not None)
        if self._process.poll() is not None:
            self.kill()
        return self._process.poll() is None
