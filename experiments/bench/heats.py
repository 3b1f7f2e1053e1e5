"""Who runs what. A contender's name is HEAT/ENTRANT, and the contenders of one heat take turns.

All of a heat must fit in memory at once, which is why Orion has CIFAR-10 to itself.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from architectures import CIFAR, MNIST

from bench.networks import TABLE, network, outline
from bfv_runtime.compiler.methods import METHODS

HCNN, LOLA, PADDED = "hcnn-mnist-2bit", "lola-mnist-2bit", "hcnn-cifar-padded-2bit"
RESNET, FAST = "resnet20-cifar-4bit", "fast-cifar-4bit"
OTHER_MODELS = ("hcnn-mnist-2bit-narrow", "hcnn-mnist-4bit", "hcnn-cifar-2bit")
WITH_SQUARES = tuple(sorted((HCNN, LOLA, PADDED, *OTHER_MODELS)))
PAPERS_METHODS = tuple(method for method in METHODS if method not in ("auto", "coefficient"))
FASTEST_METHODS = ("hyphen", "orion-hybrid", "orion-partitioned")  # on HCNN, by the study of all methods
WEIGHT_BITS, KERNELS, WIDENINGS = (2, 4, 8), (3, 5, 7), (1, 4, 13)
ARCHITECTURES = (*MNIST, *CIFAR)


@dataclass(frozen=True)
class Contender:
    name: str
    player: str  # a module of bench.players
    settings: Mapping[str, Any]
    rounds: int  # that are timed, at most
    enough_s: float = 20  # of the server's time, after which it takes no more rounds
    set_ups: int = 1
    cores: int = 1
    limit_s: float = 400  # for setting up, and for each round
    peer: str | None = None  # the environment that it runs in, if not ours
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def heat(self) -> str:
        return self.name.rpartition("/")[0]


def ours(name: str, model: str | dict[str, Any], rounds: int = 15, **choices: Any) -> Contender:
    """`choices` are settings of the player where it has one of that name, and otherwise options of compile()."""
    own = ("backend", "workers", "one_request", "profiles", "longest_s")
    settings = {key: choices.pop(key) for key in own if key in choices}
    settings |= {"network": {"name": model} if isinstance(model, str) else model, "options": choices}
    return Contender(name, "fewbits_client", settings, rounds, cores=settings.get("workers", 1))


def batch(name: str, model: str | dict[str, Any], rounds: int = 3, **choices: Any) -> Contender:
    return ours(name, model, rounds, **{"goal": "throughput", "one_request": True, **choices})


def peer(heat: str, name: str, model: str, rounds: int = 15) -> Contender:
    return Contender(f"{heat}/{name}", f"{name}_peer", outline(network(model)), rounds, peer=name)


def lattigo(heat: str, rounds: int = 3) -> Contender:
    """It takes 13 GB with its garbage, which leaves room for only one of our servers."""
    return Contender(
        f"{heat}/lattigo", "lattigo_peer", {}, rounds, enough_s=math.inf, variables={"GOMEMLIMIT": "13GiB"}
    )


def benchmark(set_ups: int = 3) -> Iterator[Contender]:
    """What `make bench` runs, with the targets' heats first. `set_ups` is for those beside a peer on MNIST."""
    for model in (HCNN, LOLA):
        yield replace(ours(f"{model}/native", model, profiles=9), set_ups=set_ups)
        yield ours(f"{model}/two workers", model, workers=2)
        yield replace(ours(f"{model}/seal", model, backend="seal"), set_ups=set_ups)
        yield replace(peer(model, "orion", model), set_ups=set_ups)

    yield replace(batch("batch/native", HCNN, 9, one_request=False, profiles=1), enough_s=60)
    yield replace(batch("batch/two workers", HCNN, 9, workers=2), enough_s=60)
    yield batch("batch/seal", HCNN, backend="seal")
    yield batch("batch/no zero skipping", HCNN, zero_skipping=False)
    yield batch("lola batch/native", LOLA)
    for entrant, workers in (("native", 1), ("two workers", 2)):
        odd = batch(f"odd batch/{entrant}", "hcnn-mnist-4bit", 7, workers=workers, moduli=[20, 20, 20])
        yield replace(odd, enough_s=60)

    yield replace(ours(f"{PADDED}/native", PADDED, profiles=2), enough_s=60)
    yield replace(ours(f"{PADDED}/two workers", PADDED, workers=2), enough_s=60)
    yield ours(f"{PADDED}/in 2 GB", PADDED, 7, max_memory=2e9)
    yield replace(peer(f"{PADDED} alone", "orion", PADDED, 3), limit_s=600)

    yield from _staircases()

    yield replace(ours("tenseal-tutorial/native", "tenseal-tutorial", 9), set_ups=set_ups)
    yield replace(peer("tenseal-tutorial", "tenseal", "tenseal-tutorial", 3), set_ups=set_ups)
    yield ours("lola-small/native", "lola-small", 9)
    yield replace(peer("lola-small", "concrete", "lola-small", 3), limit_s=200)
    for model in (LOLA, HCNN):
        yield replace(ours(f"{model} by legiest/seal", model, 3, method="legiest", backend="seal"), enough_s=10)

    for kind in ("native", "seal", "peak"):
        yield Contender(f"ntt/{kind}", "ntt", {"kind": kind}, 31)
    yield from _ablation()
    yield from (ours(f"{model}/native", model, 9) for model in OTHER_MODELS)


