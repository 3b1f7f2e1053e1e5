"""The errors of running on a cluster."""

from fewbits_base.errors import FewbitsError


class ClusterError(FewbitsError):
    """A Ray cluster that cannot be joined, that has no room, or whose workers cannot run the plan."""


class WorkerLost(ClusterError):
    """A worker's process died, or its node did. Another worker can do its work."""


def one_line(error: BaseException) -> str:
    """The gist of one of Ray's errors, which run to many lines and end with their cause."""
    return str(error).strip().rpartition("\n")[2].strip() or type(error).__name__
