"""All that needs no running Ray."""

import pytest
from networks import sequential, ternary

from bfv_runtime.backends.native import NativeBackend
from bfv_runtime.backends.seal import SealBackend
from bfv_runtime.cluster import ClusterError
from bfv_runtime.cluster.placement import PROCESS_BYTES, Room, place
from bfv_runtime.compiler.compile import compile
from bfv_runtime.errors import ParameterError
from bfv_runtime.server.engine import Engine
from fewbits_base.errors import CapacityError, MissingExtraError
from fiw.layers import Dense, Square

PLENTY = 2**40


@pytest.fixture(scope="module")
def plan():
    return compile(sequential((4,), (0, 3), Dense(ternary(0, 3, 4), [1, 2, 3]), Square()))


def cores(rooms):
    return [(room.node_id, room.cores) for room in rooms]


def test_threads_share_one_worker_on_each_node(plan):
    rooms = place(plan, NativeBackend, [Room("head", 0, PLENTY), Room("a", 4, PLENTY), Room("b", 2, PLENTY)], None)
    assert cores(rooms) == [("a", 4), ("b", 2)]
    assert [room.memory_bytes - PROCESS_BYTES for room in rooms] == [plan.peak_bytes(4), plan.peak_bytes(2)]


def test_a_limit_is_spread_over_the_nodes(plan):
    nodes = [Room("a", 8, PLENTY), Room("b", 1, PLENTY), Room("c", 8, PLENTY)]
    assert cores(place(plan, NativeBackend, nodes, 6)) == [("a", 3), ("b", 1), ("c", 2)]
    assert cores(place(plan, SealBackend, nodes, 4)) == [("a", 1), ("a", 1), ("b", 1), ("c", 1)]


def test_no_node_gets_more_than_its_memory_holds(plan):
    one, three = (PROCESS_BYTES + plan.peak_bytes(workers) for workers in (1, 3))
    assert cores(place(plan, NativeBackend, [Room("a", 8, three), Room("b", 8, one - 1)], None)) == [("a", 3)]
    assert cores(place(plan, SealBackend, [Room("a", 8, 3 * one - 1)], None)) == [("a", 1), ("a", 1)]


def test_a_cluster_with_no_room_is_refused(plan):
    with pytest.raises(CapacityError, match=r"needs 0\.3 GB .* has over 0\.1 free"):
        place(plan, NativeBackend, [Room("head", 0, PLENTY), Room("a", 8, 10**8)], None)
    with pytest.raises(ClusterError, match="no free core"):
        place(plan, NativeBackend, [Room("head", 0, PLENTY)], None)


@pytest.fixture
def without_ray(monkeypatch):
    """So that no address, however it is read, reaches Ray from here."""
    monkeypatch.setattr("fewbits_base.extras.has_extra", lambda extra: False)


@pytest.mark.usefixtures("without_ray")
@pytest.mark.parametrize("address", ["", "local", "head", ":1", "head:", "head:x", "head:99999", "ray://head:1", 1])
def test_an_address_that_names_no_running_cluster_is_refused(plan, address):
    with pytest.raises(ParameterError, match="give the HOST:PORT"):
        Engine(plan, ray=address)


@pytest.mark.usefixtures("without_ray")
def test_the_missing_extra_is_named(plan):
    with pytest.raises(MissingExtraError, match="needs the 'ray' extra"):
        Engine(plan, ray="auto")
