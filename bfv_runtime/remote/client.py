"""A client and the service that it talks to. Only evaluation keys and ciphertexts leave this machine."""

import hmac
import io
import os
import secrets
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bfv_runtime import formats
from bfv_runtime.client import Client
from bfv_runtime.errors import NoiseError, ParameterError, PlanReplacedError, WrapError
from bfv_runtime.formats.secret_keys import load_secret_key
from bfv_runtime.formats.specs import MAX_SPEC_BYTES, SPEC
from bfv_runtime.plan import ClientSpec
from bfv_runtime.plan.messages import Request, Response, check_request
from bfv_runtime.protocol import routes as protocol
from bfv_runtime.remote.replies import KeysLostError, Reply, with_retries
from bfv_runtime.schemes import CKKS
from fewbits_base.arrays import Integers
from fewbits_base.checks import check_within
from fewbits_base.errors import CapacityError, FewbitsError
from fewbits_base.files import PathLike, as_path

if TYPE_CHECKING:
    from bfv_runtime.remote.link import Link

TIMEOUT_SECONDS, RETRY_SECONDS = 600, 60
_REQUEST_BYTES = 2**24  # where a batch is smaller: short turns are fair to other clients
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
    from bfv_runtime.remote.link import Link  # httpx is slow to import

    check_within("timeout_seconds", timeout_seconds, 0.001, 1e6, ParameterError)
    check_within("retry_seconds", retry_seconds, 0.0, 1e18, ParameterError)
    link = Link(url, token, ca_file, allow_plain_http, timeout_seconds)
    try:
        return Remote(link, key, retry_seconds)
    except BaseException:
        link.close()
        raise


class Remote(AbstractContextManager["Remote"]):
    """The client of a service, as `connect` returns it. Threads may share one, and then take turns."""

    def __init__(self, link: "Link", key: Client | PathLike | None, retry_seconds: float) -> None:
        self._link, self._retry_seconds = link, retry_seconds
        self._locks = defaultdict[int, threading.RLock](threading.RLock)  # by process: a fork may copy one that is held
        self.url = link.url
        self.spec, self._max_body_bytes = self._fetch_spec()
        if key is None or isinstance(key, Client):
            self.client, handle, self._lasting = key or Client(self.spec), secrets.token_hex(32), False
        else:
            self.client, handle, self._lasting = _client_of_file(key, self.spec), _handle_of_file(key, self.url), True
        self._check_plan(self.client.spec, self.spec)
        link.headers |= {protocol.PLAN_HEADER: self.spec.plan_id, protocol.HANDLE_HEADER: handle}
        self._may_be_stored = self._lasting

    def predict(self, raw: ArrayLike) -> NDArray[np.float64]:
        """The scores for raw inputs, such as images, as floats on the scale of the trained model."""
        return self.client.dequantize(self.logits(self.client.quantize(raw)))

    def logits(self, x: ArrayLike, on_inputs: Callable[[int], None] = lambda count: None) -> Integers:
        """The exact logits for any number of integer inputs. `on_inputs` is called with the count of each request.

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
        check_request(request)
        with self._locks[os.getpid()]:
            reply = with_retries(lambda: self._send_with_keys(request), self._retry_seconds)
        response = formats.read_response(io.BytesIO(reply.body), self.spec, f"the response of {self.url}")
        request.origin.check(response.origin, "the response")
        response.check_answers(request.request_id, request.count)
        return response

    def drop_keys(self) -> None:
        """Take the evaluation keys off the service. A later request uploads them again."""
        with self._locks[os.getpid()]:
            with suppress(KeysLostError, PlanReplacedError):
                self._link.send("DELETE", protocol.KEYS_ROUTE, timeout_seconds=_DROP_SECONDS)
            self._may_be_stored = False

    def close(self) -> None:
        """Hang up, and drop the keys unless they are those of a file. A later call connects again."""
        with self._locks[os.getpid()]:
            if self._may_be_stored and not self._lasting:
                with suppress(FewbitsError):  # they expire in any case
                    self.drop_keys()
            self._link.close()

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Remote({self.url}, {self.client!r})"

    def _fetch_spec(self) -> tuple[ClientSpec, int]:
        """The spec, and the limit on a request. It is tried once: most often, a first failure is a wrong address.

        It gets the whole timeout, since a service takes connections while it still encodes its weights.
        """
        newest = {protocol.FORMAT_HEADER: str(SPEC.version)}
        reply = self._link.send("GET", protocol.SPEC_ROUTE, reply_bytes=MAX_SPEC_BYTES, headers=newest)
        if (max_body_bytes := reply.number(protocol.MAX_BODY_HEADER)) is None:
            raise reply.error()
        return formats.read_spec(io.BytesIO(reply.body), f"the client spec of {self.url}"), max_body_bytes

    def _check_plan(self, ours: ClientSpec, theirs: ClientSpec) -> None:
        if ours.plan_id != theirs.plan_id:
            raise PlanReplacedError(
                f"{self.url} runs plan {theirs.plan_id}, and the key is for plan {ours.plan_id}; "
                "if the plan was replaced, use a new key"
            )

    def _run_first(self, inputs: NDArray[np.int64]) -> Response:
        """The response to as many of the inputs as one request should hold."""
        header_bytes, limit_bytes = self.spec.request_size(0), min(self._max_body_bytes, _REQUEST_BYTES)
        batches = max(1, (limit_bytes - header_bytes) // (self.spec.request_size(1) - header_bytes))
        if self.spec.params.scheme is CKKS:  # one batch takes minutes, and all of a request's count against the timeout
            batches = 1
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

    def _send_with_keys(self, request: Request) -> Reply:
        """One try of a request, with an upload of the keys if the service lacks them."""
        run = partial(self._link.send, "POST", protocol.RUN_ROUTE, request, self.spec.response_size(request.count))
        if self._may_be_stored:
            with suppress(KeysLostError):
                return run()
        self._may_be_stored = False
        self._link.send("PUT", protocol.KEYS_ROUTE, self.client.evaluation_keys())
        self._may_be_stored = True
        return run()


def _client_of_file(path: PathLike, spec: ClientSpec) -> Client:
    if not os.path.lexists(as_path(path)):
        Client(spec).save(path)
    return Client.load(path)


def _handle_of_file(path: PathLike, url: str) -> str:
    """A handle that is the same in every run, and that only the file's holder knows. It shows nothing of the key."""
    secret = load_secret_key(path).residues.astype("<u8").tobytes()
    return hmac.new(secret, f"fewbits handle for {url}".encode(), "sha256").hexdigest()
