"""A client and the service that it talks to. Only evaluation keys and ciphertexts leave this machine."""

import hmac
import io
import math
import os
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bfv_runtime import formats
from bfv_runtime.client import Client
from bfv_runtime.errors import MessageError, NoiseError, ParameterError, WrapError
from bfv_runtime.formats.v1.secret_keys import load_secret_key
from bfv_runtime.formats.v1.specs import MAX_SPEC_BYTES
from bfv_runtime.plan import ClientSpec
from bfv_runtime.plan.messages import Request, Response
from bfv_runtime.protocol import routes as protocol
from bfv_runtime.protocol.errors import PlanReplacedError
from bfv_runtime.protocol.routes import Code
from bfv_runtime.remote.link import Call, Link, Reply, UnreachableError
from bfv_runtime.remote.retries import TRANSIENT_STATUSES, Backoff, code_of, error_for, number_in
from fewbits_base.arrays import Integers
from fewbits_base.errors import CapacityError, FewbitsError
from fewbits_base.files import PathLike

TIMEOUT_SECONDS, RETRY_SECONDS = 600, 60
_PIECE_BYTES = 2**24  # of a request, where a batch is smaller: short turns are fair to other clients
_DROP_SECONDS = 30


def connect(
    url: str,
    token: str | None = None,
    *,
    key: Client | PathLike | None = None,
    ca_file: PathLike | None = None,
    allow_plain_http: bool = False,
    timeout_seconds: float = TIMEOUT_SECONDS,
    retry_seconds: float = RETRY_SECONDS,
) -> "Remote":
    """Fetch the client spec of the service at `url`. Evaluation keys are uploaded when a request needs them.

    `key` is a client, or the file of a secret key, which is made if it is missing; by default there is a fresh key.
    `ca_file` holds the certificates to trust in place of the system's. `allow_plain_http` lets a token go to another
    machine without TLS. `timeout_seconds` bounds the wait for an answer, and `retry_seconds` the tries while the
    service is busy or restarts.
    """
    if not (0 < timeout_seconds <= 1e6 and 0 <= retry_seconds < math.inf):
        raise ParameterError("give a timeout above 0 and up to 1,000,000 seconds, and a retry time of 0 or more")
    link = Link(url, token, ca_file, allow_plain_http)
    try:
        return Remote(link, key, timeout_seconds, retry_seconds)
    except BaseException:
        link.close()
        raise


