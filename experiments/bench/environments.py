"""The peers' environments. Each pins other versions of NumPy, SciPy or PyTorch, so each has its own."""

import shutil
import subprocess
import sys
from pathlib import Path

from bench.process import PlayerError

PEERS = {
    "orion": ("orion-fhe==1.0.2", "torch==2.16.0", "numpy==2.2.6", "scipy==1.14.1"),
    "tenseal": ("tenseal==0.3.18", "numpy==2.4.6"),
    "concrete": ("concrete-ml==1.9.0", "concrete-python==2.10.0", "torch==2.3.1", "numpy==1.26.4"),
}
_LIMIT_S = 1800


def peer_python(peer: str, root: Path) -> Path:
    """The Python of the peer's environment under `root`, which is installed first if need be."""
    folder, pins = root.absolute() / peer, PEERS[peer]
    python, stamp = folder / "bin" / "python", folder / "installed.txt"
    if python.exists() and stamp.exists() and stamp.read_text().split() == list(pins):
        return python
    print(f"installing {pins[0]} into {folder}", file=sys.stderr)
    commands: list[list[str | Path]]
    if uv := shutil.which("uv"):
        commands = [[uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, folder]]
        commands += [[uv, "pip", "install", "--quiet", "--python", python, *pins]]
    else:
        commands = [[sys.executable, "-m", "venv", folder], [python, "-m", "pip", "install", "--quiet", *pins]]
    try:
        for command in commands:
            subprocess.run(command, check=True, timeout=_LIMIT_S)
    except subprocess.SubprocessError as error:
        raise PlayerError(f"{pins[0]} did not install") from error
    stamp.write_text("\n".join(pins))
    return python
