"""These tests need only a plain install, pytest and Hypothesis, so that they can run under the sanitizers."""

import pytest

from bfv_runtime import _core


@pytest.fixture(params=_core.instruction_sets())
def simd(request):
    """Each instruction set that this processor runs."""
    return request.param
