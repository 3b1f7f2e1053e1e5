"""The sample of each file format in tests/data, and the networks that they come from.

`python tests/support/samples.py` writes the samples of the present versions. Once a version is released, its samples
never change: each later release must open them. The secret key among them guards nothing.
"""

from dataclasses import replace
from pathlib import Path

from networks import ternary

from bfv_runtime.client import Client
from bfv_runtime.compiler.compile import compile
from bfv_runtime.formats import load_spec
from bfv_runtime.server import Server
from fiw.graph import chain
from fiw.layers import Conv, Dense, MaxPool, Reshape, Square, Staircase, SumPool
from fiw.network import Network
from fiw.processing import InputSpec, OutputSpec

DATA = Path(__file__).parents[1] / "data"

PETS = Network(
    InputSpec((4,), (0, 3), scale=0.5, feature_names=("a", "b", "c", "größe")),
    chain([Dense([[1, -1, 1, 1], [-1, 1, 1, -1]], [1, -2])]),
    OutputSpec(0.5, class_names=("cat", "dog")),
)
"""Small enough for the smallest ring, and so for a sample of every file."""

PETS_INPUT = [[3, 0, 1, 2]]

SQUARES = Network(
    InputSpec((1, 3, 3), (0, 1)),
    chain(
        [
            Conv(ternary(3, 2, 1, 2, 2), [1, 0]),
            Square(),
            SumPool((1, 2)),
            Reshape((4,)),
            Dense([[1, -1, 0, 1], [1, 1, -1, 0]], [0, -3]),
            Square(),
        ]
    ),
)

PROGRAMS = {
    "latency": {"method": "halevi-shoup"},
    "throughput": {"goal": "throughput"},
    "coefficient": {"method": "coefficient"},
}
"""Further plans, which between them have every kind of step."""

LINEAR = Network(InputSpec((1, 3, 3), (0, 1)), chain([Conv(ternary(3, 2, 1, 2, 2), [1, -(2**70)])]))


def network_of(program):
    return LINEAR if program == "coefficient" else SQUARES


def sample(name, version=1):
    return DATA / f"{name.replace(' ', '-')}-v{version}.bin"


STAIRS = Network(
    InputSpec((1, 2, 2), (0, 255), edges=[[*range(0, 514, 2)]]),
    chain(
        [
            Conv([[[[9]]], [[[-5]]]]),
            Staircase([[100, 130, 150], [-900, -890, -850]]),
            MaxPool((1, 2)),
            Square(),
            Reshape((4,)),
            Dense([[2, -4, 0, 6], [1, 1, -1, 0]], [1, -3]),
        ]
    ),
)
"""Its plan has a gated table, a plain one and a square. Keys for it are too large for a sample."""

EDGED = replace(PETS, input=InputSpec((4,), (0, 1), edges=[[-9, 0.1, 9]]))


def write():
    """Version 1 is released, so only the samples of later versions, and of later formats, are written."""
    for name, net in (("staircase", STAIRS), ("edged", EDGED)):
        plan = compile(net)
        plan.save(sample(f"{name} plan", 2))
        plan.client_spec.save(sample(f"{name} client spec", 2))
    plan = compile(PETS, keys_of=load_spec(sample("client spec")))
    client = Client.load(sample("secret key")).for_spec(plan.client_spec)
    keys, request = client.evaluation_keys(), client.encrypt(PETS_INPUT)
    items = {"plan": plan, "evaluation keys": keys, "request": request, "response": Server(plan, keys).run(request)}
    for name, item in items.items():
        item.save(sample(name, 2))
    client = Client(compile(PETS, public_key=True, flooding_bits=10).client_spec)
    client.save(sample("secret key", 2), overwrite=True)
    client.public_client().save(sample("public key"))


if __name__ == "__main__":
    write()
