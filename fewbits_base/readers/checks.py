"""The limits, warnings and argument checks that the readers share."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fewbits_base.checks import check_one_of
from fewbits_base.errors import FewbitsError, FileError, InputError
from fewbits_base.files import PathLike, as_path

MAX_DATA_BYTES = 2**31  # of all inputs, once in memory
MISSING_POLICIES = ("fill", "refuse")
DECIMAL_MARKS = (".", ",")


@dataclass(frozen=True)
class ReadOptions:
    """The options that `load_data` and `read_inputs` share."""

    missing: str
    decimal: str | None
    encoding: str | None
    header: bool | None = None  # whether a CSV file has one; by default, as the file shows

    def __post_init__(self) -> None:
        check_one_of("missing", self.missing or "fill", MISSING_POLICIES, InputError)
        if self.decimal not in (None, *DECIMAL_MARKS):
            raise InputError(f"decimal={self.decimal!r} is unknown; pick one of {listing(DECIMAL_MARKS)}")
        if self.header not in (None, True, False):
            raise InputError(f"header={self.header!r} is unknown; give True or False, or leave it unset")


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
    if not (found := as_path(path)).is_file() and not found.is_dir():
        raise FileError(f"there is no file or folder {found}; check the path")
    return found


def check_bytes(size_bytes: int, what: str) -> None:
    """Refuse data that is too large to hold in memory."""
    if size_bytes > MAX_DATA_BYTES:
        raise InputError(
            f"{what} would take {size_bytes:,} bytes in memory and the limit is {MAX_DATA_BYTES:,}; "
            "use fewer or smaller examples"
        )


@contextmanager
def undamaged(path: PathLike, remedy: str = "delete the data set's files, and fetch them again") -> Iterator[None]:
    """Turn any failure to parse a file into one error. The block may state its own rules with `require`."""
    try:
        yield
    except FewbitsError:
        raise
    except MemoryError as error:
        raise FileError(f"{path} needs more memory than is free, or is damaged; free some, or {remedy}") from error
    except Exception as error:  # gzip, tarfile, zipfile, pickle and NumPy each raise their own kinds
        raise FileError(f"{path} is damaged or cut short ({str(error)[:200]!r}); {remedy}") from error
