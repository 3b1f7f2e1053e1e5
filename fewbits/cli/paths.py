"""The files that a command writes: checked before its work, and listed after it."""

import os
from collections.abc import Sequence

from fewbits.cli.output import printable, size
from fiw.errors import FileError
from fiw.files import check_output


def check_outputs(outputs: Sequence[str | None], inputs: Sequence[str | None], secret: str | None = None) -> None:
    """Refuse an output that would replace a secret key, an input or another output. None stands for no file.

    `secret` is an output too, but has rules of its own for replacing a file.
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


def file_fact(label: str, path: str, advice: str) -> tuple[str, str]:
    """A line for `print_facts` about a file that was just written."""
    return label, f"{printable(path)} ({size(os.path.getsize(_real(path)))}): {advice}"


def _real(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))
