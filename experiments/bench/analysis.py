"""The tables that say where our time goes, and what each technique buys."""

from bench import cells
from bench.heats import FAST, FASTEST_METHODS, HCNN, LOLA, PADDED, RESNET, WEIGHT_BITS
from bench.players.stages import STAGES
from bench.results import Results, quotient

OPERATIONS = {
    "Products with diagonals, and their baby steps": ("diagonal_products", "rotations", "encode", "encode_for_one_use"),
    "Giant steps, folds and pools": ("rotate_sum",),
    "Squares, and sums of squares": ("square", "squares", "square_sums"),
    "Sums with scalar weights": ("combine",),
    "Dropping primes": ("switch",),
    "Biases, and masking the unused slots": ("add_plain",),
    "Loading and storing ciphertexts": ("load", "store"),
}
_PROFILED = {f"`{model}`": f"{model}/native" for model in (HCNN, LOLA, PADDED)} | {f"`{HCNN}`, batch": "batch/native"}


def profile(results: Results) -> str:
    columns = [_shares(results, name) for name in _PROFILED.values()]
    labels = [*OPERATIONS, "The rest: Python, and checking the request", "Besides: unpacking the request's bytes"]
    return cells.markdown([["Share of the server's time", *_PROFILED], *map(list, zip(labels, *columns, strict=True))])


def _shares(results: Results, name: str) -> list[str]:
    spent = results.get(name, "profile_s")
    if not spent:
        return [cells.MISSING] * (len(OPERATIONS) + 2)
    shares = [sum(spent.get(operation, 0) for operation in group) / spent["all"] for group in OPERATIONS.values()]
    unpacking = quotient(results.median(name, "unpack_s"), results.median(name))
    return list(map(cells.percent, [*shares, 1 - sum(shares), unpacking]))


def stages(results: Results) -> str:
    spent = {model: results.get(f"{model}/native", "stage_s") or {} for model in (RESNET, FAST)}
    table = [["Share of the server's time", *(f"`{model}`" for model in spent)]]
    for stage, label in STAGES.items():
        table.append(
            [label, *(cells.percent(quotient(each.get(stage), sum(each.values()))) for each in spent.values())]
        )
    return cells.markdown(table)


def ntt(results: Results) -> str:
    table = [["", "Time", "Against ours", "Share of the peak"]]
    for label, name in (("fewbits", "ntt/native"), ("SEAL", "ntt/seal"), ("At the FMA peak", "ntt/peak")):
        share = None if name == "ntt/seal" else results.ratio("ntt/peak", name)  # SEAL's works on integers
        against = cells.times(results.ratio(name, "ntt/native"))
        table.append([label, cells.spread(results.get(name, "server_s")), against, cells.percent(share)])
    rate = quotient(results.get("ntt/peak", "multiplications"), results.median("ntt/peak"))
    peak = f"The peak is {cells.number(quotient(rate, 1e9))} billion fused multiply-adds a second on one core."
    return f"{cells.markdown(table)}\n\n{peak}"


def ablation(results: Results) -> str:
    best = min(FASTEST_METHODS, key=lambda method: results.median(f"ablation/{method}") or float("inf"))
    narrow, *wider = WEIGHT_BITS
    rows = [
        ("Low-bit weights", f"{bits} bits in place of {narrow}", work, f"{heat}/{bits} bits", f"{heat}/{narrow} bits")
        for work, heat in (("one image", "weights"), ("a batch", "batch weights"))
        for bits in wider
    ]
    rows += [
        ("Zero skipping", "`zero_skipping=False`", work, f"{heat}/no zero skipping", f"{heat}/{full}")
        for work, heat, full in (("one image", "ablation", "all"), ("a batch", "batch", "native"))
    ]
    rows += [
        ("Hoisting", '`hoisting="single"`', "one image", "ablation/single hoisting", "ablation/all"),
        ("Hoisting", '`hoisting="none"`', "one image", "ablation/no hoisting", "ablation/all"),
        ("The planner", f"`{best}`, the best paper's method", "one image", f"ablation/{best}", "ablation/all"),
        ("Vector kernels", "`FEWBITS_SIMD=portable`", "one image", "ablation/portable", "ablation/all"),
    ]
    table = [["Technique", "Taken away by", "Work", "Server time grows", "N, moduli"]]
    for *words, without, full in rows:
        rings = dict.fromkeys(_ring(results, name) for name in (full, without))
        table.append([*words, cells.times(results.ratio(without, full)), " → ".join(rings)])
    return cells.markdown(table)


def _ring(results: Results, name: str) -> str:
    n, moduli = results.get(name, "n"), results.get(name, "moduli")
    return f"{n}, {moduli}" if n else cells.MISSING
