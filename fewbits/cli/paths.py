"""The files that a command writes: checked before its work, and listed after it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fewbits.text import printable, size
from fewbits_base.errors import FileError
from fewbits_base.files import check_output
from qat.data.folders import IMAGE_SUFFIXES


def check_outputs(outputs: Sequence[str | None], inputs: Sequence[str | None], secret: str | None = None) -> None:
    """Refuse an output that would replace a secret key, an input or another output, or that cannot be written.

    None stands for no file. `secret` is an output too, but has rules of its own for replacing a file.
    """
    for path in outputs:
        if path is not None:
            check_output(path)
    taken = {_real(path) for path in inputs if path is not None}
    for path in (*outputs, secret):
        if path is not None:
            if _real(path) in taken:
                raise FileError(f"{path} is named twice, and one file would replace the other; choose another name")
            taken.add(_real(path))
            _check_place(path)


def file_fact(label: str, path: str, advice: str) -> tuple[str, str]:
    """A line for `print_facts` about a file that was just written."""
    return label, f"{printable(path)} ({size(os.path.getsize(_real(path)))}): {advice}"


def _check_place(path: str) -> None:
    file = Path(_real(path))
    if path == "-" or _is_standard_stream(path):
        raise FileError(f"cannot write {path}: an output must be a file of its own, not a stream; give a file's name")
    if path.endswith("/") or os.path.isdir(file):
        raise FileError(f"cannot write {path}: it names a folder; give the name of a file")
    if file.suffix.lower() in IMAGE_SUFFIXES and os.path.exists(file):  # as after `-o photos/*.png`
        raise FileError(f"{path} is an image, and would be lost; choose another name for the output")
    folder = next(each for each in file.parents if os.path.exists(each))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise FileError(f"cannot write {path}: {folder} is no folder that you may write to; choose another place")


def _is_standard_stream(path: str) -> bool:
    """/dev/stdout may lead to a regular file, such as a log, which a new file would then replace."""
    with suppress(OSError):
        return any(os.path.samestat(os.stat(path), os.fstat(stream)) for stream in (1, 2))
    return False


def _real(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))
