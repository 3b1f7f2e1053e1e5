"""The networks that Orion, HyPHEN, and Kim and Guyot run under CKKS. Here they have random weights."""

import math
from collections import Counter
from dataclasses import replace
from functools import cache
from time import process_time
from typing import Any

import numpy as np

import fewbits as fb
from bfv_runtime.plan import speed
from bfv_runtime.plan.circuit_costs import gate_cost
from bfv_runtime.plan.ckks import CkksPlan
from bfv_runtime.program import AddPlain, Bootstrap, Diagonals, Fourier, RotateSum, Step
from bfv_runtime.program.expansion import circuit_of
from fewbits.approximate_evaluation import compare
from fewbits.evaluation import EngineFactory

from .workshop import Record, Workshop

ORION = ("orion-square", "orion-hybrid", "orion-partitioned")
KERNELS = (3, 5, 7)
_SAMPLE, _PRECISION = 64, 0.05  # inputs; and the error of a score, as a share of the scores' deviation
_IMAGENET_STAGES = ((64, 56), (128, 28), (256, 14), (512, 7))  # ResNet-18's channels and sides; each has four layers


def measure(shop: Workshop) -> Record:
    def planned(name: str, method: str, is_run: bool = True) -> Record:
        return shop.remembered(f"bootstrapped-{name}-{method}", lambda: figures(network(name), method, is_run))

    @cache
    def network(name: str) -> fb.ApproximateNetwork:
        from float_models import with_random_weights

        model, dataset = with_random_weights(name)
        sample = shop.data(dataset).train.x[:_SAMPLE]
        return _imported(model, sample)

    found = {name: {method: planned(name, method) for method in (*ORION, "auto")} for name in ("mlp", "lola", "lenet")}
    found["resnet20"] = {method: planned("resnet20", method) for method in (*ORION, "hyphen", "auto")}
    found["resnet32"] = {method: planned("resnet32", method, False) for method in (*ORION, "hyphen", "auto")}
    found["resnet44"] = {method: planned("resnet44", method, False) for method in ("hyphen", "auto")}
    found["plain20"] = {method: planned("plain20", method, method != "auto") for method in ("coefficient", "auto")}
    found |= {f"kernel{k}": {"coefficient": planned(f"kernel{k}", "coefficient")} for k in KERNELS}
    return found | {"resnet18": scaled_to_imagenet(found["resnet20"]["auto"])}


def _imported(model: Any, sample: Any) -> fb.ApproximateNetwork:
    """Its batch norms take their statistics from the sample, so that its values are of the usual size."""
    import torch

    torch.optim.swa_utils.update_bn([torch.tensor((sample - 128.0) / 64).float()], model)
    return fb.from_torch(model, sample.shape[1:], (0, 255), mean=128, std=64, sample=sample, exact=False, verbose=False)


def figures(net: fb.ApproximateNetwork, method: str, is_run: bool) -> Record:
    """A plan's counts and its predicted parts. If it `is_run`, also its time, with its scores checked."""
    x = np.random.default_rng(0).integers(96, 160, (1, *net.input.shape))
    simulated = fb.simulate(net, x, method=method, precision=_PRECISION * net.survey.score_deviation)
    plan = simulated.plan
    assert isinstance(plan, CkksPlan)
    fb.calibrate()
    linear = [step for step in plan.steps if _part(step, plan) in ("convolutions", "dense")]
    found = {
        "n": plan.params.n,
        "q_bits": plan.params.q_bits,
        "request_level": plan.params.top_level,
        "bootstraps": plan.bootstraps,
        "rotations": sum(step.counts(tile).get("rotations", 0) for step in linear for tile in step.tiles),
        "predicted_s": round(plan.predicted_seconds, 3),
        "parts_s": _parts(plan),
    }
    if is_run:
        done = compare(simulated, x, EngineFactory(), process_time)
        if not done.agrees or done.decrypted.flagged.any():
            raise SystemExit(f"under {method}, the scores are not those of the simulation")
        found["measured_s"] = round(done.seconds[0], 3)
    return found


def _part(step: Step, plan: CkksPlan) -> str:
    """What the papers would count a step under. A series of few terms only gives back what its bootstrap took."""
    if step.layer == "range alarm":
        return "other"
    if isinstance(step, Diagonals | RotateSum | AddPlain):
        is_last = step.layer == [layer.name for layer in plan.layers if layer.name != "range alarm"][-1]
        return "dense" if is_last else "convolutions"
    is_plain = isinstance(step, Fourier) and "series" not in next(x.layout for x in plan.layers if x.name == step.layer)
    return "bootstraps" if isinstance(step, Bootstrap) or is_plain else "activations"


def _parts(plan: CkksPlan) -> dict[str, float]:
    steps, costs = tuple(replace(step, layer=_part(step, plan)) for step in plan.steps), Counter[str]()
    for gate in circuit_of(steps, plan.schedule, plan.params, plan.client_spec.key_names).gates:
        costs[gate.layer] += round(gate_cost(gate, plan.params))
    return {part: round(speed.seconds(cost, plan.params.n), 3) for part, cost in costs.items()}


def scaled_to_imagenet(resnet20: Record) -> Record:
    """ResNet-18 is too large to compile. Bootstraps grow with the values, and convolutions with their products."""
    slots, parts = resnet20["n"] // 2, resnet20["parts_s"]
    layers = [(64, 112, 3 * 49), *((maps, side, 9 * maps) for maps, side in _IMAGENET_STAGES for _ in range(4))]
    ciphertexts = sum(math.ceil(maps * side**2 / slots) for maps, side, _ in layers)
    products = sum(maps * side**2 * taps for maps, side, taps in layers)
    each = sum(seconds for part, seconds in parts.items() if part != "convolutions") / 19
    seconds = ciphertexts * each + parts["convolutions"] * products / (18 * 16 * 32**2 * 9 * 16)
    return {"bootstraps": round(ciphertexts * resnet20["bootstraps"] / 19), "predicted_s": round(seconds)}
