"""How much a service takes on: in all, and from the holders of one token."""

import math
from dataclasses import asdict, dataclass

from bfv_runtime.errors import ParameterError
from bfv_runtime.plan import ClientSpec
from bfv_runtime.plan.messages import Request
from bfv_runtime.plan.sizes import EAGER_REQUEST_BYTES
from fewbits_base.checks import check_within

DEFAULT_KEY_BYTES, DEFAULT_DISK_BYTES = 2e9, 20e9


@dataclass(frozen=True)
class Quota:
    """How many of something the service holds in all, and for one token."""

    total: int
    per_token: int


@dataclass(frozen=True)
class ServiceLimits:
    """The limits of docs/service.md. One that is None follows from the plan, or from the limit in all."""

    max_body_bytes: float | None = None
    max_queue: int = 32
    max_queue_per_token: int | None = None
    max_key_sets: int = 64
    max_key_sets_per_token: int | None = None
    max_key_bytes: float | None = None
    max_key_bytes_per_token: float | None = None
    keep_keys_seconds: float = 30
    expire_keys_seconds: float = 3600
    stall_seconds: float = 30
    max_jobs: int = 64
    keep_results_seconds: float = 3600
    keep_uploads_seconds: float = 600
    max_key_disk_bytes: float = DEFAULT_DISK_BYTES
    batches_per_hour: int | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is not None:
                check_within(name, value, 0.0 if name == "keep_keys_seconds" else 0.001, 1e18, ParameterError)

    def body_bytes(self, spec: ClientSpec) -> int:
        """The largest request. By default it is 64 MiB, or one batch if that is more."""
        default = max(Request.most_bytes(spec, 1), EAGER_REQUEST_BYTES)
        return int(_at_least(spec.request_size(1), self.max_body_bytes, default, "the body", "one request"))

    def jobs(self, tokens: int) -> Quota:
        """How many jobs may be kept, with those that have ended."""
        return _quota(self.max_jobs, None, tokens)

    def key_disk(self, spec: ClientSpec, tokens: int) -> Quota:
        """The bytes that key sets may take in the service's folder. A token's share holds one set at least."""
        total = int(_at_least(spec.most_key_bytes, self.max_key_disk_bytes, 0, "the key folder", "one key set"))
        return Quota(total, max(_quota(total, None, tokens).per_token, spec.most_key_bytes))

    def queue(self, tokens: int) -> Quota:
        """How many requests and uploads may be under way."""
        return _quota(self.max_queue, self.max_queue_per_token, tokens)

    def key_sets(self, spec: ClientSpec, tokens: int) -> Quota:
        """How many key sets may be stored. Each counts as its largest form, so bytes give a number."""
        size = spec.most_key_bytes
        total_bytes = _at_least(size, self.max_key_bytes, max(size, DEFAULT_KEY_BYTES), "key memory", "one key set")
        per_token = self.max_key_sets_per_token
        if self.max_key_bytes_per_token is not None:
            fit = int(_at_least(size, self.max_key_bytes_per_token, 0, "a token's key memory", "one key set") // size)
            per_token = min(fit, per_token or fit)
        return _quota(min(self.max_key_sets, int(total_bytes // size)), per_token, tokens)


def _quota(total: int, per_token: int | None, tokens: int) -> Quota:
    """Unless told otherwise, one of several tokens may take half, so that it cannot shut out the others."""
    if not tokens and per_token is not None:
        raise ParameterError("a limit per token needs tokens; give some, or set only the limit in all")
    return Quota(total, min(total, per_token or (math.ceil(total / 2) if tokens > 1 else total)))


def _at_least(least: int, limit: float | None, default: float, what: str, unit: str) -> float:
    if limit is not None and limit < least:
        raise ParameterError(
            f"the limit on {what} is {limit:,.0f} bytes, and {unit} of this plan has {least:,}; raise the limit"
        )
    return default if limit is None else limit
