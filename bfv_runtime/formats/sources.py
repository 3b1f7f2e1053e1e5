"""A stream of parts whose header has been read. Large ones stay where they are until their parts are asked for."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from bfv_runtime.errors import MessageError, ParameterError
from bfv_runtime.formats.frames import FrameReader, Stream
from bfv_runtime.plan import ClientSpec
from bfv_runtime.schemes import CLEAR
from fewbits_base.container import Format
from fewbits_base.files import PathLike, as_path, reading

T = TypeVar("T")


class Source:
    """If the stream is that of `file`, its parts can be read more than once."""

    def __init__(self, stream: Stream, kind: Format, spec: ClientSpec, name: str, file: PathLike | None = None) -> None:
        if not isinstance(spec, ClientSpec):
            raise ParameterError(f"a {type(spec).__name__} is no client spec; pass plan.client_spec or client.spec")
        self.reader, self.spec, self.name, self._kind = FrameReader(stream, kind, name), spec, name, kind
        self._file = None if file is None else as_path(file).absolute()
        header = self.reader.header
        if header.origin.plan_id in (spec.plan_id, spec.keys_id):  # or else the caller names the plans
            if header.origin.scheme not in (CLEAR, spec.params.scheme):
                raise self.reader.damaged("its header names another scheme than the plan's")
            if header.form and not (header.origin.scheme.encrypts and header.form.fits(spec.params.q)):
                raise self.reader.damaged("its header names a form that its ciphertexts cannot have")

    def later(
        self, read: Callable[[FrameReader], Iterator[T]], skip: Callable[[FrameReader], object] = lambda reader: None
    ) -> Callable[[], Iterable[T]]:
        """What gives the items of `read` when they are asked for. `skip` passes the parts that are read already."""
        unread = [self.reader]

        def once() -> Iterator[T]:
            if not unread:
                raise MessageError(f"{self.name} is a stream, and has been read already; send it again")
            return read(unread.pop())

        def again(file: PathLike) -> Iterator[T]:
            with reading(file) as stream:
                reader = FrameReader(stream, self._kind, self.name)
                if reader.header != self.reader.header:
                    raise MessageError(f"{self.name} was replaced while it was in use; load it again")
                skip(reader)
                yield from read(reader)

        return once if self._file is None else partial(again, self._file)


def load(read: Callable[[Source], T], path: PathLike, kind: Format, spec: ClientSpec) -> T:
    with reading(path) as stream:
        item = read(source := Source(stream, kind, spec, str(path), path))
        size, nbytes = os.fstat(stream.fileno()).st_size, source.reader.header.nbytes
        if size != nbytes:  # now, and not after hours of work
            fault = "cut short" if size < nbytes else "damaged"
            raise MessageError(f"{path} is {fault}: it has {size:,} bytes and not {nbytes:,}; copy it again")
        return item
