"""Decode text files, and compare the names in them."""

import codecs
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from fewbits_base.errors import FileError, InputError
from qat.data.checks import warn

_MARKS = (  # UTF-32 first: its little-endian mark starts with that of UTF-16
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def decode(raw: bytes, encoding: str | None, source: str) -> str:
    """The text of a file in `encoding`, or else in UTF-8, UTF-16, UTF-32 or, failing those, Windows-1252."""
    if raw.startswith(_WORKBOOKS):
        raise FileError(f"{source} is a workbook or an archive, not text; save the sheet as CSV")
    known = encoding or next((name for mark, name in _MARKS if raw.startswith(mark)), None)
    if known is None and (head := raw[:200]).count(0) * 4 > len(head):
        known = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    try:
        text = raw.decode(known or "utf-8")
    except LookupError as error:
        raise InputError(f"encoding={encoding!r} is unknown; give one such as 'utf-8' or 'cp1250'") from error
    except UnicodeError as error:
        text = raw.decode("cp1252", "replace")
        if known or "\ufffd" in text or "\0" in text:
            raise FileError(f"{source} is not text ({error}); save it as CSV in UTF-8, or set encoding") from error
        warn(f"{source} is not UTF-8 and was read as Windows-1252; if its names look wrong, set encoding")
    if "\0" in text:
        raise FileError(f"{source} is not text: it holds zero bytes; save it as CSV in UTF-8")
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
