"""Write the benchmark's tables into the manual's page on performance, and into the scorecard."""

from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench import analysis, blocks, cells, comparison, deep, studies, targets, wire_figures
from bench.results import Results
from fewbits_base.files import read_bytes, write_atomically

PAGE, PLOT, SCORECARD = "performance.md", "performance.svg", "README.md"


def write(results: Results, docs: Path, experiments: Path) -> None:
    from bench.plot import plot  # Matplotlib is slow to import

    for page in (docs / PAGE, experiments / SCORECARD):
        write_atomically(page, filled(read_bytes(page, 2**20).decode(), results).encode())
    write_atomically(docs / PLOT, plot(results))
    write_atomically(docs / "batches.svg", wire_figures.plot())


def filled(page: str, results: Results) -> str:
    return blocks.fill(page, lambda name: _block(name, results))


def _block(name: str, results: Results) -> str:
    """A block's table; then which of its contenders failed, and which ran on another machine than the page names."""
    results.consulted.clear()
    paragraphs, elsewhere = [_BLOCKS[name](results)], defaultdict[str, list[str]](list)
    for contender in sorted(results.consulted):
        entry = results.entries[contender]
        if "failed" in entry:
            paragraphs.append(f"`{contender}` failed: {cells.literal(entry['failed'])}.")
        elif (machine := results.runs[entry["run"]]["machine"]) != _main_run(results).get("machine", machine):
            elsewhere[machine].append(f"`{contender}`")
    for machine, names in elsewhere.items():
        paragraphs.append(f"{'These' if len(names) == len(results.consulted) else ', '.join(names)} ran on {machine}.")
    return "\n\n".join(paragraphs)


def _main_run(results: Results) -> dict[str, Any]:
    """The facts of the run that gave most of the comparison."""
    names = {name for contenders in comparison.WORKS.values() for name in contenders.values()}
    counts = Counter(entry["run"] for name, entry in results.entries.items() if name in names)
    return results.runs[max(sorted(counts), key=counts.__getitem__)] if counts else {}


def _hardware(results: Results) -> str:
    if not (facts := _main_run(results)):
        return "The benchmark has not run yet."
    return f"The figures come from {facts['machine']}, with {', '.join(facts['versions'])}."


_BLOCKS: dict[str, Callable[[Results], str]] = {
    "targets": lambda results: cells.markdown(targets.table(results)),
    "times": comparison.times,
    "sizes": comparison.sizes,
    "peers-wins": comparison.peers_wins,
    "predictions": comparison.predictions,
    "profile": analysis.profile,
    "ntt": analysis.ntt,
    "ablation": analysis.ablation,
    "test-sets": studies.whole_test_sets,
    "methods": studies.methods,
    "kernels": studies.kernels,
    "architectures": studies.architectures,
    "scaling": studies.scaling,
    "service": studies.service,
    "wire": lambda _: wire_figures.table(),
    "wire-targets": lambda _: cells.markdown(wire_figures.targets()),
    "staircases": deep.networks,
    "parts": deep.parts,
    "stages": analysis.stages,
    "approximate": studies.approximate,
    "hardware": _hardware,
}
