"""Read and write whole files, with errors that a user can act on."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from fewbits_base.container import SECRET_KEY, SIGNATURE, Chunk, Format, format_of, unpack
from fewbits_base.errors import FileError
from fewbits_base.signals import cleaning_up, signals_deferred

PathLike = str | os.PathLike[str]

_OPEN_FILES = "/proc/self/fd"
_drafts: ContextVar[list["_Draft"]] = ContextVar("drafts")


def as_path(path: PathLike) -> Path:
    """A user's name for a file or a folder, with `~` expanded. It need not exist, but it is safe to ask if it does."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        what = "an empty name" if isinstance(path, str) else f"a {type(path).__name__}"
        raise FileError(f"{what} is not a path; give a file's name")
    try:
        name = os.path.expanduser(path)
        if name.startswith("~") and not os.path.lexists(Path(name).parts[0]):
            raise ValueError("there is no such user")
        with suppress(FileNotFoundError, NotADirectoryError):
            os.stat(name)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise FileError(f"cannot use the name {os.fspath(path)!r}: {cause}; check the path") from None
    return Path(name)


@contextmanager
def reading(path: PathLike) -> Iterator[BinaryIO]:
    """A regular file, open for reading."""
    file = as_path(path)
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


def check_output(path: PathLike, is_secret: bool = False) -> None:
    """Refuse a place that must not, or cannot, be written to. Only a secret may replace a secret key."""
    file = as_path(path)
    if os.fspath(path).endswith("/"):
        raise FileError(f"cannot write {path}: it names a folder; give the name of a file")
    if file.exists() and not file.is_file():
        raise FileError(f"cannot write {path}: it is a folder or a device; give the name of a file")
    if not ((folder := _nearest_folder(path)).is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise FileError(f"cannot write {path}: {folder} is no folder that you may write to; choose another place")
    if not is_secret and file.exists() and (found := read_format(path)) is not None and found.kind == SECRET_KEY:
        raise FileError(f"{path} holds a secret key, which is never overwritten unasked; choose another name")


def check_distinct(outputs: Iterable[PathLike], inputs: Sequence[PathLike], suffixes: tuple[str, ...] = ("",)) -> None:
    """Refuse an output that is an input or another output, under whatever name or link.

    An input that is a folder stands for the files under it whose names end in one of `suffixes`.
    """
    inside = (file for each in inputs for file in as_path(each).rglob("*") if file.name.lower().endswith(suffixes))
    taken = {*map(_identity, inputs), *map(_identity, filter(os.path.isfile, inside))}
    for path in outputs:
        if _identity(path) in taken:
            raise FileError(f"{path} is named twice, and one file would replace the other; choose another name")
        taken.add(_identity(path))


def check_room(path: PathLike, size_bytes: int, remedy: str = "or use fewer inputs at a time") -> None:
    """Refuse a file that its disk has no room for."""
    disk = shutil.disk_usage(_nearest_folder(path))
    if disk.total and size_bytes > disk.free:  # some file systems report no sizes at all
        raise FileError(
            f"{path} would take {size_bytes:,} bytes and its disk has {disk.free:,} free; make room, {remedy}"
        )


def write_atomically(path: PathLike, data: bytes | Iterable[Chunk]) -> None:
    """Make `path` hold `data`, creating its folder. Whatever happens, it holds the old or the new contents, whole."""
    _Draft(path, is_secret=False, overwrite=True).write(data)


def write_privately(path: PathLike, data: bytes, overwrite: bool) -> None:
    """Write a secret atomically. Only its owner can ever read it, and it replaces a file only if asked."""
    _Draft(path, is_secret=True, overwrite=overwrite).write(data)


@contextmanager
def all_or_nothing() -> Iterator[None]:
    """The files that this thread saves within the block appear together at its end. If it fails, none changes."""
    if _drafts.get(None) is not None:
        yield
        return
    drafts: list[_Draft] = []

    def discard() -> None:
        for draft in drafts:
            draft.discard()

    with ExitStack() as stack, cleaning_up(discard):
        stack.callback(_drafts.reset, _drafts.set(drafts))
        yield
        with signals_deferred(), ExitStack() as undo:
            for draft in drafts:
                if draft.is_whole:  # the block may have caught the failure of a write
                    draft.publish(undo)
            undo.pop_all()


class _Draft:
    """The new contents of a file, beside it. Where Linux allows, a draft has no name, so even kill -9 leaves none."""

    def __init__(self, path: PathLike, is_secret: bool, overwrite: bool) -> None:
        check_output(path, is_secret)
        self.path, self.is_secret, self.overwrite = path, is_secret, overwrite
        self.file = Path(os.path.realpath(as_path(path)))  # write through a link, not over it
        self.new, self.old = (self.file.with_name(f".fewbits-{secrets.token_hex(8)}.tmp") for _ in range(2))
        self.descriptor, self.is_whole = -1, False

    def write(self, data: bytes | Iterable[Chunk]) -> None:
        with all_or_nothing(), self._explained():
            _drafts.get().append(self)
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self.descriptor = self._open(0o600 if self.is_secret else 0o666)
            with open(self.descriptor, "wb", closefd=False) as stream:
                stream.writelines([data] if isinstance(data, bytes | bytearray | memoryview) else data)
            os.fsync(self.descriptor)
            self.is_whole = True

    def publish(self, undo: ExitStack) -> None:
        """Give the draft the file's name, and tell `undo` how to take that back."""
        check_output(self.path, self.is_secret)  # once more, as writing may have taken minutes
        with self._explained():
            existed = self.file.exists()
            if not self.new.exists():  # Python follows this link only if it is given a src_dir_fd, which goes unused
                os.link(f"{_OPEN_FILES}/{self.descriptor}", self.new, src_dir_fd=self.descriptor)
            if not self.overwrite:
                try:
                    self.file.touch(mode=0o600, exist_ok=False)  # of two writers, only one gets the name
                except FileExistsError:
                    raise FileError(f"{self.path} exists; choose another name, or ask to overwrite it") from None
            if existed and not self.is_secret:
                self.new.chmod(self.file.stat().st_mode & 0o777)
            with suppress(OSError):  # some file systems have no hard links
                os.link(self.file, self.old)
            undo.callback(self._take_back, existed)
            self.new.replace(self.file)

    def discard(self) -> None:
        with suppress(OSError):
            os.close(self.descriptor)
        for name in (self.new, self.old):
            with suppress(OSError):
                name.unlink()

    def _take_back(self, existed: bool) -> None:
        with suppress(OSError):
            if existed:
                self.old.replace(self.file)
            else:
                self.file.unlink()

    def _open(self, mode: int) -> int:
        if hasattr(os, "O_TMPFILE") and os.path.isdir(_OPEN_FILES):
            with suppress(OSError):  # NFS, for one, has no unnamed files
                return os.open(self.file.parent, os.O_WRONLY | os.O_TMPFILE, mode)
        return os.open(self.new, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FileError(f"cannot write {self.path}: {error.strerror}; choose a writable place with room") from error


def _nearest_folder(path: PathLike) -> Path:
    return next(each for each in Path(os.path.realpath(as_path(path))).parents if os.path.exists(each))


def _identity(path: PathLike) -> object:
    file = Path(os.path.realpath(as_path(path)))
    return (file.stat().st_dev, file.stat().st_ino) if os.path.exists(file) else file
