"""The error of running on a cluster."""

from fewbits_base.errors import FewbitsError


class ClusterError(FewbitsError):
    """A Ray cluster that cannot be joined, that has no room, or whose workers cannot run the plan."""


def one_line(error: BaseException) -> str:
    """The gist of one of Ray's errors, which run to many lines and end with their cause."""
    lines = str(error).strip().splitlines()
    return lines[-1].strip() if lines else type(error).__name__
