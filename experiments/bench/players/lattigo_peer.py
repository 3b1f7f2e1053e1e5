"""Lattigo's bootstrap. This builds the player, which is in Go, and then becomes it."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

if __name__ == "__main__":
    if not shutil.which("go"):
        raise SystemExit("Lattigo needs Go 1.24 or later; install it")
    program = Path(tempfile.mkdtemp(), "lattigo")  # the referee clears TMPDIR
    subprocess.run(["go", "build", "-o", program, "."], cwd=Path(__file__).with_name("lattigo"), check=True)
    os.execv(program, [str(program)])
