"""Find the quantisers that are a model's only non-linearity between two layers of weights."""

from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

Role = Literal["weights", "activation", "quantiser", "rectifier", "other"]
"""A rectifier is a quantiser with no level below zero, into which an exporter may have folded a ReLU."""


class Step(NamedTuple):
    key: Hashable
    role: Role
    inputs: Sequence[Hashable]


def lone_quantisers(steps: Sequence[Step]) -> set[Hashable]:
    """The quantisers that must become activations, or two layers would merge into one. `steps` come as they run."""
    reach_weights, reach_them_bare = set[Hashable](), set[Hashable]()
    for key, role, inputs in reversed(steps):
        if role == "weights" or key in reach_weights:
            reach_weights.update(inputs)
        if role == "weights" or (key in reach_them_bare and role not in ("activation", "rectifier")):
            reach_them_bare.update(inputs)
    bare, lone = set[Hashable](), set[Hashable]()  # the former: what comes from weights with no activation since
    for key, role, inputs in steps:
        reads_bare = not bare.isdisjoint(inputs)
        if reads_bare and key in {"quantiser": reach_them_bare, "rectifier": reach_weights}.get(role, ()):
            lone.add(key)
        elif role == "weights" or (reads_bare and role != "activation"):
            bare.add(key)
    return lone
