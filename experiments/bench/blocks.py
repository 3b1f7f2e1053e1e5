"""The generated blocks of a Markdown page, each between `<!-- begin NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Callable

_BLOCK = re.compile(r"(?s)(<!-- begin ([\w-]+) -->\n).*?(<!-- end -->)")


def names_in(page: str) -> list[str]:
    return [found[2] for found in _BLOCK.finditer(page)]


def fill(page: str, text_of: Callable[[str], str]) -> str:
    """The page, with each block's text made anew from its name."""
    return _BLOCK.sub(lambda found: f"{found[1]}\n{text_of(found[2])}\n\n{found[3]}", page)
