"""The compiler's own memory: it is estimated ahead, and a lack of it is a CapacityError."""

import tracemalloc

import pytest
from networks import sequential, ternary

from bfv_runtime.compiler import compile as compiling
from bfv_runtime.compiler.methods import METHODS
from fewbits import compile, pretrained, pretrained_names, width_report
from fewbits_base.errors import CapacityError
from fiw.layers import Conv, Square
from fiw.network import Network


def cnn(side):
    return sequential((8, side, side), (0, 1), Square(), Conv(ternary(0, 8, 8, 3, 3), padding=(1, 1, 1, 1)))


def estimate(monkeypatch, net, **options):
    asked = []
    with monkeypatch.context() as patch:
        patch.setattr(compiling, "check_memory", lambda needed, *_: asked.append(needed))
        compiling.check_compilable(net, compiling.Options(**options))
    return sum(asked)


@pytest.mark.parametrize("goal", ["latency", "throughput"])
def test_the_estimate_is_within_twice_the_peak(goal, monkeypatch):
    net = cnn(48)
    assert net.proven_range  # the proof is kept, and is not the compiler's
    tracemalloc.start()
    try:
        compile(net, goal)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak / 2 < estimate(monkeypatch, net, goal=goal) < 2 * peak


@pytest.mark.parametrize("name", [name for name in pretrained_names() if name.startswith(("hcnn", "lola"))])
def test_a_shipped_model_fits_a_small_laptop(name, monkeypatch):
    assert estimate(monkeypatch, pretrained(name), zero_skipping=False) < 4e9


def test_a_network_that_cannot_fit_is_refused_before_its_proof(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 10**9}))
    monkeypatch.delattr(Network, "proven_range")
    with pytest.raises(CapacityError, match=r"with its [\d,]+ products, needs .* GB and .*; give .* fewer channels"):
        compile(cnn(224))


def test_memory_that_runs_out_anyway_is_a_refusal(monkeypatch):
    def run_out(*_):
        raise MemoryError

    monkeypatch.setattr(METHODS["auto"], "programs", run_out)
    with pytest.raises(CapacityError, match="ran out of memory"):
        compile(cnn(2))
    assert "ran out of memory" in width_report(cnn(2)).refusal
