"""The public key as a file. It carries the client spec, so it is all that a device needs in order to encrypt."""

import re
from typing import NamedTuple

import msgspec
import numpy as np

from bfv_runtime.formats.specs import MAX_SPEC_BYTES, spec_from, spec_tree
from bfv_runtime.formats.v2 import records
from bfv_runtime.plan import ClientSpec
from bfv_runtime.plan.messages import PublicKey
from bfv_runtime.schemes.seeds import SEED_BYTES, with_public_halves
from fewbits_base import container
from fewbits_base.files import PathLike, read_tree, write_atomically
from fewbits_base.records import refusing, require

PUBLIC_KEY = container.Format("public key", version=1)


class StoredPublicKey(NamedTuple):
    """`key_id` is the fingerprint of the secret key that decrypts."""

    spec: ClientSpec
    key_id: str
    key: PublicKey


def save_public_key(stored: StoredPublicKey, path: PathLike) -> None:
    spec, key_id, key = stored
    content = {"spec": spec_tree(spec), "key_id": key_id, "seed": key.seed.hex(), "key": key.residues[0]}
    write_atomically(path, container.pack(PUBLIC_KEY, content))


def load_public_key(path: PathLike) -> StoredPublicKey:
    tree = read_tree(PUBLIC_KEY, path, 2 * MAX_SPEC_BYTES)
    with refusing(PUBLIC_KEY.kind, str(path)):
        record = msgspec.convert(tree, records.PublicKey)
        spec, seed = spec_from(record.spec), bytes.fromhex(record.seed)
        primes = spec.params.public_primes(spec.params.top_level)
        require(re.fullmatch("[0-9a-f]{16}", record.key_id), "key_id is no fingerprint")
        require(record.key.shape == (len(primes), spec.params.n) and len(seed) == SEED_BYTES, "the key is misshapen")
        require(((record.key >= 0) & (record.key < np.array(primes)[:, None])).all(), "a residue is out of range")
        (residues,) = with_public_halves(seed, record.key.astype(np.uint64)[None], primes)
        return StoredPublicKey(spec, record.key_id, PublicKey(residues, seed))
