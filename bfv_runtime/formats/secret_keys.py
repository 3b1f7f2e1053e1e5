"""The secret key as a file. It carries the client spec, so it is all that encrypting and decrypting need."""

import hashlib
from typing import NamedTuple

import msgspec
import numpy as np

from bfv_runtime.formats.specs import MAX_SPEC_BYTES, oldest, spec_from, spec_tree
from bfv_runtime.formats.v1 import records
from bfv_runtime.plan import ClientSpec
from bfv_runtime.schemes.base import Residues
from fewbits_base import container
from fewbits_base.files import PathLike, read_tree, write_privately
from fewbits_base.records import refusing, require

SECRET_KEY = container.Format(container.SECRET_KEY, version=2)


class SecretKey(NamedTuple):
    """`residues` is SEAL's key: [primes of q, n], in NTT form."""

    spec: ClientSpec
    residues: Residues

    def __repr__(self) -> str:
        return f"SecretKey(plan={self.spec.plan_id}, key={key_id(self.residues)})"


def key_id(residues: Residues) -> str:
    """The public fingerprint of a secret key."""
    return hashlib.sha256(b"fewbits secret key" + residues.astype("<u8").tobytes()).hexdigest()[:16]


def save_secret_key(key: SecretKey, path: PathLike, overwrite: bool) -> None:
    content = {"spec": spec_tree(key.spec), "key_id": key_id(key.residues), "key": key.residues}
    write_privately(path, container.pack(oldest(SECRET_KEY, key.spec), content), overwrite)


def load_secret_key(path: PathLike) -> SecretKey:
    tree = read_tree(SECRET_KEY, path, 2 * MAX_SPEC_BYTES)
    with refusing(SECRET_KEY.kind, str(path)):
        record = msgspec.convert(tree, records.SecretKey)
        spec, key = spec_from(record.spec), record.key
        q = np.array(spec.params.q)[:, None]
        require(key.shape == (len(q), spec.params.n), "the key does not fit the ring")
        require(((key >= 0) & (key < q)).all(), "a residue of the key is not below its prime")
        residues = key.astype(np.uint64)
        require(record.key_id == key_id(residues), "it was edited: the key's fingerprint does not match")
        return SecretKey(spec, residues)
