"""The NEON kernels under QEMU, against the portable ones, which the other tests hold against the formulas."""

import shutil
import subprocess
from pathlib import Path

import pytest

CORE = Path(__file__).parents[3] / "bfv_runtime" / "core"
COMPILER, EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"


@pytest.mark.skipif(not all(map(shutil.which, (COMPILER, EMULATOR))), reason=f"it needs {COMPILER} and {EMULATOR}")
def test_the_neon_kernels_agree_with_the_portable_ones(tmp_path):
    sources = [CORE / f"{name}.cpp" for name in ("kernels/neon", "kernels/portable", "ring/limbs", "ring/prime")]
    flags = [
        "-std=c++20",
        "-O2",
        "-static",
        "-ffp-contract=off",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-DKERNELS=kNeonKernels",
    ]
    program = tmp_path / "compare"
    main = Path(__file__).with_name("compare_kernels.cpp")
    subprocess.run([COMPILER, *flags, f"-I{CORE}", main, *sources, "-o", program], check=True)
    assert subprocess.run([EMULATOR, program], capture_output=True, text=True).stdout == "neon agrees\n"
