"""Time one encrypted MNIST image on one thread: the native core, the same plan on stock SEAL, and Orion.

    make bench

Each contender runs in a process of its own, one after the other. Orion pins other versions of NumPy and SciPy, so
the first run installs it into .venv-orion. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import fewbits as fb
from fewbits.cli.output import duration, print_table
from fiw.files import write_atomically
from fiw.layers import Conv, Dense

HERE = Path(__file__).parent
MODELS = ("hcnn-mnist-2bit", "lola-mnist-2bit")
ORION = "orion-fhe==1.0.2"
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "GOMAXPROCS"), "1")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=15, help="timed runs, after one that warms up")
    parser.add_argument("--orion-env", type=Path, default=HERE.parent / ".venv-orion")
    parser.add_argument("--output", type=Path, default=HERE / "results" / "latency.json")
    options = parser.parse_args()

    orion_python, repeats = install_orion(options.orion_env), str(options.repeats)
    results = {}
    for model in MODELS:
        commands = {name: [sys.executable, HERE / "time_fewbits.py", model, name] for name in ("native", "seal")}
        commands["orion"] = [orion_python, HERE / "time_orion.py", json.dumps(architecture(fb.pretrained(model)))]
        results[model] = {name: measure(f"{model} on {name}", [*words, repeats]) for name, words in commands.items()}
    versions = [f"{name}=={version(name)}" for name in ("fewbits", "seal-python")]
    record = {"processor": processor(), "versions": [*versions, ORION], "results": results}
    write_atomically(options.output, json.dumps(record, indent=1).encode() + b"\n")
    return 0 if report(results) else 1


def install_orion(folder: Path) -> Path:
    """The Python of an environment that has Orion."""
    python = folder / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", ORION], check=True)
    return python


def architecture(net: fb.Network) -> dict[str, Any]:
    """The layers of a sequential network without its weights, on which Orion's time does not depend."""
    channels, height, width = net.input.shape
    layers: list[dict[str, Any]] = []
    for node in net.nodes:
        layer = node.layer
        layers.append({"kind": layer.kind})
        if isinstance(layer, Conv | Dense):
            layers[-1]["weight"] = layer.weight.shape
        if isinstance(layer, Conv):
            layers[-1]["stride"] = layer.stride[0]
            if any(layer.padding):  # Orion pads both sides alike, so it gets an input that is padded already
                assert len(layers) == 1
                height, width = height + sum(layer.padding[:2]), width + sum(layer.padding[2:])
    return {"input": [channels, height, width], "layers": layers}


def measure(label: str, command: list[Any]) -> dict[str, Any]:
    """Run a contender. Its last line of output is its result."""
    print(f"timing {label}", file=sys.stderr)
    done = subprocess.run(command, env=os.environ | ONE_THREAD, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{label} failed:\n{done.stderr}")
    result: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return result


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.processor())


def report(results: dict[str, dict[str, dict[str, Any]]]) -> bool:
    """Print the table. Returns whether the targets hold."""
    rows, met = [["model", "server", "median", "fastest", "slowest", "against native", "peak memory"]], True
    for model, contenders in results.items():
        medians = {name: statistics.median(result["server_s"]) for name, result in contenders.items()}
        for name, result in contenders.items():
            times = map(duration, (medians[name], min(result["server_s"]), max(result["server_s"])))
            rows.append([model, name, *times, f"{medians[name] / medians['native']:.1f}x", f"{result['peak_mb']} MB"])
        met &= medians["native"] < min(medians["seal"] / 2, medians["orion"]) and contenders["native"]["peak_mb"] < 1000
    print_table(rows, left_columns=2)
    print(f"\nTwice as fast as seal, faster than Orion, and under 1 GB: {'met' if met else 'MISSED'}")
    return met


if __name__ == "__main__":
    raise SystemExit(main())
