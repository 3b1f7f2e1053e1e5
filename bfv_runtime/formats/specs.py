"""The client spec as a file. It may come from a server that is not trusted, so all of it is checked."""

import contextlib
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bfv_runtime.formats.frames import Stream
from bfv_runtime.packing import EMPTY, Packing
from bfv_runtime.params import BfvParams
from bfv_runtime.plan import SPEC, ClientSpec, Width
from fiw import container
from fiw.bounds import MAX_WIDTH_BITS
from fiw.errors import FewbitsError, FileError
from fiw.files import PathLike, read_bytes, reading
from fiw.processing import InputSpec, OutputSpec
from fiw.trees import from_tree, typed

MAX_SPEC_BYTES = 2**28
MAX_CIPHERTEXTS = 2**24
"""That one instance of a program makes and reads, in all."""

_MAX_PRIMES = MAX_WIDTH_BITS // 8
_LOGIT_TYPES = {"int64": np.int64, "unbounded": object}


def spec_chunks(spec: ClientSpec) -> Iterator[container.Chunk]:
    return container.pieces(SPEC, spec_tree(spec))


def read_spec(stream: Stream, source: str) -> ClientSpec:
    """A client spec, from all that is left of a stream. `source` names the stream in errors."""
    raw = bytearray()
    while block := stream.read(2**20):
        raw += block
        if len(raw) >= container.SIGNATURE.size:
            SPEC.check(bytes(raw[: container.SIGNATURE.size]), source)
        if len(raw) > MAX_SPEC_BYTES:
            raise FileError(f"{source} is over the limit of {MAX_SPEC_BYTES:,} bytes; check that it is a client spec")
    tree = container.unpack(SPEC, bytes(raw), source)
    with refusing(SPEC, source):
        return spec_from(tree)


def load_spec(path: PathLike) -> ClientSpec:
    """Read what `ClientSpec.save` wrote. A spec with insecure parameters is refused, and so is an edited one."""
    with reading(path) as stream:
        return read_spec(stream, str(path))


def load_tree(form: container.Format, path: PathLike, limit_bytes: int) -> Any:
    """The tree in a file. A file of another kind is named as such, however large it is."""
    with reading(path) as stream:
        form.check(stream.read(container.SIGNATURE.size), str(path))
    return container.unpack(form, read_bytes(path, limit_bytes), str(path))


@contextlib.contextmanager
def refusing(form: container.Format, source: str) -> Iterator[None]:
    """Turn whatever is wrong with the contents of a whole file into one error."""
    try:
        yield
    except (FewbitsError, LookupError, TypeError, ValueError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FileError(f"{source} does not hold a valid {form.kind} ({cause}); have it made again") from None


def require(condition: object, problem: str) -> None:
    """For use under `refusing`."""
    if not condition:
        raise ValueError(problem)


def within(values: Any, low: int, stop: int) -> bool:
    """Whether low <= v < stop for all the integers in an array or a list."""
    if isinstance(values, np.ndarray):
        return not values.size or low <= int(values.min()) <= int(values.max()) < stop
    return all(low <= value < stop for value in values)


def spec_tree(spec: ClientSpec) -> dict[str, Any]:
    """All that the fingerprint covers, and the fingerprint."""
    return {**spec.tree(), "plan_id": spec.plan_id}


def spec_from(tree: Any) -> ClientSpec:
    """The inverse of `spec_tree`, for use under `refusing`."""
    require(isinstance(tree, dict) and isinstance(tree["params"], dict), "it holds no parameters")
    require(len(tree["params"]["q"]) + len(tree["params"]["moduli"]) <= _MAX_PRIMES, "it has too many primes")
    spec = ClientSpec(
        plan_id="",
        params=from_tree(BfvParams, tree["params"]),
        key_levels=dict(sorted(typed(tuple[tuple[int, int], ...], tree["keys"], "keys"))),
        packing=from_tree(Packing, tree["packing"]),
        response_level=typed(int, tree["response_level"], "response_level"),
        input=from_tree(InputSpec, tree["input"]),
        output=from_tree(OutputSpec, tree["output"]),
        width=from_tree(Width, tree["width"]),
        logit_dtype=_LOGIT_TYPES[typed(str, tree["logits"], "logits")],
        program_id=typed(str, tree["program_id"], "program_id"),
    )
    require(re.fullmatch("[0-9a-f]{64}", spec.program_id), "program_id is no fingerprint")
    _check_packing(spec)
    _check_levels_and_width(spec)
    require(tree["plan_id"] == (plan_id := spec.fingerprint()), "it was edited: its fingerprint does not match")
    return replace(spec, plan_id=plan_id)


def _check_packing(spec: ClientSpec) -> None:
    packing, params = spec.packing, spec.params
    inputs, outputs = packing.inputs, packing.outputs
    require(inputs.ndim == 2 and inputs.size and outputs.ndim == 1 and outputs.size, "the packing is misshapen")
    require(inputs.shape[1] * packing.batch_size == params.n, "the lanes do not fill the slots")
    require(within(inputs, EMPTY, math.prod(spec.input.shape)), "the packing names a value that no input has")
    require(within(outputs, 0, MAX_CIPHERTEXTS * inputs.shape[1]), "a logit lies outside the response")
    require(len(inputs) <= MAX_CIPHERTEXTS, "the request has too many ciphertexts")
    require(all(packing.divisor % t for t in params.moduli), "the divisor has no inverse")
    spec.output.check_outputs(len(outputs))


def _check_levels_and_width(spec: ClientSpec) -> None:
    params, accepted = spec.params, spec.width.accepted
    require(within(spec.key_levels, 0, params.n // 2 + 1), "a key is for no rotation of this ring")
    require(within([spec.response_level, *spec.key_levels.values()], 1, len(params.q)), "a level is outside q")
    require(max(params.moduli) < math.prod(params.q[: spec.response_level]), "a plaintext modulus is larger than q")
    half = math.prod(params.moduli) // 2
    require(-half <= accepted.low <= accepted.high <= half, "the plaintext moduli do not hold the logits")
    require(0 < spec.width.modulus_bits <= 2 * MAX_WIDTH_BITS, "the width is out of range")
    require(spec.logit_dtype is object or accepted.bits <= 64, "int64 does not hold the logits")
