"""Slot arithmetic against slots that are really moved, with BFV's two rows and with one."""

from functools import reduce
from itertools import product

import numpy as np
import pytest

from bfv_runtime.schemes.geometry import SlotGeometry

pytestmark = pytest.mark.parametrize("geometry", [SlotGeometry(16, rows=1), SlotGeometry(16, rows=2)], ids=repr)


def moved(geometry, rotations):
    """The slot that each value came from."""
    return reduce(geometry.rotated, rotations, np.arange(geometry.slots)).tolist()


@pytest.mark.parametrize("bitwise", [False, True])
def test_the_rotations_of_an_amount_move_slots_as_rotate_says(geometry, bitwise):
    for amount in range(geometry.slots):
        rotations = geometry.split(amount, bitwise)
        assert max(rotations) <= geometry.swap
        assert not bitwise or all(rotation.bit_count() <= 1 for rotation in rotations)
        assert moved(geometry, rotations) == geometry.rotate(np.arange(geometry.slots), by=amount).tolist()


def test_the_inverse_undoes_an_amount(geometry):
    for amount in range(geometry.slots):
        there, back = geometry.split(amount), geometry.split(geometry.inverse(amount))
        assert moved(geometry, there + back) == list(range(geometry.slots))


def test_the_distance_brings_a_source_to_its_landing_whatever_their_ciphertexts(geometry):
    for landing, source in product(range(2 * geometry.slots), repeat=2):
        rotations = geometry.split(geometry.distance(landing, source))
        assert moved(geometry, rotations)[landing % geometry.slots] == source % geometry.slots
