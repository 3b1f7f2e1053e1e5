"""Check any file of ours from end to end, and say what it holds. No secret is shown.

It takes a network, a plan, a client spec, a secret or public key, evaluation keys, a request, a response or input
names. Files that belong together have the same fingerprints.

example: fewbits inspect digits.request
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from typing import Any

from bfv_runtime.formats import load_plan, load_spec, messages
from bfv_runtime.formats.frames import FrameReader
from bfv_runtime.formats.keys import KEYS
from bfv_runtime.formats.names import load_names
from bfv_runtime.formats.public_keys import PUBLIC_KEY, load_public_key
from bfv_runtime.formats.secret_keys import key_id, load_secret_key
from bfv_runtime.plan import ClientSpec
from fewbits.cli.output import print_facts
from fewbits.loading import is_onnx
from fewbits.report.wording import precision
from fewbits.text import printable, size
from fewbits_base.container import SECRET_KEY, Format
from fewbits_base.errors import FileError
from fewbits_base.files import as_path, read_format, reading
from fiw.accumulators import table_nodes
from fiw.network import load
from fiw.processing import InputSpec, OutputSpec
from fiw.real import network as real

Contents = dict[str, Any]

_LISTED_NAMES = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a file that fewbits wrote")
    parser.add_argument("--json", action="store_true", help="print one JSON object, with sizes in bytes")


def run(options: argparse.Namespace) -> int:
    if (form := read_format(options.file)) is None and is_onnx(as_path(options.file)):
        raise FileError(f"{options.file} is no fewbits file yet; `fewbits analyze` imports and describes an ONNX model")
    if form is None:
        raise FileError(f"{options.file} is not a fewbits file, or is cut short; give a file that fewbits wrote")
    if form.kind not in _READERS:
        raise FileError(f"{options.file} is of the unknown kind {form.kind!r}; upgrade fewbits, unless it is damaged")
    facts = {"kind": form.kind, "format": form.version, "bytes": as_path(options.file).stat().st_size}
    facts |= _READERS[form.kind](options.file)
    if options.json:
        print(json.dumps(facts, indent=1))
    else:
        print_facts([*(_shown(*fact) for fact in facts.items() if fact[1] is not None), ("Checks", "all passed")])
    return 0


def _shown(name: str, value: Any) -> tuple[str, str]:
    if name.endswith("bytes"):
        name, value = name.removesuffix("bytes") + "size", size(value)
    elif isinstance(value, bool):
        value = "yes" if value else "no"
    elif isinstance(value, dict):
        value = "; ".join(f"{key}: {text}" for key, text in value.items())
    elif isinstance(value, list | tuple):
        more = f" and {len(value) - _LISTED_NAMES:,} more" if len(value) > _LISTED_NAMES else ""
        value = ", ".join(map(str, value[:_LISTED_NAMES])) + more
    return name.replace("_", " ").capitalize(), printable(str(value))


def _ends(inputs: InputSpec, output: OutputSpec, outputs: int) -> Contents:
    return {
        "input_shape": inputs.shape,
        "input_layout": inputs.layout,
        "images": inputs.look,
        "input_range": inputs.range,
        "features": inputs.feature_names,
        "task": output.task,
        "logits": outputs,
        "classes": output.class_names,
    }


def _network(path: str) -> Contents:
    net = load(path)
    facts = {**_ends(net.input, net.output, net.outputs), "layers": [node.name for node in net.nodes]}
    if tables := table_nodes(net):
        facts |= {"staircases_and_max_pools": tables}
    return facts | {"notes": dict(net.notes) or None}


def _approximate_network(path: str) -> Contents:
    net = real.load(path)
    assert isinstance(net, real.ApproximateNetwork)
    facts = {**_ends(net.input, net.output, net.outputs), "layers": [node.name for node in net.graph.nodes]}
    return {"approximate": net.survey.note, **facts, "notes": dict(net.notes) or None}


def _spec(spec: ClientSpec) -> Contents:
    return {
        "plan": spec.plan_id,
        **({} if spec.exact else {"approximate": precision(spec)}),
        "runs_on_the_keys_of": spec.keys_of or None,
        **_ends(spec.input, spec.output, spec.outputs),
        "width_bits": spec.width.accepted.bits,
        "width_proven": spec.width.proven,
        "batch_size": spec.packing.batch_size,
        "ring_degree": spec.params.n,
        "ciphertext_modulus_bits": spec.params.q_bits,
        "plaintext_moduli": spec.params.moduli or None,
        "keys_bytes": spec.key_bytes,
        "request_bytes": spec.request_bytes,
        "response_bytes": spec.response_bytes,
        "takes_a_public_key": bool(spec.transport and spec.transport.public_trims),
        "flooding_bits": (spec.transport and spec.transport.flooding_bits) or None,
    }


def _plan(path: str) -> Contents:
    plan = load_plan(path)
    return {
        **_spec(plan.client_spec),
        "scheme": plan.scheme,
        "table_calls": plan.table_calls or None,
        "layers": [layer.name for layer in plan.layers],
        **({"noise_budget_bits": plan.predicted_budget_bits} if plan.exact else {"bootstraps": plan.bootstraps}),
        "server_memory_bytes": plan.peak_bytes(),
    }


def _secret_key(path: str) -> Contents:
    spec, residues = load_secret_key(path)
    is_private = not as_path(path).stat().st_mode & 0o077
    return {"plan": spec.plan_id, "key": key_id(residues), "private_to_its_owner": is_private, **_spec(spec)}


def _public_key(path: str) -> Contents:
    spec, name, _ = load_public_key(path)
    return {"plan": spec.plan_id, "key": name, **_spec(spec)}


def _names(path: str) -> Contents:
    found = load_names(path)
    return {"plan": found.plan_id, "key": found.key_id, "request": found.request_id, "inputs": len(found.names)}


def _message(form: Format, path: str) -> Contents:
    with reading(path) as stream:
        reader = FrameReader(stream, form, path)
        header, parts = reader.header, reader.skip_parts()
    facts = {"plan": header.origin.plan_id, "key": header.origin.key_id, "encrypted": header.origin.scheme.encrypts}
    if form == KEYS:
        return {**facts, "evaluation_keys": header.count}
    return {**facts, "request": header.request_id, "inputs": header.count, "parts": parts}


_READERS: dict[str, Callable[[str], Contents]] = {
    "network": _network,
    "approximate net": _approximate_network,
    "plan": _plan,
    "client spec": lambda path: _spec(load_spec(path)),
    SECRET_KEY: _secret_key,
    PUBLIC_KEY.kind: _public_key,
    "input names": _names,
    **{form.kind: partial(_message, form) for form in (KEYS, messages.REQUEST, messages.RESPONSE)},
}
