"""Open and rewrite our files as docs/formats.md describes them, so that a change passes every checksum."""

import hashlib
import struct
from pathlib import Path

from xxhash import xxh3_128

from fewbits_base import container

HEADER = struct.Struct("<8s16sI8s8s8sBQQ")
FIELDS = ("magic", "kind", "version", "plan", "key", "request", "encrypted", "count", "size")


def tree_of(path):
    raw = Path(path).read_bytes()
    form = container.format_of(raw)
    return form, container.unpack(form, raw, str(path))


def fingerprint(tree):
    return container.pack(container.Format("fingerprint", 1), tree)[-32:].hex()


def refingerprint(tree):
    """Make the fingerprints in the tree of a plan, a spec or a secret key fit its contents."""
    spec = tree.get("spec", tree)
    if "steps" in tree:
        spec["program_id"] = fingerprint(tree["steps"])
    covered = {key: value for key, value in spec.items() if key not in ("plan_id", "transport", "keys_of")}
    if str(covered.get("scheme")) == "bfv" and "edges" not in covered["input"]:
        del covered["scheme"]
    spec["plan_id"] = fingerprint(covered)[:16]


def edited(path, edit, target, fingerprints=True):
    """Write to `target` the file at `path`, once `edit` has changed its tree."""
    form, tree = tree_of(path)
    edit(tree)
    if fingerprints:
        refingerprint(tree)
    target.write_bytes(container.pack(form, tree))
    return target


def with_checksum(body):
    return body + hashlib.sha256(body).digest()


def frames_of(raw):
    """The header of a message, and each part with its length and its checksum."""
    frames = [raw[: HEADER.size + 16 + 3 * (raw[24] > 1)]]
    while (at := sum(map(len, frames))) < len(raw):
        frames.append(raw[at : at + 24 + struct.unpack_from("<Q", raw, at)[0]])
    return frames


def rechained(frames, form=None, **changes):
    """A message of these frames, with changes to its header, and with every checksum made right."""
    fields = dict(zip(FIELDS, HEADER.unpack_from(frames[0]), strict=True))
    checksum, pieces = b"", []
    header = HEADER.pack(*(fields | changes).values()) + (form or frames[0][HEADER.size : -16])
    for body in (header, *(frame[:-16] for frame in frames[1:])):
        checksum = xxh3_128(checksum + body).digest()
        pieces += body, checksum
    return b"".join(pieces)
