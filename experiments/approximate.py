"""Measure approximate networks: in simulation on all of CIFAR-10's test set, and under encryption on ten images.

python experiments/approximate.py DATA_ROOT resnet20-cifar-aespa
python experiments/approximate.py DATA_ROOT resnet20-silu.npz       DaCapo's state dict
python experiments/approximate.py DATA_ROOT resnet20-cifar-float    that recipe's run, with quant.approximate=true
python experiments/approximate.py DATA_ROOT MODEL... --speed        one image each, beside Lattigo; needs Go and 16 GB
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from bench import heats, referee
from bench.results import FOLDER

import fewbits as fb
from fewbits.approximate_evaluation import compare
from fewbits.evaluation import EngineFactory
from fewbits.loading import load_any_model
from fewbits_base.files import write_atomically

RESULTS = FOLDER / "approximate.json"
SPEED = RESULTS.with_name("approximate-speed.json")
ENCRYPTED, MOST_LOST = 10, 0.003
MOST_BOOTSTRAPS, MOST_BYTES = {"resnet20-silu": 2.2, "resnet20-cifar-aespa": 1.5}, 10e9
_SAMPLE = 1000


def network(name: str, root: Path) -> fb.ApproximateNetwork:
    if not name.endswith(".npz"):
        net = load_any_model(name)
        if not isinstance(net, fb.ApproximateNetwork):
            raise SystemExit(f"{name} is exact; measure it with staircases.py or accuracy.py")
        return net
    from float_models import IMAGENET, silu_resnet20

    sample, model = fb.load_data("cifar10", root=root).train.x[:_SAMPLE], silu_resnet20(Path(name))
    net = fb.from_torch(
        model, (3, 32, 32), (0, 255), mean=IMAGENET["mean"], std=IMAGENET["std"], sample=sample, exact=False
    )
    return replace(net, notes={**net.notes, "dataset": "cifar10"})


def figures(net: fb.ApproximateNetwork, root: Path) -> dict[str, Any]:
    test = fb.load_data("cifar10", root=root).test
    own, simulated = net(x := net.quantize(test.x)), fb.simulate(net, x)
    few = replace(simulated, **{name: getattr(simulated, name)[:ENCRYPTED] for name in ("logits", "left", "flagged")})
    done, spec = compare(few, x[:ENCRYPTED], EngineFactory()), simulated.plan.client_spec
    assert spec.approximation is not None

    def error(found: fb.Simulation) -> float:
        return round(
            float(
                np.sqrt(
                    np.mean(net.dequantize(found.logits - own[: len(found.left)])[~(found.left | found.flagged)] ** 2)
                )
            ),
            4,
        )

    return {
        "n": spec.params.n,
        "bootstraps": simulated.plan.bootstraps,
        "images": len(x),
        "correct_as_floats": int((own.argmax(axis=1) == test.y).sum()),
        "correct_in_simulation": round(simulated.accuracy(test.y) * len(x)),
        "left": int(simulated.left.sum()),
        "flagged": int(simulated.flagged.sum()),
        "missed": int((simulated.left & ~simulated.flagged).sum()),
        "predicted_error": round(spec.approximation.score_error, 4),
        "step": spec.approximation.step * net.output.scale,
        "simulated_error": error(simulated),
        "encrypted_error": error(done.decrypted),
        "encrypted": ENCRYPTED,
        "same_class": int((done.decrypted.logits.argmax(axis=1) == few.logits.argmax(axis=1)).sum()),
        "agrees": done.agrees,
    }


def one_image(net: fb.ApproximateNetwork, root: Path) -> dict[str, Any]:
    """Its memory is that of this process, with the compiler and the client in it."""
    x = net.quantize(fb.load_data("cifar10", root=root).test.x[:1])
    done = compare(fb.simulate(net, x), x, EngineFactory())
    if not done.agrees:
        raise SystemExit("the scores are not those of the simulation")
    spec = done.decrypted.plan.client_spec
    return {
        "plan": spec.plan_id,
        "seconds": round(done.seconds[0], 3),
        "peak_bytes": done.peak_bytes,
        "key_bytes": spec.key_bytes,
    }


def speed(names: list[str], root: Path) -> bool:
    """Times each model in a process of its own. True if the targets hold."""
    ((_, lattigo),) = referee.measure([heats.lattigo("approximate", rounds=2)], Path())
    if "failed" in lattigo:
        raise SystemExit(f"Lattigo did not run: {lattigo['failed']}")
    yardstick, timing = statistics.median(lattigo["server_s"]), [sys.executable, __file__, "--one-image", str(root)]
    found = {Path(name).stem: json.loads(subprocess.check_output([*timing, name])) for name in names}
    for each in found.values():
        each["bootstraps"] = round(each["seconds"] / yardstick, 2)
    print(text := json.dumps({"lattigo_s": round(yardstick, 2), **found}, indent=1))
    write_atomically(SPEED, text.encode() + b"\n")
    return all(
        each["bootstraps"] <= MOST_BOOTSTRAPS.get(name, math.inf) and each["peak_bytes"] < MOST_BYTES
        for name, each in found.items()
    )


def accuracy(name: str, root: Path) -> bool:
    """True if the simulation loses little, and encryption agrees with it."""
    found = figures(network(name, root), root)
    results = (json.loads(RESULTS.read_text()) if RESULTS.exists() else {}) | {Path(name).stem: found}
    write_atomically(RESULTS, json.dumps(results, indent=1).encode() + b"\n")
    print(json.dumps(found, indent=1))
    lost = (found["correct_as_floats"] - found["correct_in_simulation"]) / found["images"]
    return bool(lost <= MOST_LOST and found["agrees"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds CIFAR-10; if it does not, that is downloaded")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--speed", action="store_true", help="time one image of each, beside Lattigo")
    parser.add_argument("--one-image", action="store_true", help="only time one image, and print its figures")
    options = parser.parse_args()
    if options.one_image:
        print(json.dumps(one_image(network(options.models[0], options.root), options.root)))
        return 0
    if options.speed:
        return 0 if speed(options.models, options.root) else 1
    return int(sum(not accuracy(name, options.root) for name in options.models) > 0)


if __name__ == "__main__":
    sys.exit(main())
