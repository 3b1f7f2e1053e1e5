"""The errors of running a service, and of talking to one."""

from fewbits_base.errors import FewbitsError


class ServiceError(FewbitsError):
    """A service that cannot start, that cannot be reached, or that refuses a client."""


class PlanReplacedError(ServiceError):
    """The service runs another plan than the one that a client's key was made for."""
