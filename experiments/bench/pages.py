"""Fill the blocks of the manual that lie between `<!-- begin NAME -->` and `<!-- end -->`."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from bench import analysis, cells, comparison, studies, targets
from bench.results import Results
from fewbits_base.files import read_bytes, write_atomically

PAGES, PLOT = ("performance.md", "planner.md"), "performance.svg"
_BLOCK = re.compile(r"(?s)(<!-- begin ([\w-]+) -->\n).*?(<!-- end -->)")


def write(results: Results, docs: Path) -> None:
    from bench.plot import plot  # Matplotlib is slow to import

    for page in PAGES:
        write_atomically(docs / page, filled(read_bytes(docs / page, 2**20).decode(), results).encode())
    write_atomically(docs / PLOT, plot(results))


def filled(page: str, results: Results) -> str:
    return _BLOCK.sub(lambda found: f"{found[1]}\n{_block(found[2], results)}\n\n{found[3]}", page)


def _block(name: str, results: Results) -> str:
    """Its table; then which of its contenders failed, and which come from another run than the main one."""
    results.consulted.clear()
    paragraphs = [_BLOCKS[name](results)]
    entries = {contender: results.entries[contender] for contender in sorted(results.consulted)}
    for contender, entry in entries.items():
        if "failed" in entry:
            paragraphs.append(f"`{contender}` failed: {cells.literal(entry['failed'])}.")
    for run in sorted({entry["run"] for entry in entries.values()} - {_main_run(results)}):
        names = [f"`{contender}`" for contender, entry in entries.items() if entry["run"] == run]
        which = "This table comes" if len(names) == len(entries) else f"The figures of {', '.join(names)} come"
        paragraphs.append(f"{which} from a separate run ({_described(run, results)}).")
    return "\n\n".join(paragraphs)


def _main_run(results: Results) -> str | None:
    """The one that gave most of the comparison."""
    names = {name for contenders in comparison.WORKS.values() for name in contenders.values()}
    counts = Counter(entry["run"] for name, entry in results.entries.items() if name in names)
    return max(sorted(counts), key=counts.__getitem__, default=None)


def _described(run: str, results: Results) -> str:
    machine, main = results.runs[run]["machine"], results.runs.get(_main_run(results) or run, {})
    elsewhere = f", on {machine}" if machine != main["machine"] else ""
    return f"{run[:10]} {run[11:16]} UTC, at commit {results.runs[run]['commit']}{elsewhere}"


def _hardware(results: Results) -> str:
    if (run := _main_run(results)) is None:
        return "The benchmark has not run yet."
    facts = results.runs[run]
    rows = [["Machine", facts["machine"]], ["Software", ", ".join(facts["versions"])]]
    return cells.markdown([["", ""], *rows, ["Run", _described(run, results)]])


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
    "hardware": _hardware,
}
