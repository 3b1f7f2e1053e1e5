"""Evaluation keys as a stream of parts: from version 2 on the public key, and then one part for each key."""

from collections.abc import Iterator
from functools import partial

from bfv_runtime.formats import parts
from bfv_runtime.formats.frames import Bytes, FrameReader, Header, Stream, write_frames
from bfv_runtime.formats.sources import Source, load
from bfv_runtime.plan import ClientSpec, sizes
from bfv_runtime.plan.keys import Keys, KeyStream, SeededKey
from bfv_runtime.plan.messages import EvaluationKeys, PublicKey
from bfv_runtime.schemes.base import Residues, residue_widths
from bfv_runtime.schemes.bfv import BfvParams
from bfv_runtime.schemes.ckks import CkksParams, KeyName
from bfv_runtime.schemes.forms import Form
from bfv_runtime.schemes.geometry import Rotation
from bfv_runtime.schemes.seeds import SeededKeys
from fewbits_base.container import Chunk, Format
from fewbits_base.files import PathLike

KEYS = Format("evaluation keys", version=2)


def keys_chunks(keys: Keys) -> Iterator[Chunk]:
    count = len(keys.names if isinstance(keys, KeyStream) else keys.keys)
    return write_frames(KEYS, Header(keys.origin, count, keys.nbytes, form=keys.form), _parts(keys))


def read_keys(stream: Stream, spec: ClientSpec, source: str) -> Keys:
    """Evaluation keys for the plan of `spec`. `source` names the stream in errors.

    Those under CKKS are read as a server loads them: only once, and `stream` must stay open until then.
    """
    return _read(Source(stream, KEYS, spec, source))


def load_keys(path: PathLike, spec: ClientSpec) -> Keys:
    """The evaluation keys in a file, which must be for the plan of `spec`. Those under CKKS stay there."""
    return load(_read, path, KEYS, spec)


def _parts(keys: Keys) -> Iterator[Bytes]:
    params, form, public = keys.params, keys.form, keys.public
    if form is not None and public is not None:
        yield parts.pack(form, params.public_primes(public.level), public.seed, public.residues[None])
    if isinstance(keys, KeyStream):
        for key in keys:
            primes = keys.params.basis_of(key.name).key_primes(key.name.level)
            yield parts.pack(sizes.SEEDED, primes, key.seed, key.residues[:, None])
        return
    sent, seeds = keys.sent, keys.keys.seeds if isinstance(keys.keys, SeededKeys) else {}
    for rotation, level in sorted(keys.levels.items()):
        primes, residues = keys.params.basis.key_primes(level), sent[rotation]
        if form is None:
            yield parts.pack_whole(residues, residue_widths(primes))
        else:
            yield parts.pack(form, primes, seeds.get(rotation, b""), residues)


def _read(source: Source) -> Keys:
    source.reader.header.origin.check_keys(source.spec, source.name)
    params = source.spec.params
    return _stream(source, params) if isinstance(params, CkksParams) else _whole_set(source, params)


def _check_header(reader: FrameReader, count: int, nbytes: int, forms: list[Form | None]) -> None:
    if (reader.header.count, reader.header.nbytes) != (count, nbytes) or reader.header.form not in forms:
        raise reader.damaged(f"the plan has {count} key(s), and its header states another number or size")


def _public_key(reader: FrameReader, params: BfvParams | CkksParams) -> PublicKey | None:
    if (form := reader.header.form) is None:
        return None
    seed, residues = parts.read_both(reader, form, params.public_primes(params.public_level), 1, params.n)
    return PublicKey(residues[0], seed)


def _whole_set(source: Source, params: BfvParams) -> EvaluationKeys:
    reader, origin, form = source.reader, source.reader.header.origin, source.reader.header.form
    levels = origin.scheme.keys_needed(source.spec.key_levels)
    _check_header(reader, len(levels), sizes.keys_size(params, levels.values(), form), [None, Form(), sizes.SEEDED])
    public, whole, seeded = _public_key(reader, params), dict[Rotation, Residues](), SeededKeys(params.basis)
    for rotation, level in sorted(levels.items()):
        shape, primes = params.basis.key_shape(level, params.n), params.basis.key_primes(level)
        if form is None:
            whole[rotation] = parts.read_whole(reader, shape, residue_widths(primes))
        elif form.seeded:
            seeded.seeds[rotation], sent = parts.read_sent(reader, form, primes, shape[0], params.n)
            seeded.firsts[rotation] = sent[:, 0]
        else:
            whole[rotation] = parts.read_sent(reader, form, primes, shape[0], params.n)[1]
    reader.finish()
    keys = EvaluationKeys(origin, seeded if form and form.seeded else whole, params, public)
    keys.check(source.spec)
    return keys


def _stream(source: Source, params: CkksParams) -> KeyStream:
    reader, origin = source.reader, source.reader.header.origin
    if origin.scheme.encrypts:
        _check_header(reader, len(names := source.spec.key_names), source.spec.key_bytes, [sizes.SEEDED])
    else:
        _check_header(reader, len(names := ()), sizes.HEADER_BYTES, [None])
    public = _public_key(reader, params)
    later = source.later(partial(_seeded_keys, params=params, names=names), partial(_public_key, params=params))
    return KeyStream(origin, names, later, params, public)


def _seeded_keys(reader: FrameReader, params: CkksParams, names: tuple[KeyName, ...]) -> Iterator[SeededKey]:
    for name in names:
        basis = params.basis_of(name)
        primes, digits = basis.key_primes(name.level), basis.digits(name.level)
        seed, sent = parts.read_sent(reader, sizes.SEEDED, primes, digits, params.n)
        yield SeededKey(name, seed, sent[:, 0])
    reader.finish()
