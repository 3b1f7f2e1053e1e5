"""CKKS's evaluation keys as parts: for each key its seed, and then the half that the seed does not give."""

from collections.abc import Iterator

import numpy as np

from bfv_runtime.formats.frames import FrameReader
from bfv_runtime.plan.keys import KeyStream, SeededKey
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.ckks import RESIDUE_BYTES, SEED_BYTES, CkksParams, KeyName


def key_parts(keys: KeyStream) -> Iterator[tuple[Residues, tuple[int, ...]]]:
    for key in keys:
        yield np.frombuffer(key.seed, "<u8")[None], (8,)
        yield key.residues, (RESIDUE_BYTES,) * key.residues.shape[1]


def keys_in(reader: FrameReader, params: CkksParams, names: tuple[KeyName, ...]) -> Iterator[SeededKey]:
    for name in names:
        seed, shape = reader.part((1, SEED_BYTES // 8), (8,)).astype("<u8").tobytes(), params.half_shape(name)
        yield SeededKey(name, seed, reader.part(shape, (RESIDUE_BYTES,) * shape[1]))
    reader.finish()
