"""Each folder of the core includes only from itself and from the layers below it."""

import re
from pathlib import Path

import pytest

CORE = Path(__file__).parents[3] / "bfv_runtime" / "core"
LAYERS = {
    "kernels": 0,
    "ring": 1,
    "rlwe": 2,
    "bfv": 3,
    "ckks": 3,
    "bindings": 4,
}  # schemes share a number, and so stay apart


def test_every_source_is_in_a_layer():
    assert {path.parent for path in CORE.rglob("*.?pp")} == {CORE / folder for folder in LAYERS}


@pytest.mark.parametrize("folder", LAYERS)
def test_includes_point_downwards(folder):
    allowed = {folder} | {other for other in LAYERS if LAYERS[other] < LAYERS[folder]}
    headers = {path.relative_to(CORE).as_posix() for path in CORE.glob("*/*.hpp") if path.parent.name in allowed}
    for path in (CORE / folder).glob("*.?pp"):
        assert set(re.findall(r'#include ["<](.*\.hpp)', path.read_text())) <= headers, path.name
