"""Ray asks cloud metadata addresses about its host, so its tests run in a network namespace with only loopback."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from required import need_extra, skip_or_fail

INSIDE = Path(__file__).with_name("in_a_namespace.py")


def in_a_namespace(*command):
    """Processes have a namespace of their own too, so that none of Ray's outlives the command."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = ["unshare", *as_root, "--net", "--pid", "--kill-child", "--mount-proc"]
    shell = ["sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "PYTEST_"))}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of Ray's many processes may compile Ray anew
    return subprocess.run([*unshare, *shell, *command], capture_output=True, text=True, timeout=900, env=environment)


@pytest.mark.large
def test_on_a_cluster_of_two_nodes(tmp_path):
    need_extra("ray")
    if not (shutil.which("unshare") and shutil.which("ip")):
        skip_or_fail("ray", "a network namespace takes `unshare` of util-linux and `ip` of iproute2")
    if (trial := in_a_namespace("true")).returncode:
        skip_or_fail("ray", f"this machine allows no network namespace: {trial.stderr.strip()}")
    pytest = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", f"--basetemp={tmp_path}"]
    result = in_a_namespace(*pytest, str(INSIDE))
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"^\d+ passed", result.stdout, re.MULTILINE)
    assert "skipped" not in result.stdout
