"""The files that a command writes: checked before its work, and listed after it."""

import os
from collections.abc import Sequence
from contextlib import suppress

from fewbits.text import printable, size
from fewbits_base.errors import FileError
from fewbits_base.files import PathLike, as_path, check_distinct, check_output
from fewbits_base.readers.images import IMAGE_SUFFIXES


def check_outputs(outputs: Sequence[str | None], inputs: Sequence[PathLike | None], secret: str | None = None) -> None:
    """Refuse an output that would replace a secret key, an input or another output, or that cannot be written.

    None stands for no file. `secret` is an output too, but has rules of its own for replacing a file.
    """
    named = [path for path in (*outputs, secret) if path is not None]
    for path in named:
        check_output(path, is_secret=path == secret)
        if path == "-" or _is_standard_stream(path):
            raise FileError(f"cannot write {path}: an output must be a file of its own, not a stream; name a file")
        if (file := as_path(path).resolve()).suffix.lower() in IMAGE_SUFFIXES and file.exists():  # as after -o *.png
            raise FileError(f"{path} is an image, and would be lost; choose another name for the output")
    if named:
        check_distinct(named, [path for path in inputs if path is not None], IMAGE_SUFFIXES)


def file_fact(label: str, path: str, advice: str) -> tuple[str, str]:
    """A line for `print_facts` about a file that was just written."""
    return label, f"{printable(path)} ({size(as_path(path).stat().st_size)}): {advice}"


def _is_standard_stream(path: str) -> bool:
    """/dev/stdout may lead to a regular file, such as a log, which a new file would then replace."""
    with suppress(OSError):
        return any(os.path.samestat(os.stat(path), os.fstat(stream)) for stream in (1, 2))
    return False
