"""Measure each shipped model, as an integer network, on the full test set of its data.

python experiments/accuracy.py DATA_ROOT
"""

import argparse
import json
import sys
from pathlib import Path
from time import perf_counter
from typing import Any

import fewbits as fb
from fewbits.cli.output import print_table
from fewbits_base.files import write_atomically


def figures(name: str, root: Path) -> dict[str, Any]:
    print(f"measuring {name}", file=sys.stderr)
    net = fb.pretrained(name)
    test = fb.load_data(net.notes["dataset"], root=root).test
    x = net.quantize(test.x)
    start = perf_counter()
    correct = int((net(x).argmax(axis=1) == test.y).sum())
    evaluated = perf_counter()
    proven_bits = net.proven_range.bits
    proved = perf_counter()
    report = fb.analyze(net, x, search=True)
    return {
        "images": len(test),
        "correct": correct,
        "observed_bits": report.observed_bits,
        "found_bits": report.found_bits,
        "proven_bits": proven_bits,
        "interval_bits": report.interval_bits,
        "evaluate_s": round(evaluated - start, 1),
        "prove_s": round(proved - evaluated, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds MNIST and CIFAR-10; what is missing is downloaded")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "results" / "accuracy.json")
    options = parser.parse_args()
    results = {name: figures(name, options.root) for name in fb.pretrained_names()}
    write_atomically(options.output, json.dumps(results, indent=1).encode() + b"\n")
    rows = [[name, *map(str, result.values())] for name, result in results.items()]
    print_table([["model", *next(iter(results.values()))], *rows], left_columns=1)


if __name__ == "__main__":
    main()
