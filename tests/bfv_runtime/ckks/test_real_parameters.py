"""Staircases at N = 2^16 and 128-bit security. `make test-large` runs these."""

import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from deep import assert_errors_within_the_model, small_cnn
from networks import sequential

import fewbits as fb
from fiw.layers import Dense, Staircase

pytestmark = pytest.mark.large

FEWBITS = [sys.executable, "-m", "fewbits"]
PEAK = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1).ru_maxrss)"


def test_a_network_is_exact_and_its_errors_stay_within_the_model():
    net = small_cnn()
    plan = fb.compile(net)
    assert (plan.params.n, plan.params.q_bits, plan.scheme, plan.exact) == (2**16, 1728, "ckks", True)
    assert_errors_within_the_model(net, plan)


def test_keys_stream_through_a_small_client_and_ctrl_c_stops_a_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = fb.compile(sequential((1,), (0, 3), *[Staircase([1, 2, 3]), Dense([[-1]], [3])] * 100))
    plan.save("my.plan")
    plan.client_spec.save("my.spec")
    keygen = [*FEWBITS, "keygen", "my.spec", "--secret-key", "my.secret", "--keys", "my.keys"]
    assert int(subprocess.check_output([sys.executable, "-c", PEAK, *keygen]).split()[-1]) * 1024 < 1e9
    assert (tmp_path / "my.keys").stat().st_size == plan.client_spec.key_bytes
    fb.Client.load("my.secret").encrypt(np.array([[2]])).save("my.request")

    command = [*FEWBITS, "run", "my.plan", "my.keys", "my.request", "-o", "out", "--workers", "2"]
    # A shell's job in the background ignores Ctrl-C, and so would its children.
    with psutil.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as run:
        while run.io_counters().read_chars < plan.client_spec.key_bytes and run.poll() is None:
            time.sleep(0.1)
        time.sleep(5)
        run.send_signal(signal.SIGINT)
        assert run.wait(20) in (130, -signal.SIGINT)  # its hundred table calls would take minutes
    assert not (tmp_path / "out").exists()
    (tmp_path / "my.keys").unlink()
