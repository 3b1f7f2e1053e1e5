"""The service's answers when it does not do what was asked."""

import logging
import math

from fastapi.responses import JSONResponse

from bfv_runtime.protocol.routes import Code
from fewbits_base.errors import FewbitsError


class HttpRefusal(Exception):
    """Ends a request. The message goes to the client, and names the cause and the remedy."""

    def __init__(self, code: Code, message: str, retry_seconds: float = 1) -> None:
        super().__init__(message)
        self.code, self.retry_seconds = code, retry_seconds

    def copy(self) -> "HttpRefusal":
        """The same without its traceback, whose frames would keep a request's memory alive."""
        return HttpRefusal(self.code, str(self), self.retry_seconds)

    def response(self) -> JSONResponse:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": str(math.ceil(self.retry_seconds))}}
        return JSONResponse({"error": self.code, "message": str(self)}, self.code.status, headers.get(self.code.status))


def is_foreseen(error: Exception) -> bool:
    """Whether its message tells the operator enough, so that the log needs no traceback."""
    return isinstance(error, FewbitsError | MemoryError | OSError)


def failure(what: str, error: Exception) -> HttpRefusal:
    """Log `error` for the operator, and give the refusal that tells the client only `what` went wrong."""
    logging.getLogger(__name__).error("the service %s: %r", what, error, exc_info=not is_foreseen(error))
    return HttpRefusal(Code.FAILED, f"the service {what}; its log has the cause")
