"""Limits on memory and cores, from made-up cgroup folders and from a real ulimit."""

import os
import subprocess
import sys

import pytest

from fewbits_base import resources
from fewbits_base.errors import CapacityError
from fewbits_base.resources import check_memory, memory_guard, usable_bytes, usable_cores

V1 = "5:pids:/\n4:memory:/jobs/one\n2:cpu,cpuacct:/jobs/one\n"
V2 = "0::/jobs/one\n"


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Puts this process, on eight cores, in the groups `own`, which have the settings `files`."""

    def make(own, files):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(resources, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    return make


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (V2, {"jobs/one/memory.max": "3000000\n", "jobs/memory.max": "max\n"}),
        (V2, {"jobs/one/memory.max": "9000000\n", "jobs/memory.max": "3000000\n"}),
        (V1, {"memory/jobs/one/memory.limit_in_bytes": f"{2**63}", "memory/jobs/memory.limit_in_bytes": "3000000"}),
        (V1, {"memory/memory.limit_in_bytes": "3000000"}),  # a container, which sees its group as the root
    ],
)
def test_the_tightest_cgroup_bounds_the_memory_of_all_processes_together(cgroups, own, files):
    cgroups(own, files)
    assert usable_bytes() == 3_000_000
    check_memory(3_000_000, "this", "shrink it")
    with pytest.raises(CapacityError, match=r"^this needs 4\.5 MB and .* cgroup .* allows 3\.0 MB; shrink it$"):
        check_memory(4_500_000, "this", "shrink it", processes=2)


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        (V2, {"jobs/one/cpu.max": "max 100000\n"}, 8),
        (V2, {"jobs/one/cpu.max": "1600000 100000\n"}, 8),
        (V2, {"jobs/one/cpu.max": "400000 100000\n", "jobs/cpu.max": "250000 100000\n"}, 3),
        (V1, {"cpu,cpuacct/jobs/cpu.cfs_quota_us": "10000", "cpu,cpuacct/jobs/cpu.cfs_period_us": "100000"}, 1),
        (V1, {"cpu,cpuacct/jobs/cpu.cfs_quota_us": "-1", "cpu,cpuacct/jobs/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_affinity_and_quotas_bound_the_cores(cgroups, own, files, cores):
    cgroups(own, files)
    assert usable_cores() == cores


def test_a_system_without_cgroups_has_the_whole_machine(cgroups):
    assert usable_cores() == 8
    with pytest.raises(CapacityError, match=r"needs 1\.0 PB and the machine has"):
        check_memory(10**15, "this", "shrink it")


@pytest.mark.parametrize(("flag", "kind"), [("-v", "RLIMIT_AS"), ("-d", "RLIMIT_DATA")])
def test_what_a_process_holds_counts_against_its_ulimit(flag, kind):
    program = f"""
import resource
from fewbits_base.resources import check_memory, usable_bytes
resource.setrlimit(resource.{kind}, (10**9, 10**9))
held = bytes(600 * 10**6)
bytes(usable_bytes() - 10**7)
check_memory(500 * 10**6, "this", "shrink it", processes=2)
check_memory(500 * 10**6, "that", "shrink it")
"""
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert f"CapacityError: that needs 500.0 MB and ulimit {flag} leaves 3" in error


def test_a_memory_error_becomes_ours():
    with pytest.raises(CapacityError, match=r"^this ran out of memory; shrink it$"), memory_guard("this", "shrink it"):
        bytes(2**62)
