"""The tables and pictures of results/papers/, from the results. The papers' own figures are in these modules."""

import io
from collections.abc import Callable, Mapping
from pathlib import Path

from bench import blocks
from matplotlib.figure import Figure

from fewbits_base.files import write_atomically

from ..workshop import Record
from . import bootstrapped, hyphen, legiest, orion, xuanyuan

TABLES: Mapping[str, Mapping[str, Callable[[Record], str]]] = {
    "legiest": legiest.TABLES,
    "xuanyuan": xuanyuan.TABLES,
    "orion": orion.TABLES,
    "hyphen": hyphen.TABLES,
    "bootstrapped": bootstrapped.TABLES,
}
PICTURES: Mapping[str, Callable[[Record], Figure]] = {"legiest": legiest.figure_1, "xuanyuan": xuanyuan.figure_2}


def filled(page: str, paper: str, result: Record) -> str:
    """The page, with a fresh table between each `<!-- begin NAME -->` and the next `<!-- end -->`."""
    tables = {**TABLES[paper], "machine": _machine}
    if (found := sorted(blocks.names_in(page))) != sorted(tables):
        raise SystemExit(f"the page on {paper} has the blocks {found}; give it each of {sorted(tables)} once")
    return blocks.fill(page, lambda name: tables[name](result))


def refresh(paper: str, result: Record, folder: Path) -> None:
    """Rewrite the paper's page in `folder`, and its picture."""
    page = folder / f"{paper}.md"
    write_atomically(page, filled(page.read_text(encoding="utf-8"), paper, result).encode())
    if paper in PICTURES:
        picture = io.BytesIO()
        PICTURES[paper](result).savefig(picture, format="png", dpi=110, metadata={"Software": None})
        write_atomically(folder / f"{paper}.png", picture.getvalue())


def _machine(result: Record) -> str:
    return f"Our times are the server's CPU time for one input, on one thread ({result['processor']})."