class Remote:
    """What `connect` returns. Threads may share one, and then take turns."""

    def __init__(self, link: Link, key: Client | PathLike | None, timeout_seconds: float, retry_seconds: float) -> None:
        self._link, self._timeout_seconds, self._retry_seconds = link, timeout_seconds, retry_seconds
        self._lock = threading.RLock()
        self.url = link.url
        self.spec, self._max_body_bytes = self._fetch_spec()
        if key is None or isinstance(key, Client):
            self.client, handle, self._lasting = key or Client(self.spec), secrets.token_hex(32), False
        else:
            self.client, handle, self._lasting = _client_of_file(key, self.spec), _handle_of_file(key, self.url), True
        self._check_plan(self.client.spec, self.spec)
        self._headers = {protocol.PLAN_HEADER: self.spec.plan_id, protocol.HANDLE_HEADER: handle}
        self._may_be_stored = self._lasting

    def predict(self, raw: ArrayLike) -> NDArray[np.float64]:
        """Raw inputs, such as images -> floats on the scale of the trained model."""
        return self.client.dequantize(self.logits(self.client.quantize(raw)))

    def logits(self, x: ArrayLike, on_inputs: Callable[[int], None] = lambda count: None) -> Integers:
        """The exact logits for any number of integer inputs. `on_inputs` is told of each request's, for a progress bar.

        The service must not learn whether a response decrypts, so a failure changes nothing of what is sent.
        """
        inputs, start = self.spec.input.check(x), 0
        found: list[Integers] = [np.zeros((0, len(self.spec.packing.outputs)), self.spec.logit_dtype)]
        failure: FewbitsError | None = None
        while start < len(inputs):
            response = self._run_first(inputs[start:])
            try:
                found.append(self.client.decrypt(response))
            except (NoiseError, WrapError) as error:
                failure = failure or (type(error)(f"counting from input {start}: {error}") if start else error)
            start += response.count
            on_inputs(response.count)
        if failure is not None:
            raise failure
        return np.concatenate(found)

    def run(self, request: Request) -> Response:
        """As `Server.run`, for a request that `self.client` has encrypted. It is sent whole."""
        if not isinstance(request, Request):
            raise MessageError(f"a {type(request).__name__} is no request; pass what remote.client.encrypt() returned")
        call = Call("POST", protocol.RUN_ROUTE, self._headers, request, self.spec.response_size(request.count))
        with self._lock:
            reply = self._call_with_keys(call)
        response = formats.read_response(io.BytesIO(reply.body), self.spec, f"the response of {self.url}")
        request.origin.check(response.origin, "the response")
        response.check_answers(request.request_id, request.count)
        return response

    def drop_keys(self) -> None:
        """Take the evaluation keys off the service. A later request uploads them again."""
        with self._lock:
            call = Call("DELETE", protocol.KEYS_ROUTE, self._headers)
            reply = self._link.send(call, min(self._timeout_seconds, _DROP_SECONDS))
            if reply.status != 204 and code_of(reply) not in (Code.UNKNOWN_KEYS, Code.PLAN_REPLACED):
                raise error_for(reply, self.url)
            self._may_be_stored = False

    def close(self) -> None:
        """Hang up. The keys are dropped, unless they are those of a file, which a later run may use."""
        with self._lock:
            if self._may_be_stored and not self._lasting:
                with suppress(FewbitsError):  # they expire in any case
                    self.drop_keys()
            self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Remote({self.url}, {self.client!r})"

    def _fetch_spec(self) -> tuple[ClientSpec, int]:
        """The spec, and the limit on a request. It is tried once: most often, a first failure is a wrong address.

        It gets the whole timeout, since a service takes connections while it still encodes its weights.
        """
        with self._lock:
            reply = self._link.send(Call("GET", protocol.SPEC_ROUTE, {}, None, MAX_SPEC_BYTES), self._timeout_seconds)
        if reply.status != 200 or (max_body_bytes := number_in(reply, protocol.MAX_BODY_HEADER)) is None:
            raise error_for(reply, self.url)
        return formats.read_spec(io.BytesIO(reply.body), f"the client spec of {self.url}"), max_body_bytes

    def _check_plan(self, ours: ClientSpec, theirs: ClientSpec) -> None:
        if ours.plan_id != theirs.plan_id:
            raise PlanReplacedError(
                f"{self.url} runs plan {theirs.plan_id}, and the key is for plan {ours.plan_id}; "
                "if the plan was replaced, use a new key"
            )

    def _run_first(self, inputs: NDArray[np.int64]) -> Response:
        """The response to as many of the inputs as one request should hold."""
        header_bytes, limit_bytes = self.spec.request_size(0), min(self._max_body_bytes, _PIECE_BYTES)
        batches = max(1, (limit_bytes - header_bytes) // (self.spec.request_size(1) - header_bytes))
        request = self.client.encrypt(inputs[: batches * self.spec.packing.batch_size])
        try:
            return self.run(request)
        except CapacityError:
            if batches == 1:
                raise
            spec, self._max_body_bytes = self._fetch_spec()
            if request.nbytes <= self._max_body_bytes:
                raise
        self._check_plan(self.spec, spec)
        return self._run_first(inputs)  # the service was restarted with a lower limit

    def _call_with_keys(self, call: Call) -> Reply:
        backoff, uploaded = Backoff(self._retry_seconds), False
        while True:
            if not self._may_be_stored:
                self._call(Call("PUT", protocol.KEYS_ROUTE, self._headers, self.client.evaluation_keys()), backoff)
                self._may_be_stored = uploaded = True
            if (reply := self._call(call, backoff)).status < 300:
                return reply
            self._may_be_stored = False
            if uploaded:
                backoff.wait(CapacityError(f"{self.url} loses the keys as they arrive; it must keep them for longer"))

    def _call(self, call: Call, backoff: Backoff) -> Reply:
        """A success, or the refusal of a request whose keys are gone."""
        while True:
            try:
                reply = self._link.send(call, self._timeout_seconds)
            except UnreachableError as error:
                backoff.wait(error)
                continue
            if 200 <= reply.status < 300 or (call.method, code_of(reply)) == ("POST", Code.UNKNOWN_KEYS):
                return reply
            if reply.status not in TRANSIENT_STATUSES:
                raise error_for(reply, self.url)
            backoff.wait(error_for(reply, self.url), number_in(reply, "Retry-After") or 0)


def _client_of_file(path: PathLike, spec: ClientSpec) -> Client:
    if not os.path.lexists(os.path.expanduser(path)):
        Client(spec).save(path)
    return Client.load(path)


def _handle_of_file(path: PathLike, url: str) -> str:
    """The same in every run, and known only to who has the file. HMAC is one-way: it shows nothing of the key."""
    secret = load_secret_key(path).residues.astype("<u8").tobytes()
    return hmac.new(secret, f"fewbits handle for {url}".encode(), "sha256").hexdigest()
