"""The tables of the long studies, and those of the records that `fewbits eval` and service.py left."""

import json

from bench import cells
from bench.heats import ARCHITECTURES, KERNELS, PAPERS_METHODS, WIDENINGS, WITH_SQUARES
from bench.results import FOLDER, Results, quotient


def methods(results: Results) -> str:
    models = sorted(WITH_SQUARES, key=lambda model: "cifar" in model)
    table = [["Method", *(f"`{model}`" for model in models)]]
    table += [[f"`{method}`", *(_slowdown(results, model, method) for model in models)] for method in PAPERS_METHODS]
    return cells.markdown(table)


def _slowdown(results: Results, model: str, method: str) -> str:
    forced, automatic = (f"methods/{model}/{each}/native" for each in (method, "auto"))
    if results.get(forced, "server_s") or not (predicted := results.get(forced, "predicted_s")):
        return cells.times(results.ratio(forced, automatic))
    return f"({cells.times(quotient(predicted, results.get(automatic, 'predicted_s')))})"


def kernels(results: Results) -> str:
    table = [["Method", *(f"{kernel}x{kernel}" for kernel in KERNELS)]]
    for method in ("coefficient", "orion-partitioned"):
        table.append([f"`{method}`", *(cells.seconds(results.median(f"kernels/{k}/{method}")) for k in KERNELS)])
    return cells.markdown(table)


def architectures(results: Results) -> str:
    table = [["Architecture", "Proven bits", "N", "Moduli", "Rotations", "Predicted memory"]]
    for label in (*ARCHITECTURES, "hcnn-cifar at 8 bits"):
        name = f"architectures/{label}/native"
        counts = (cells.whole(results.get(name, figure)) for figure in ("proven_bits", "n", "moduli", "rotations"))
        model, *rest = label.split()
        table.append([" ".join([f"`{model}`", *rest]), *counts, cells.size(results.get(name, "predicted_bytes"))])
    return cells.markdown(table)


def scaling(results: Results) -> str:
    table = [["Multiplications", "Proving", "Planning for latency", "Planning for throughput"]]
    for widen in WIDENINGS:
        names = [f"scaling/{widen}/{goal}" for goal in ("latency", "throughput")]
        row = [cells.whole(results.get(names[0], "multiplications")), cells.seconds(results.get(names[0], "prove_s"))]
        costs = ((results.get(name, "compile_s"), results.get(name, "compile_bytes")) for name in names)
        table.append([*row, *(f"{cells.seconds(time)}, {cells.size(memory)}" for time, memory in costs)])
    return cells.markdown(table)


def whole_test_sets(_: Results) -> str:
    table = [["Model", "Images with every logit exact", "Workers", "In all", "Per image", "Peak memory"]]
    for path in sorted(FOLDER.glob("test-sets/*.json"), key=lambda path: ("cifar" in path.stem, path.stem)):
        record = json.loads(path.read_text())
        images, time = record["run"]["inputs"], sum(record["seconds"].values())
        row = [f"`{path.stem}`", f"{record['exact']:,} of {images:,}", str(record["workers"])]
        table.append([*row, cells.seconds(time), cells.seconds(time / images), cells.size(record["peak_bytes"])])
    return cells.markdown(table)


def service(_: Results) -> str:
    record = json.loads((FOLDER / "service.json").read_text())
    table = [["Model", "Added from encrypting to decrypting", "Added to the server's time alone"]]
    for model, found in record["latency"].items():
        added = (found[f"{span}_http_s"] / found[f"{span}_local_s"] - 1 for span in ("whole", "server"))
        table.append([f"`{model}`", *map(cells.percent, added)])
    load, memory = record["load"], record["load"]["resident_bytes"]
    return (
        f"{cells.markdown(table)}\n\nUnder load, {load['clients']} clients with keys of their own send "
        f"{load['requests']:,} requests to `{load['model']}`, and {load['exact']:,} answers are exact. "
        f"The service's memory stays between {cells.size(min(memory))} and {cells.size(max(memory))}."
    )


def approximate(_: Results) -> str:
    speed = json.loads((FOLDER / "approximate-speed.json").read_text())
    columns = [["", "Accuracy as floats", "In simulation", "Left a range; flagged; missed", "Predicted error; step"]]
    columns[0] += ["Error in simulation; encrypted", "Encrypted images with the simulation's class", "N; bootstraps"]
    columns[0] += ["Server", "Time in L", "Keys", "Peak memory"]
    for name, found in json.loads((FOLDER / "approximate.json").read_text()).items():
        own = [
            f"`{name}`",
            *(f"{found[f'correct_{how}'] / found['images']:.2%}" for how in ("as_floats", "in_simulation")),
        ]
        for keys in (
            ("left", "flagged", "missed"),
            ("predicted_error", "step"),
            ("simulated_error", "encrypted_error"),
        ):
            own.append("; ".join(f"{found[key]:.3g}" for key in keys))
        own += [f"{found['same_class']} of {found['encrypted']}", f"{found['n']}; {found['bootstraps']}"]
        timed = speed.get(name)
        times = [cells.seconds(timed["seconds"]), f"{timed['bootstraps']:g}"] if timed else ["", ""]
        columns.append(
            [*own, *times, *(cells.size(timed[key]) if timed else "" for key in ("key_bytes", "peak_bytes"))]
        )
    return cells.markdown([list(row) for row in zip(*columns, strict=True)])