def _staircases() -> Iterator[Contender]:
    def long(name: str, model: str, rounds: int, **choices: Any) -> Contender:
        return replace(ours(name, model, rounds, **choices), enough_s=math.inf)

    yield from (lattigo("bootstrap"), Contender("bootstrap/native", "fewbits_bootstrap", {}, 3))
    for model in (RESNET, FAST):
        yield from (lattigo(model), long(f"{model}/native", model, 3))
    for model, rounds in ((RESNET, 2), (FAST, 5)):
        yield long(f"{model} by workers/native", model, rounds)
        yield long(f"{model} by workers/two workers", model, rounds, workers=2)
    yield long("table/native", "table", 3)
    yield Contender("table/openfhe", "openfhe_peer", TABLE, 2, enough_s=math.inf, peer="openfhe")
    yield long("tfc/native", "tfc", 2)
    yield long("tfc/batch", "tfc", 2, goal="throughput")
    yield Contender("tfc/concrete", "concrete_peer", {}, 3, peer="concrete")


def _ablation() -> Iterator[Contender]:
    variants: dict[str, dict[str, Any]] = {
        "all": {},
        "no zero skipping": {"zero_skipping": False},
        "single hoisting": {"hoisting": "single"},
        "no hoisting": {"hoisting": "none"},
        **{method: {"method": method} for method in FASTEST_METHODS},
    }
    yield from (ours(f"ablation/{entrant}", HCNN, 11, **options) for entrant, options in variants.items())
    yield replace(ours("ablation/portable", HCNN, 11), variables={"FEWBITS_SIMD": "portable"})
    for heat, make, rounds in (("weights", ours, 11), ("batch weights", batch, 3)):
        for bits in WEIGHT_BITS:
            yield replace(make(f"{heat}/{bits} bits", {"name": "hcnn-mnist", "bits": bits}, rounds), enough_s=8)


def studies() -> Iterator[Contender]:
    """What takes too long for every run. Those that may fill the memory have a heat each."""
    for entrant, workers in (("native", 1), ("two workers", 2)):
        yield replace(batch(f"cifar batch/{workers}/{entrant}", "hcnn-cifar-2bit", workers=workers), limit_s=900)
    for model in WITH_SQUARES:
        for method in ("auto", *PAPERS_METHODS):
            # In raster order, CIFAR-10's strides would take some 15 GB of keys.
            limit = 16e9 if method == "toeplitz" and "cifar" in model else None
            contender = ours(f"methods/{model}/{method}/native", model, 5, method=method, max_memory=limit)
            yield replace(contender, limit_s=1200)
    for method in ("coefficient", "orion-partitioned"):
        for kernel in KERNELS:
            layer, ring = {"name": "convolution", "kernel": kernel}, {"n": 8192, "q": [48, 48, 48], "moduli": [28]}
            yield ours(f"kernels/{kernel}/{method}", layer, 101, method=method, **ring)
    yield from (ours(f"architectures/{name}/native", name, 1) for name in ARCHITECTURES)
    yield ours("architectures/hcnn-cifar at 8 bits/native", {"name": "hcnn-cifar", "bits": 8, "input_bits": 8}, 1)
    for name in ("lola-mnist", "me-mnist", "ce-cifar"):
        yield ours(f"architectures/{name} by halevi-shoup/native", name, 1, method="halevi-shoup")
    for widen in WIDENINGS:
        for goal in ("latency", "throughput"):
            yield ours(f"scaling/{widen}/{goal}", {"name": "hcnn-mnist", "widen": widen}, goal=goal, longest_s=0)
