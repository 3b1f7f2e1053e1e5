"""The sample of each file format in tests/data, and the networks that they come from.

`python tests/support/samples.py` writes the samples of the present versions. Once a version is released, its samples
never change: each later release must open them. The secret key among them guards nothing.
"""

from pathlib import Path

from networks import ternary

from bfv_runtime.client import Client
from bfv_runtime.compiler.compile import compile
from bfv_runtime.formats import messages
from bfv_runtime.formats.v1.names import NAMES, InputNames
from bfv_runtime.formats.plans import PLAN
from bfv_runtime.formats.secret_keys import SECRET_KEY
from bfv_runtime.formats.specs import SPEC
from bfv_runtime.server import Server
from fiw.graph import chain
from fiw.layers import Conv, Dense, Reshape, Square, SumPool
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


def write():
    plan = compile(PETS, method="halevi-shoup", n=4096, q=(48, 48))
    client = Client(plan.client_spec)
    keys, request = client.evaluation_keys(), client.encrypt(PETS_INPUT)
    names = InputNames(plan.client_spec.plan_id, client.key_id, request.request_id, ("tom.png",))
    client.save(sample(SECRET_KEY.kind, SECRET_KEY.version), overwrite=True)
    for form, item in [
        (PLAN, plan),
        (SPEC, plan.client_spec),
        (messages.KEYS, keys),
        (messages.REQUEST, request),
        (messages.RESPONSE, Server(plan, keys).run(request)),
        (NAMES, names),
    ]:
        item.save(sample(form.kind, form.version))
    for program, options in PROGRAMS.items():
        compile(network_of(program), **options).save(sample(f"{program} plan", PLAN.version))


if __name__ == "__main__":
    write()
