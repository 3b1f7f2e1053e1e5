"""Bearer tokens: their form, and reading them. No message shows one."""

import os
import re

from charset_normalizer import from_bytes

from bfv_runtime.errors import ParameterError
from fewbits_base.files import PathLike, read_bytes

MIN_CHARACTERS, MAX_CHARACTERS = 16, 4096
_MAX_FILE_BYTES = 2**20
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_SHAPE = re.compile(r"[A-Za-z0-9._~+/-]+=*")  # RFC 6750, section 2.1
_REMEDY = "make one with: openssl rand -hex 32"


def check_token(token: object, source: str) -> str:
    """`token`, if it can be one."""
    if not isinstance(token, str) or not _SHAPE.fullmatch(token):
        raise ParameterError(f"{source} is no token, which has only letters, digits and -._~+/=; {_REMEDY}")
    if not MIN_CHARACTERS <= len(token) <= MAX_CHARACTERS:
        raise ParameterError(
            f"{source} has {len(token)} characters, and a token has {MIN_CHARACTERS} to {MAX_CHARACTERS}; {_REMEDY}"
        )
    return token


def parse_tokens(text: str, source: str) -> list[str]:
    r"""One or more tokens, on lines of their own or between commas. A # starts a comment.

    >>> parse_tokens("# the lab\r\n\r\n 0123456789abcdef  # a laptop\r\n", "the file")
    ['0123456789abcdef']
    """
    tokens = [
        check_token(word.strip(), f"line {number} of {source}")
        for number, line in enumerate(text.splitlines(), 1)
        for word in line.partition("#")[0].split(",")
        if word.strip()
    ]
    if not tokens:
        raise ParameterError(f"{source} holds no token; {_REMEDY}")
    return list(dict.fromkeys(tokens))


def read_tokens(path: PathLike) -> list[str]:
    """The tokens of a text file. UTF-16 without its mark differs from ASCII only by zero bytes."""
    # Empty samples turn off the scoring by language, which random letters would fail.
    text = from_bytes(read_bytes(path, _MAX_FILE_BYTES), steps=1, chunk_size=0, cp_isolation=_ENCODINGS).best()
    return parse_tokens(str(text or "").replace("\0", ""), str(path))


def given_tokens(path: PathLike | None, variable: str) -> list[str]:
    """The tokens of the file at `path`, or else those of an environment variable, if that is set."""
    if path is not None:
        return read_tokens(path)
    return parse_tokens(os.environ[variable], variable) if variable in os.environ else []
