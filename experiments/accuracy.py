"""Measure each shipped model, as an integer network, on the full test set of its data.

python experiments/accuracy.py DATA_ROOT [MODEL...]
"""

import argparse
import json
import sys
from pathlib import Path
from time import perf_counter
from typing import Any

import fewbits as fb
from fewbits_base.files import write_atomically
from fiw.tables import tables


def figures(name: str, root: Path) -> dict[str, Any]:
    print(f"measuring {name}", file=sys.stderr)
    net = fb.pretrained(name)
    test = fb.load_data(net.notes["dataset"], root=root).test
    x = net.quantize(test.x)
    start = perf_counter()
    correct = int((net(x).argmax(axis=1) == test.y).sum())
    evaluated = perf_counter()
    scored = {"images": len(test), "correct": correct, "evaluate_s": round(evaluated - start, 1)}
    if found := tables(net):  # the width of its logits sets no cost
        return scored | {"accumulator_bits": max(table.accumulator.bits for table in found)}
    proven_bits = net.proven_range.bits
    proved = perf_counter()
    report = fb.analyze(net, x, search=True)
    return scored | {
        "observed_bits": report.observed_bits,
        "found_bits": report.found_bits,
        "proven_bits": proven_bits,
        "interval_bits": report.interval_bits,
        "prove_s": round(proved - evaluated, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds MNIST and CIFAR-10; what is missing is downloaded")
    parser.add_argument("models", nargs="*", help="measure only these, and keep the figures of the others")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "results" / "accuracy.json")
    options = parser.parse_args()
    results = json.loads(options.output.read_text()) if options.models else {}
    results |= {name: figures(name, options.root) for name in options.models or fb.pretrained_names()}
    write_atomically(options.output, json.dumps(results, indent=1).encode() + b"\n")
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
