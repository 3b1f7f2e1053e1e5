"""The memory and the cores that this process may use."""

import os

from fewbits_base.errors import CapacityError


def usable_bytes() -> int:
    """The most memory that this process can take."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def usable_cores() -> int:
    """How many cores this process can keep busy."""
    return os.cpu_count() or 1


def check_memory(needed_bytes: int, what: str, remedy: str) -> None:
    """Refuse work that cannot fit, before it starts."""
    if needed_bytes > (usable := usable_bytes()):
        raise CapacityError(
            f"{what} needs {needed_bytes / 1e9:.1f} GB and the machine has {usable / 1e9:.1f}; {remedy}"
        )
