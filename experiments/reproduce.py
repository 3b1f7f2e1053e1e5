"""Reproduce the papers' tables: train, measure into results/papers/PAPER.json, and refresh the page beside it.

    python experiments/reproduce.py [PAPER ...] --data-root DIR

The work folder keeps what is slow: the training runs, their figures on the test set, and the long run on SEAL. The
same command resumes from there, and so only counts and times anew once that is complete.
"""

import argparse
import json
import logging
import os
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # before NumPy loads: idle threads spend CPU time

from papers import bootstrapped, hyphen, legiest, orion, pages, xuanyuan
from papers.workshop import Workshop

from fewbits.sweep.machine import processor
from fewbits_base.errors import FewbitsError
from fewbits_base.files import write_atomically

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "experiments" / "results" / "papers"
PAPERS = {
    "legiest": legiest.measure,
    "xuanyuan": xuanyuan.measure,
    "orion": orion.measure,
    "hyphen": hyphen.measure,
    "bootstrapped": bootstrapped.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("papers", nargs="*", metavar="PAPER", help=f"{', '.join(PAPERS)}; by default all")
    parser.add_argument("--data-root", type=Path, help="holds MNIST and CIFAR-10; what is missing is downloaded")
    parser.add_argument("--work", type=Path, default=ROOT / "outputs" / "papers", help="default: outputs/papers")
    parser.add_argument("--epochs-factor", type=float, default=1, help="train this many times as long")
    parser.add_argument("--pages-only", action="store_true", help="measure nothing, and use the results as they are")
    options = parser.parse_args()
    if unknown := set(options.papers) - set(PAPERS):
        parser.error(f"{', '.join(sorted(unknown))} is unknown; pick from {', '.join(PAPERS)}")
    if not 0 < options.epochs_factor <= 1000:
        parser.error("--epochs-factor must be over 0, and at most 1000")
    logging.basicConfig(format="%(message)s")
    for name in ("papers", "qat"):
        logging.getLogger(name).setLevel(logging.INFO)

    shop = Workshop(options.work, options.data_root, options.epochs_factor)
    for paper in options.papers or PAPERS:
        path = RESULTS / f"{paper}.json"
        if not options.pages_only:
            result = {"processor": processor(), **PAPERS[paper](shop)}
            write_atomically(path, json.dumps(result, indent=1, ensure_ascii=False).encode() + b"\n")
        pages.refresh(paper, json.loads(path.read_bytes()), RESULTS)
        print(f"refreshed {RESULTS / paper}.md", flush=True)


if __name__ == "__main__":
    try:
        main()
    except FewbitsError as error:
        raise SystemExit(str(error)) from None
