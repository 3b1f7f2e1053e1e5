"""The tables of the networks with staircases, and of their parts against the peers."""

import json
import statistics

from bench import cells
from bench.heats import FAST, RESNET
from bench.results import FOLDER, Results, quotient


def bootstraps(results: Results, model: str) -> float | None:
    """A model's time, in the bootstraps of Lattigo that took turns with it."""
    return results.ratio(f"{model}/native", f"{model}/lattigo")


def two_workers(results: Results, model: str) -> float | None:
    return results.ratio(f"{model} by workers/native", f"{model} by workers/two workers")


def networks(results: Results) -> str:
    head = ["Model", "Table calls", "Server", "L", "Time in L", "Two workers gain", "Set-up", "Keys", "Request"]
    table = [[*head, "Server's memory"]]
    for model in (RESNET, FAST):
        name = f"{model}/native"
        row = [f"`{model}`", cells.whole(results.get(name, "table_calls"))]
        row += [cells.spread(results.get(each, "server_s")) for each in (name, f"{model}/lattigo")]
        row += [cells.number(bootstraps(results, model)), cells.times(two_workers(results, model))]
        row += [cells.seconds(results.median(name, "setup_s"))]
        table.append([*row, *(cells.size(results.get(name, f"{what}_bytes")) for what in ("key", "request", "server"))])
    records = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("staircases/*.json"))}
    exact = (f"{each['exact']} of {each['run']['inputs']} for `{name}`" for name, each in records.items())
    return f"{cells.markdown(table)}\n\nIn that check, the inputs with every logit exact are {', '.join(exact)}."


PARTS = {
    "A bootstrap of 32,768 complex slots": ("bootstrap/native", "Lattigo", "bootstrap/lattigo"),
    "An 8-bit table on 32,768 values": ("table/native", "OpenFHE", "table/openfhe"),
    "A 2-bit MLP, one image": ("tfc/native", "Concrete ML", "tfc/concrete"),
}
"""Work -> our contender, and a peer's label and contender."""


def parts(results: Results) -> str:
    table = [["Work", "fewbits", "Peer", "Its time", "Against fewbits", "Our result", "Its result"]]

    def row(work: str, ours: str, seconds: float | None, label: str, peer: str) -> list[str]:
        against = cells.times(quotient(results.median(peer), seconds))
        times = [cells.seconds(seconds), label, cells.seconds(results.median(peer)), against]
        return [work, *times, _result(results, ours), _result(results, peer)]

    table += [row(work, ours, results.median(ours), *peer) for work, (ours, *peer) in PARTS.items()]
    batch = f"The same, per image of a batch of {cells.whole(results.get('tfc/batch', 'images'))}"
    table.append(row(batch, "tfc/batch", results.per_image("tfc/batch"), "Concrete ML", "tfc/concrete"))
    ran = results.get("tfc/concrete", "ran")
    return cells.markdown(table) + (f"\n\nConcrete ML ran {ran}." if ran else "")


def _result(results: Results, name: str) -> str:
    if bits := results.get(name, "bits"):
        return f"{statistics.median(bits):.1f} bits; {min(results.get(name, 'worst_bits')):.1f} at worst"
    return cells.error(results.get(name, "error"))
