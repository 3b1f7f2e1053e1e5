"""The limits, warnings and argument checks that the readers share."""

import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from fewbits_base.errors import FileError, InputError
from fewbits_base.files import PathLike

MAX_DATA_BYTES = 2**31  # of all inputs, once in memory
FETCH_AGAIN = "delete the data set's files and download or copy them again"


class DataWarning(UserWarning):
    """Data was read, but something was left out, filled in or changed on the way."""


def warn(message: str) -> None:
    """Tell the user what was done to their data."""
    warnings.warn(message, DataWarning, stacklevel=2)


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, quoted, with control characters escaped.

    >>> listing("abcd", most=2)
    "'a', 'b' and 2 more"
    """
    texts = [str(item) for item in items]
    shown = ", ".join(repr(text if len(text) <= 80 else f"{text[:77]}...") for text in texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most:,} more"


def existing_path(path: PathLike) -> Path:
    """The path of a regular file or a folder."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise FileError(f"{listing([path])} is not a path; give the name of a file or a folder")
    found = Path(os.path.expanduser(path))
    if not os.path.isfile(found) and not os.path.isdir(found):
        raise FileError(f"there is no file or folder {found}; check the path")
    return found


def check_bytes(size_bytes: int, what: str) -> None:
    """Refuse data that is too large to hold in memory."""
    if size_bytes > MAX_DATA_BYTES:
        raise InputError(
            f"{what} would take {size_bytes:,} bytes in memory and the limit is {MAX_DATA_BYTES:,}; "
            "use fewer or smaller examples"
        )


def check_choice(option: str, value: object, choices: Sequence[str]) -> None:
    """Refuse an option that is set to none of its choices."""
    if value is not None and value not in choices:
        raise InputError(f"{option}={value!r} is unknown; pick one of {listing(choices)}")
