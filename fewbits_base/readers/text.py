"""Decode text files, and compare the names in them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from charset_normalizer import from_bytes

from fewbits_base.errors import FileError, InputError
from fewbits_base.readers.checks import warn

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def decode(raw: bytes, encoding: str | None, source: str) -> str:
    """The text of a file in `encoding`, or else in UTF-8, in UTF-16 or UTF-32 with its mark, or in Windows-1252."""
    if raw.startswith(_WORKBOOKS):
        raise FileError(f"{source} is a workbook or an archive, not text; save the sheet as CSV")
    if encoding:
        try:
            text = raw.decode(encoding)
        except LookupError as error:
            raise InputError(f"encoding={encoding!r} is unknown; give one such as 'utf-8' or 'cp1250'") from error
        except UnicodeError as error:
            raise FileError(f"{source} is not text in {encoding} ({error}); set another encoding") from error
    else:  # Empty samples turn off the scoring by language, which takes a table's valid UTF-8 for something else.
        match = from_bytes(raw, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
        if match is None:
            raise FileError(f"{source} is not text in a known encoding; save it as CSV in UTF-8, or set encoding")
        if "\0" not in (text := str(match)) and match.encoding == "cp1252":
            warn(f"{source} is not UTF-8 and was read as Windows-1252; if its names look wrong, set encoding")
    if "\0" in text:
        raise FileError(f"{source} is not text: it holds zero bytes; save it as UTF-8, or set encoding='utf-16-le'")
    return text.replace("\ufeff", "").rstrip("\x1a")


def tidy(text: str) -> str:
    r"""`text` with single spaces, composed accents, and nothing invisible.

    >>> tidy(" mean\n radius\u200b")
    'mean radius'
    """
    text = " ".join(text.split())
    if text.isascii() and text.isprintable():
        return text
    return " ".join("".join(filter(str.isprintable, unicodedata.normalize("NFC", text))).split())


def loose(name: str) -> str:
    """What is left of a name when case and the way of joining words do not count.

    >>> loose("Mean Radius") == loose("mean_radius")
    True
    """
    return re.sub(r"[ _]|(?<=[^\W\d])[-.](?=[^\W\d])", "", tidy(name).casefold())


def spelled_alike(names: Sequence[str]) -> list[str]:
    """The names that are probably another of them, typed in another way.

    >>> spelled_alike(["A+", "A-", "SICK", "sick.", "well"])
    ['SICK', 'sick.']
    """
    keys = [unicodedata.normalize("NFKC", name).casefold().strip(".*'\" ") for name in names]
    counts = Counter(keys)
    return [name for name, key in zip(names, keys, strict=True) if counts[key] > 1]
