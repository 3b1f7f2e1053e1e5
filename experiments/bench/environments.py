"""The environments of the peers, each of which pins other versions of NumPy or PyTorch, and of our last release."""

import shutil
import subprocess
import sys
from pathlib import Path

from bench.process import PlayerError

PEERS = {
    "orion": ("orion-fhe==1.0.2", "torch==2.16.0", "numpy==2.2.6", "scipy==1.14.1"),
    "tenseal": ("tenseal==0.3.18", "numpy==2.4.6"),
    "concrete": ("concrete-ml==1.9.0", "concrete-python==2.10.0", "torch==2.3.1", "numpy==1.26.4"),
    "openfhe": ("openfhe==1.6.1.0.22.4", "numpy==2.2.6"),
}
_PYTHONS = {"openfhe": "python3.10"}  # where a peer has no wheel for ours
LATTIGO = "Lattigo 6.2.0"  # as players/lattigo/go.mod has it
RELEASE = "13993d6"
"""The commit of the last release. It runs as a peer, from this repository's history."""

_ROOT = Path(__file__).parents[2]
_OF_THE_RELEASE = (f"git+{_ROOT.as_uri()}@{RELEASE}", "pyyaml", f"--constraint={_ROOT / 'constraints.txt'}")
_LIMIT_S = 1800


def peer_python(peer: str, root: Path) -> Path:
    """The Python of the peer's environment under `root`, which is installed first if need be."""
    folder, pins = root.absolute() / peer, _OF_THE_RELEASE if peer == RELEASE else PEERS[peer]
    python, stamp = folder / "bin" / "python", folder / "installed.txt"
    if python.exists() and stamp.exists() and stamp.read_text().splitlines() == list(pins):
        return python
    print(f"installing {pins[0]} into {folder}", file=sys.stderr)
    base = _PYTHONS.get(peer, sys.executable)
    commands: list[list[str | Path]]
    if uv := shutil.which("uv"):
        commands = [[uv, "venv", "--quiet", "--allow-existing", "--python", base, folder]]
        commands += [[uv, "pip", "install", "--quiet", "--python", python, *pins]]
    else:
        commands = [[base, "-m", "venv", folder], [python, "-m", "pip", "install", "--quiet", *pins]]
    try:
        for command in commands:
            subprocess.run(command, check=True, timeout=_LIMIT_S)
    except (subprocess.SubprocessError, FileNotFoundError) as error:
        raise PlayerError(f"{pins[0]} did not install" + f"; it needs {base}" * (peer in _PYTHONS)) from error
    stamp.write_text("\n".join(pins))
    return python
