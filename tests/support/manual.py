"""Read the pages of the manual: their code blocks, sections and tables."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/**/*.md", "notebooks/*.md", "experiments/**/*.md", "fewbits/sample/*.md")
    for path in ROOT.glob(pattern)
)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", read(page))


def prose(page):
    return re.sub(r"(?s)```.*?```", "", read(page))


def sections(page):
    """The text under each heading, by the anchor that GitHub gives it."""
    _, *parts = re.split(r"(?m)^#+ (.*)\n", prose(page))
    found = {}
    for heading, text in zip(parts[::2], parts[1::2], strict=True):
        found.setdefault(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-"), text)
    return found


def rows(text):
    """The cells of each table's rows, without its header."""
    bodies = re.findall(r"(?m)^\| ---.*\n((?:\|.*\n)*)", text)
    return [[cell.strip() for cell in line.split("|")[1:-1]] for body in bodies for line in body.splitlines()]


def spans(text):
    """What is set as code."""
    return re.findall(r"`(.+?)`", text)
