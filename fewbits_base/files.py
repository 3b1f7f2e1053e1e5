"""Read and write whole files, with errors that a user can act on."""

import contextlib
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from fewbits_base.container import SECRET_KEY, SIGNATURE, Chunk, Format, format_of, unpack
from fewbits_base.errors import FileError

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[BinaryIO]:
    """A regular file, open for reading."""
    file = _as_path(path)
    try:
        if not stat.S_ISREG(file.stat().st_mode):
            raise FileError(f"{path} is not a regular file; give the path of the file itself")
        with file.open("rb") as stream:
            yield stream
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}; check the path") from error


def read_bytes(path: PathLike, limit_bytes: int) -> bytes:
    """The contents of a regular file of at most `limit_bytes`."""
    with reading(path) as stream:
        if (size := os.fstat(stream.fileno()).st_size) > limit_bytes:
            raise FileError(f"{path} has {size:,} bytes and the limit is {limit_bytes:,}; check that it is the file")
        return stream.read()


def read_tree(form: Format, path: PathLike, limit_bytes: int) -> object:
    """The tree in a file. A file of another kind is named as such, however large it is."""
    with reading(path) as stream:
        form.check(stream.read(SIGNATURE.size), str(path))
    return unpack(form, read_bytes(path, limit_bytes), str(path))


def read_format(path: PathLike) -> Format | None:
    """The kind and the version that a file claims, if it is one of ours."""
    with reading(path) as stream:
        return format_of(stream.read(SIGNATURE.size))


def check_output(path: PathLike) -> None:
    """Refuse a place that must not be written to. A command asks before it starts on long work."""
    file = _as_path(path)
    if not os.path.exists(file):
        return
    if not os.path.isfile(file):
        raise FileError(f"cannot write {path}: it is a folder or a device; give the name of a file")
    if (found := read_format(path)) is not None and found.kind == SECRET_KEY:
        raise FileError(f"{path} holds a secret key, which is never overwritten unasked; choose another name")


def check_room(path: PathLike, size_bytes: int) -> None:
    """Refuse a file that its disk has no room for."""
    folder = next(each for each in Path(os.path.realpath(_as_path(path))).parents if os.path.exists(each))
    disk = shutil.disk_usage(folder)
    if disk.total and size_bytes > disk.free:  # some file systems report no sizes at all
        raise FileError(
            f"{path} would take {size_bytes:,} bytes and its disk has {disk.free:,} free; "
            "make room, or use fewer inputs at a time"
        )


def write_atomically(path: PathLike, data: bytes | Iterable[Chunk]) -> None:
    """Make `path` hold `data`, creating its folder. Whatever happens, it holds the old or the new contents, whole."""
    check_output(path)
    with _draft(path, data, mode=0o666) as (draft, file):
        check_output(path)  # once more, as writing may have taken minutes
        with contextlib.suppress(FileNotFoundError):
            draft.chmod(file.stat().st_mode & 0o777)
        draft.replace(file)


def write_privately(path: PathLike, data: bytes, overwrite: bool) -> None:
    """The same for a secret: only its owner can read it, from its first byte on. It replaces a file only if asked."""
    if os.path.exists(file := _as_path(path)) and not os.path.isfile(file):
        check_output(path)
    with _draft(path, data, mode=0o600) as (draft, file):
        if not overwrite:
            try:
                file.touch(mode=0o600, exist_ok=False)  # of two writers, only one gets the name
            except FileExistsError:
                raise FileError(f"{path} exists; choose another name, or ask to overwrite it") from None
        draft.replace(file)


@contextlib.contextmanager
def _draft(path: PathLike, data: bytes | Iterable[Chunk], mode: int) -> Iterator[tuple[Path, Path]]:
    """A temporary file that holds `data`, and beside it the file that it is to become."""
    file = Path(os.path.realpath(_as_path(path)))  # write through a link, not over it
    draft = file.parent / f".fewbits-{secrets.token_hex(8)}.tmp"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            stream.writelines([data] if isinstance(data, bytes | bytearray | memoryview) else data)
            stream.flush()
            os.fsync(stream.fileno())
        yield draft, file
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}; choose a writable place with room") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise FileError(f"a {type(path).__name__} is not a path; give a file's name")
    return Path(os.path.expanduser(path))
