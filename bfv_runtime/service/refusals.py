"""The service's answers when it does not do what was asked."""

import math

from fastapi.responses import JSONResponse

from bfv_runtime.protocol.routes import Code

_STATUS = {
    Code.BAD_REQUEST: 400,
    Code.BAD_TOKEN: 401,
    Code.FORBIDDEN: 403,
    Code.NO_ROUTE: 404,
    Code.UNKNOWN_KEYS: 404,
    Code.TOO_SLOW: 408,
    Code.PLAN_REPLACED: 409,
    Code.NO_LENGTH: 411,
    Code.TOO_LARGE: 413,
    Code.QUEUE_FULL: 429,
    Code.KEYS_FULL: 429,
    Code.FAILED: 500,
    Code.NO_WORKERS: 503,
}


class Refusal(Exception):
    """Ends a request. The message goes to the client, and names the cause and the remedy."""

    def __init__(self, code: Code, message: str, retry_seconds: float = 1) -> None:
        super().__init__(message)
        self.code, self.retry_seconds = code, retry_seconds

    def response(self) -> JSONResponse:
        status, headers = _STATUS[self.code], {}
        if status == 429:
            headers["Retry-After"] = str(math.ceil(self.retry_seconds))
        elif status == 401:
            headers["WWW-Authenticate"] = "Bearer"
        return JSONResponse({"error": self.code, "message": str(self)}, status, headers)
