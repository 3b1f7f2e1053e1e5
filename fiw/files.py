"""Read and write whole files, with errors that a user can act on."""

import contextlib
import os
import secrets
from pathlib import Path

from fiw.errors import FileError

PathLike = str | os.PathLike[str]


def read_bytes(path: PathLike, limit_bytes: int) -> bytes:
    """The contents of a regular file of at most `limit_bytes`."""
    file = _as_path(path)
    try:
        if (size := file.stat().st_size) > limit_bytes:
            raise FileError(f"{path} has {size:,} bytes and the limit is {limit_bytes:,}; check that it is the file")
        if not file.is_file():
            raise FileError(f"{path} is not a regular file; give the path of the file itself")
        return file.read_bytes()
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}; check the path") from error


def write_atomically(path: PathLike, data: bytes) -> None:
    """Make `path` hold `data`, creating its folder. Whatever happens, it holds the old or the new contents, whole."""
    file = Path(os.path.realpath(_as_path(path)))  # write through a link, not over it
    draft = file.parent / f".fewbits-{secrets.token_hex(8)}.tmp"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        with contextlib.suppress(FileNotFoundError):
            draft.chmod(file.stat().st_mode & 0o777)
        draft.replace(file)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}; choose a writable place with room") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise FileError(f"a {type(path).__name__} is not a path; give a file's name")
    return Path(os.path.expanduser(path))
