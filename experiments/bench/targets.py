"""The targets, each against what was measured."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from bench import cells, deep
from bench.heats import FAST, HCNN, LOLA, PADDED, RESNET
from bench.results import Results, quotient

SIZE_LIMITS = {"request_bytes": 4e6, "response_bytes": 1e6, "key_bytes": 100e6, "server_bytes": 500e6}
_SIZE_NAMES = ("request", "response", "keys", "the server's memory")


@dataclass(frozen=True)
class Target:
    work: str
    measured: float | None
    bound: float
    is_limit: bool = False  # whether the bound is the most that is allowed, and not the least
    shown: Callable[[float | None], str] = cells.times

    @property
    def holds(self) -> bool:
        return self.measured is not None and (
            self.measured <= self.bound if self.is_limit else self.measured >= self.bound
        )


def targets(results: Results) -> Iterator[Target]:
    yield from _deep(results)
    yield from _against_orion(results)
    yield from _costs(results)
    for model in (HCNN, LOLA):
        for name, (figure, limit) in zip(_SIZE_NAMES, SIZE_LIMITS.items(), strict=True):
            yield Target(f"`{model}`, {name}", results.get(f"{model}/native", figure), limit, True, cells.size)
    one_image = {model: f"`{model}`, one image" for model in (HCNN, LOLA)}
    for heat, work in (one_image | {"batch": f"`{HCNN}`, a batch"}).items():
        yield Target(f"{work}: `native` against `seal`", results.ratio(f"{heat}/seal", f"{heat}/native"), 3)
    larger = {
        "batch": f"`{HCNN}`, a batch with one modulus",
        "odd batch": "`hcnn-mnist-4bit`, a batch with three moduli",
        PADDED: f"`{PADDED}`, one image",
    }
    for heat, work in (one_image | larger).items():
        gain = results.ratio(f"{heat}/native", f"{heat}/two workers")
        yield Target(f"{work}: two workers against one", gain, 1.7 if heat in larger else 1.3)


def table(results: Results) -> cells.Table:
    rows = [["Work", "Target", "Measured", "Holds"]]
    for target in targets(results):
        verdict = "not measured" if target.measured is None else "yes" if target.holds else "**no**"
        bound = f"{'≤' if target.is_limit else '≥'} {target.shown(target.bound)}"
        rows.append([target.work, bound, target.shown(target.measured), verdict])
    return rows


def _against_orion(results: Results) -> Iterator[Target]:
    for model, lead in ((HCNN, 14), (LOLA, 12)):
        ours, orion = f"{model}/native", results.median(f"{model}/orion")
        yield Target(f"`{model}`, one image: against Orion", quotient(orion, results.median(ours)), lead)
        rounds = list(zip(results.get(ours, "server_s") or (), results.get(ours, "client_s") or (), strict=True))
        with_client = statistics.median(map(sum, rounds)) if rounds else None
        yield Target("the same, with our encryption and decryption counted", quotient(orion, with_client), 3)

    ours, rival = f"{PADDED}/native", f"{PADDED} alone/orion"
    yield Target(f"`{PADDED}`, one image: against Orion", results.ratio(rival, ours), 5)
    peaks = [results.get(ours, figure) for figure in ("server_bytes", "client_bytes")]
    share = quotient(None if None in peaks else max(peaks), results.get(rival, "process_bytes"))
    yield Target("the same, our peak memory as a share of Orion's", share, 0.5, True, cells.percent)

    for model, batch in ((HCNN, "batch/native"), (LOLA, "lola batch/native")):
        gain = quotient(results.median(f"{model}/orion"), results.per_image(batch))
        yield Target(f"`{model}`, per image of a batch: against Orion's one image", gain, 500)


def _costs(results: Results) -> Iterator[Target]:
    ours = f"{PADDED}/native"
    yield Target(f"`{PADDED}`, the server's memory", results.get(ours, "server_bytes"), 2e9, True, cells.size)
    yield Target(f"`{PADDED}`, keys", results.get(ours, "key_bytes"), 250e6, True, cells.size)
    yield Target(f"`{PADDED}`, set-up", results.median(ours, "setup_s"), 31, True, cells.seconds)
    small, work = f"{PADDED}/in 2 GB", f"`{PADDED}` under `max_memory=2e9`"
    yield Target(f"{work}, the server's memory", results.get(small, "server_bytes"), 2e9, True, cells.size)
    yield Target("the same, one image: against Orion", results.ratio(f"{PADDED} alone/orion", small), 5)
    share = quotient(results.median("batch/native", "encrypt_s"), results.median("batch/native"))
    yield Target(f"`{HCNN}`, a batch: encrypting, over the server's time", share, 0.5, True, cells.percent)


def _deep(results: Results) -> Iterator[Target]:
    for model, most in ((RESNET, 3), (FAST, 1.4)):
        yield Target(
            f"`{model}`, one image, in Lattigo's bootstraps", deep.bootstraps(results, model), most, True, cells.number
        )
        yield Target("the same, two workers against one", deep.two_workers(results, model), 1.7)
    for name, figure, most in (("the server's memory", "server_bytes", 7e9), ("keys", "key_bytes", 2e9)):
        yield Target(f"`{RESNET}`, {name}", results.get(f"{RESNET}/native", figure), most, True, cells.size)
    yield Target("An 8-bit table: against OpenFHE", results.ratio("table/openfhe", "table/native"), 15)
    yield Target("A bootstrap: against Lattigo", results.ratio("bootstrap/lattigo", "bootstrap/native"), 8)
    yield Target("the same, its bits", results.median("bootstrap/native", "bits"), 19, shown=cells.number)
    gain = quotient(results.median("tfc/concrete"), results.per_image("tfc/batch"))
    yield Target("A 2-bit MLP, per image of a batch: against Concrete ML's one image", gain, 100)
