"""The pieces of a table call, on plain numbers."""

import hashlib
import math

import numpy as np
import pytest

from bfv_runtime.compiler.ckks.tables import Tables
from bfv_runtime.compiler.frontend.functions import StepFunction, series_for
from bfv_runtime.program import Lookup, series
from bfv_runtime.program.bootstrap import TURNS, exponential_terms
from bfv_runtime.program.deviations import _SERIES
from bfv_runtime.program.transforms import factors, folded_factors
from bfv_runtime.schemes.ckks import chain
from bfv_runtime.schemes.embedding import to_coefficients
from bfv_runtime.schemes.seeds import public_limb
from fiw.tables import max_gated_extent, max_span


def evaluated(coefficients):
    """A polynomial's value at each slot's point."""
    n = len(coefficients)
    points = np.exp(1j * np.pi * np.array([pow(5, j, 2 * n) for j in range(n // 2)]) / n)
    return np.polynomial.polynomial.polyval(points, coefficients)


@pytest.mark.parametrize(("period", "size"), [(1, 2.0**40), (64, 2.0**40), (256, 2.0**70)])
def test_a_plaintext_has_its_slots_over_and_over(period, size):
    slots = np.random.default_rng(0).normal(size=(1, period, 2)) @ [size, 1j * size]
    (coefficients,), factor = to_coefficients(slots)
    spread = np.zeros(512)
    spread[:: 512 // len(coefficients)] = coefficients * factor
    assert np.abs(coefficients).max() <= 2**47
    np.testing.assert_allclose(evaluated(spread), np.resize(slots, 256), atol=size * 2**-34)


def through(x, transform, babies):
    for factor in transform:
        diagonals, total = factor.diagonals(babies), 0
        for start in reversed(range(0, factor.count, babies)):
            row = enumerate(diagonals[start : start + babies])
            total = np.roll(total, -babies * factor.stride)
            total = total + sum(
                np.resize(diagonal, len(x)) * np.roll(x, -baby * factor.stride) for baby, diagonal in row
            )
        x = total
    return x


@pytest.mark.parametrize(("bits", "babies"), [(6, 2), (8, 3), (10, 11)])
def test_the_transforms_take_slots_to_coefficients_and_back(bits, babies):
    x = np.random.default_rng(0).normal(size=2**bits)
    down = factors(len(x), to_slots=False)
    reversed_bits = x.reshape([2] * bits).transpose().ravel()
    wanted = np.roll(evaluated(np.append(reversed_bits, 0 * x)), 1 - down[1].period)
    np.testing.assert_allclose(through(x, down, babies), wanted, atol=1e-8)
    np.testing.assert_allclose(through(wanted, factors(len(x), to_slots=True), babies), len(x) * x, atol=1e-6)


@pytest.mark.parametrize(("bits", "babies"), [(6, 2), (8, 3), (10, 11)])
def test_the_folded_transforms_keep_real_slots_in_the_even_coefficients(bits, babies):
    x = np.random.default_rng(0).normal(size=2**bits)
    down, up = (folded_factors(len(x), to_slots) for to_slots in (False, True))
    (coefficients,), factor = to_coefficients(through(x, down, babies)[None] * 2.0**30)
    even = coefficients * factor / 2.0**30 * (np.arange(2 * len(x)) % 2 == 0)
    np.testing.assert_allclose(np.sort(np.abs(even[::2])), np.sort(np.abs(x)) / 2, atol=1e-6)
    back = through(np.roll(evaluated(even), (1 << down[-1].low) - (1 << up[0].low)), up, babies)
    np.testing.assert_allclose(back.real, len(x) / 4 * x, atol=1e-4)


@pytest.mark.parametrize(("nested", "masks"), [(False, (3, 4, 24)), (True, (3, 4, 8, 16))])
def test_the_exponential_holds_for_every_number_of_turns_that_a_raise_can_give(nested, masks):
    turns = np.linspace(-TURNS, TURNS, 5001)
    powers = [1, *(2 * np.cos(k * np.arccos(turns / TURNS)) for k in range(1, 32))]
    terms = exponential_terms(32, 3, nested)
    value = sum(term * math.prod(powers[k & mask] for mask in masks) for k, (term,) in enumerate(terms))
    assert np.abs(value**8 - np.exp(2j * np.pi * turns)).max() < _SERIES


def looked_up(function, x):
    """The table's outputs for real inputs, and how it responds to errors."""
    found = Tables.of([function], series_for([function]), unit=1)
    fields = {name: getattr(found, name) for name in ("tables", "ends", "period", "guard")}
    step = Lookup(layer="", sources=(0,), places=np.array([[0, -1]]), **fields)
    assert step.is_sound(1)
    turns = [(x - found.starts[0]) / period for period in (step.period, step.degree)]
    values = [
        2 * np.polynomial.polynomial.polyval(np.exp(2j * np.pi * each), terms).real
        for each, terms in zip(turns, series.spectra(step), strict=False)
    ]
    first, height = series.gate_terms(step)
    return first + values[0] * (height - (1 - values[0]) * values[1]) if step.guard else values[0], series.response(
        step
    )


@pytest.mark.parametrize(
    ("extent", "span"),
    [(3, 1), (2048, 2000), (2049, 0), (max_gated_extent(12, 256), max_span(12, 256)), (max_gated_extent(15), 866)],
)
@pytest.mark.parametrize("place", [0, 0.4, 1])
def test_a_table_is_right_and_flat_on_its_whole_range_wherever_its_thresholds_lie(extent, span, place):
    rng, low = np.random.default_rng(extent), -extent // 3
    first = low + 1 + round(place * (extent - 2 - span))
    thresholds = np.sort([first, first + span, *rng.integers(first, first + span + 1, 13)])
    levels = 5 + np.cumsum(rng.choice([1, 1, 2, -1], 16))
    x = np.arange(low, low + extent)
    wanted = levels[(x[:, None] >= thresholds).sum(axis=1)]
    function = StepFunction.of(low, low + extent - 1, thresholds, levels)
    exact, response = looked_up(function, x)
    assert np.abs(exact - wanted).max() <= response.leak[0] + 1e-8 < 2**-11
    error = 2.0**-8
    assert np.abs(looked_up(function, x + error)[0] - exact).max() <= 1.1 * response.per_square[0] * error**2 + 2**-18


def test_the_public_half_of_a_key_is_the_stream_that_the_page_gives():
    seed, prime = bytes(range(32)), 2**48 - 2**34  # far enough from 2^48 that some words are passed over
    stream = hashlib.shake_128(b"fewbits key" + seed + b"\3" + prime.to_bytes(6, "little")).digest(6 * 2**17)
    words = [int.from_bytes(stream[at : at + 6], "little") for at in range(0, len(stream), 6)]
    assert (
        public_limb(seed, 3, prime, 2**16).tolist()
        == [word for word in words if word < prime][: 2**16]
        != words[: 2**16]
    )
    assert min(chain(2**16)) > 2**48 - 2**28
