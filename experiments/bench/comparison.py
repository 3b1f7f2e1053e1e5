"""The tables that set the contenders side by side."""

from collections.abc import Iterator

from bench import cells, deep
from bench.heats import FAST, HCNN, LOLA, OTHER_MODELS, PADDED, RESNET
from bench.results import Results, quotient

LABELS = {
    "native": "fewbits",
    "two workers": "fewbits, two workers",
    "in 2 GB": "fewbits, `max_memory=2e9`",
    "seal": "our plan on SEAL",
    "orion": "Orion",
    "tenseal": "TenSEAL",
    "concrete": "Concrete ML",
}
PEERS = ("orion", "tenseal", "concrete")


def _entrants(heat: str, *entrants: str) -> dict[str, str]:
    return {LABELS[entrant]: f"{heat}/{entrant}" for entrant in entrants}


ONE_IMAGE = {
    **{
        f"`{model}`": _entrants(model, "native", "two workers", "seal", "orion")
        | {"Legiest's method on SEAL": f"{model} by legiest/seal"}
        for model in (HCNN, LOLA)
    },
    f"`{PADDED}`": _entrants(PADDED, "native", "two workers", "in 2 GB") | _entrants(f"{PADDED} alone", "orion"),
    "TenSEAL's tutorial": _entrants("tenseal-tutorial", "native", "tenseal"),
    "`lola-small`": _entrants("lola-small", "native", "concrete"),
}
"""Work -> label -> contender. The others are held against the first."""

WORKS = {
    **ONE_IMAGE,
    **{f"`{model}`": _entrants(model, "native") for model in OTHER_MODELS},
    f"`{HCNN}`, batch": _entrants("batch", "native", "two workers", "seal"),
    f"`{LOLA}`, batch": _entrants("lola batch", "native"),
    "`hcnn-mnist-4bit`, batch, three moduli": _entrants("odd batch", "native", "two workers"),
}
_LONG_WORKS = {
    "`hcnn-cifar-2bit`, batch": _entrants("cifar batch/1", "native") | _entrants("cifar batch/2", "two workers")
}


def times(results: Results) -> str:
    head = ["Work", "Contender", "Server", "Against fewbits", "Client", "Set-up", "Rounds", "CPU / wall", "Error"]
    table, notes = [head], []
    for work, label, name, first in _rows(results):
        server, client, set_up = (results.get(name, figure) for figure in ("server_s", "client_s", "setup_s"))
        row = [work, label, cells.spread(server), cells.times(results.ratio(name, first))]
        row += [cells.spread(client), cells.spread(set_up), cells.whole(len(server) if server else None)]
        table.append(
            [*row, cells.number(results.median(name, "cpu_per_wall")), cells.error(results.get(name, "error"))]
        )
        if ran := results.get(name, "ran"):
            notes.append(f"{label} ran {ran}.")
    return "\n\n".join([cells.markdown(table), *notes])


def sizes(results: Results) -> str:
    table = [["Work", "Contender", "N", "log q", "Moduli", "Keys", "Request", "Response", "Peak memory"]]
    for work, label, name, _ in _rows(results):
        if label in (LABELS["two workers"], LABELS["seal"]):  # the same plan as in the row before
            continue
        row = [work, label, *(cells.whole(results.get(name, figure)) for figure in ("n", "q_bits", "moduli"))]
        row += [cells.size(results.get(name, figure)) for figure in ("key_bytes", "request_bytes", "response_bytes")]
        table.append([*row, cells.size(_peak_bytes(results, name))])
    return cells.markdown(table)


def peers_wins(results: Results) -> str:
    """Every measure by which a peer is ahead."""
    measures = {
        "server time": lambda name: results.median(name),
        "client time": lambda name: results.median(name, "client_s"),
        "set-up time": lambda name: results.median(name, "setup_s"),
        "peak memory": lambda name: _peak_bytes(results, name),
        "keys": lambda name: results.get(name, "key_bytes"),
        "request": lambda name: results.get(name, "request_bytes"),
        "response": lambda name: results.get(name, "response_bytes"),
        "error": lambda name: (bits := results.median(name, "bits")) and 2**-bits,
    }
    table = [["Work", "Peer", "Where it takes less, and how many times"]]
    duels = [
        (work, contenders[LABELS["native"]], label, contenders[label])
        for work, contenders in ONE_IMAGE.items()
        for label in filter(contenders.__contains__, map(LABELS.__getitem__, PEERS))
    ]
    for work, ours, label, peer in (*duels, *((work, *each) for work, each in deep.PARTS.items())):
        leads = {what: quotient(measure(ours), measure(peer)) for what, measure in measures.items()}
        wins = [f"{what} {cells.times(lead)}" for what, lead in leads.items() if lead and lead > 1]
        table.append([work, label, ", ".join(wins) or ("nowhere" if any(leads.values()) else cells.MISSING)])
    return cells.markdown(table)


def predictions(results: Results) -> str:
    table = [["Work", "Error of the predicted time", "Error of the predicted memory"]]
    works = {work: contenders[LABELS["native"]] for work, contenders in WORKS.items()}
    for work, name in (works | {f"`{model}`": f"{model}/native" for model in (RESNET, FAST)}).items():
        time, memory, peak = (results.get(name, key) for key in ("predicted_s", "predicted_bytes", "server_bytes"))
        grown = peak and peak - results.get(name, "idle_bytes")
        errors = (quotient(time, results.median(name)), quotient(memory, grown))
        table.append([work, *(cells.MISSING if error is None else f"{error - 1:+.0%}" for error in errors)])
    return cells.markdown(table)


def _rows(results: Results) -> Iterator[tuple[str, str, str, str]]:
    """The work (named in its first row), the label, the contender, and the work's first contender."""
    measured = {work: names for work, names in _LONG_WORKS.items() if results.entries.keys() & names.values()}
    for work, contenders in (WORKS | measured).items():
        first = next(iter(contenders.values()))
        yield from ((work if name == first else "", label, name, first) for label, name in contenders.items())


def _peak_bytes(results: Results, name: str) -> int | None:
    peak: int | None = results.get(name, "server_bytes") or results.get(name, "process_bytes")
    return peak
