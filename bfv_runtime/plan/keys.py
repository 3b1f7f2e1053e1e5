"""CKKS's evaluation keys. They take gigabytes, so they are made, sent and loaded one at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from bfv_runtime.errors import MessageError
from bfv_runtime.plan.messages import EvaluationKeys, Origin, PublicKey, check_ranges, check_shape
from bfv_runtime.plan.sizes import HEADER_BYTES, SEEDED, key_size, stream_size
from bfv_runtime.plan.spec import ClientSpec
from bfv_runtime.plan.storage import Saved
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.ckks import CkksParams, KeyName
from bfv_runtime.schemes.forms import Form
from bfv_runtime.schemes.seeds import SEED_BYTES
from fewbits_base.progress import progress_bar


@dataclass(frozen=True, eq=False)
class SeededKey:
    """The half of a key that depends on the secret, in NTT form, and the seed that gives its other half."""

    name: KeyName
    seed: bytes
    residues: Residues = field(repr=False)


@dataclass(frozen=True, eq=False)
class KeyStream(Saved):
    """The keys `names`, as `source` gives them. A client's are made anew each time, and any of those sets serves."""

    origin: Origin
    names: tuple[KeyName, ...] = field(repr=False)
    source: Callable[[], Iterable[SeededKey]] = field(repr=False)
    params: CkksParams = field(repr=False)
    public: PublicKey | None = field(default=None, repr=False)  # which hides responses; a simulation has none

    @property
    def form(self) -> Form | None:
        return SEEDED if self.public else None

    @property
    def nbytes(self) -> int:
        """The size on the wire."""
        return stream_size(self.params, self.names) if self.public else HEADER_BYTES

    def check(self, spec: ClientSpec) -> None:
        """Refuse any other keys than those of `spec`. Their contents are checked as they are read."""
        encrypts = self.origin.scheme.encrypts
        wanted = spec.params.q, spec.key_names if encrypts else (), encrypts
        if (self.params.q, self.names, self.public is not None) != wanted:
            raise MessageError("these are not the keys that the plan needs; make them from its client spec")
        if self.public is not None:
            self.public.check(self.params, self.params.public_level)

    def __iter__(self) -> Iterator[SeededKey]:
        keys, params, what = iter(self.source()), self.params, "an evaluation key"
        with progress_bar("Evaluation keys", self.nbytes) as advance:
            for name in self.names:
                if (key := next(keys, None)) is None or (key.name, len(key.seed)) != (name, SEED_BYTES):
                    raise MessageError(f"the evaluation keys lack {name}; send them again")
                check_shape(key.residues, params.half_shape(name), what)
                check_ranges(key.residues, params.basis_of(name).key_primes(name.level), what)
                yield key
                advance(key_size(params, name))
        if next(keys, None) is not None:
            raise MessageError("there are more evaluation keys than the plan has; send them again")

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets the keys themselves, and never their source, which may hold the secret key."""
        return KeyStream, (self.origin, self.names, partial(iter, list(self)), self.params, self.public)


Keys = EvaluationKeys | KeyStream
"""The evaluation keys of either scheme."""
