"""The client spec as a file. It may come from a server that is not trusted, so all of it is checked."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from bfv_runtime.formats.frames import Stream
from bfv_runtime.formats.v1 import records
from bfv_runtime.formats.v1 import specs as v1
from bfv_runtime.formats.v2 import specs as v2
from bfv_runtime.plan import ClientSpec
from bfv_runtime.schemes.bfv import BfvParams
from fewbits_base import container
from fewbits_base.errors import FileError
from fewbits_base.files import PathLike, reading
from fewbits_base.records import refusing, require
from fiw.format_v1 import holds

SPEC = container.Format("client spec", version=2)
FINGERPRINTED = container.Format("fingerprint", version=1)  # apart from the files' versions: keys outlive an upgrade

MAX_SPEC_BYTES = 2**28


def oldest(form: container.Format, spec: ClientSpec) -> container.Format:
    """The oldest version of a format that holds `spec`, and so the one that the most releases read."""
    is_old = isinstance(spec.params, BfvParams) and holds(spec.input, spec.output)
    return replace(form, version=1 if is_old and spec.transport is None and not spec.keys_of else 2)


def spec_chunks(spec: ClientSpec) -> Iterator[container.Chunk]:
    return container.pieces(oldest(SPEC, spec), spec_tree(spec))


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
    with refusing(SPEC.kind, source):
        return spec_from(tree)


def load_spec(path: PathLike) -> ClientSpec:
    """Read what `ClientSpec.save` wrote. A spec with insecure parameters is refused, and so is an edited one."""
    with reading(path) as stream:
        return read_spec(stream, str(path))


def spec_tree(spec: ClientSpec) -> dict[str, Any]:
    """A spec as a file holds it."""
    return (v1.spec_record(spec) if oldest(SPEC, spec).version == 1 else v2.spec_record(spec)).tree(defaults=False)


def fingerprinted_tree(spec: ClientSpec) -> dict[str, Any]:
    """What `plan_id` covers: the tree of the spec's core, but for `plan_id` itself."""
    return {key: value for key, value in spec_tree(core_of(spec)).items() if key != "plan_id"}


def core_of(spec: ClientSpec) -> ClientSpec:
    """The same plan without the look of its images, its transport and `keys_of`, which version 1 does not hold."""
    transport = None if isinstance(spec.params, BfvParams) else spec.transport
    return replace(spec, input=spec.input.without_look(), transport=transport, keys_of="")


def plan_id(spec: ClientSpec) -> str:
    """What the spec's `plan_id` must be."""
    return container.fingerprint(FINGERPRINTED, fingerprinted_tree(spec))[:16]


def spec_from(tree: Any) -> ClientSpec:
    """The spec that a tree holds, checked, for use under `refusing`. From version 2 on, it names its scheme."""
    is_old = not isinstance(tree, dict) or "scheme" not in tree
    spec = v1.spec_from(msgspec.convert(tree, records.Spec)) if is_old else v2.spec_from(tree)
    require(re.fullmatch("[0-9a-f]{64}", spec.program_id), "program_id is no fingerprint")
    require(spec.plan_id == plan_id(spec), "it was edited: its fingerprint does not match")
    return spec
