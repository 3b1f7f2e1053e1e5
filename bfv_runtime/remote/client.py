"""A client and the service that it talks to. Only evaluation keys and ciphertexts leave this machine."""

import hmac
import io
import os
import secrets
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bfv_runtime import formats
from bfv_runtime.client import Client
from bfv_runtime.errors import (
    ApproximationWarning,
    NoiseError,
    ParameterError,
    PlanReplacedError,
    RangeError,
    WrapError,
)
from bfv_runtime.formats.secret_keys import load_secret_key
from bfv_runtime.formats.specs import MAX_SPEC_BYTES, SPEC
from bfv_runtime.plan import ClientSpec
from bfv_runtime.plan.messages import Request, Response, check_request
from bfv_runtime.protocol import routes as protocol
from bfv_runtime.remote.replies import KeysLostError, Reply, Result, TooLargeError, with_retries
from bfv_runtime.remote.transfers import Job, KeyUpload, sending
from bfv_runtime.schemes import CKKS
from fewbits_base.arrays import Integers
from fewbits_base.checks import check_within
from fewbits_base.errors import FewbitsError
from fewbits_base.files import PathLike, as_path

if TYPE_CHECKING:
    from bfv_runtime.remote.link import Link

TIMEOUT_SECONDS, RETRY_SECONDS = 600, 60
_REQUEST_BYTES = 2**24  # where a batch is smaller: short turns are fair to other clients
_DROP_SECONDS = 30

LONG_SECONDS = 1
"""A run that is predicted to take so long becomes a job. A shorter one is cheaper to send again."""


def connect(
    url: str,
    token: str | None = None,
    *,
    key: Client | PathLike | None = None,
    ca_file: PathLike | None = None,
    allow_plain_http: bool = False,
    timeout_seconds: float = TIMEOUT_SECONDS,
    retry_seconds: float = RETRY_SECONDS,
    model: str | None = None,
) -> "Remote":
    """Fetch the client spec of the service at `url`. Evaluation keys are uploaded when a request needs them.

    `key` is a client, or the file of a secret key, which is made if it is missing; by default there is a fresh key.
    `ca_file` holds the certificates to trust in place of the system's. `allow_plain_http` lets a token go to another
    machine without TLS. `timeout_seconds` bounds the wait for an answer, and `retry_seconds` the tries while the
    service is busy or restarts. `model` names one of several that it serves; by default it is the first.
    """
    from bfv_runtime.remote.link import Link  # httpx is slow to import

    check_within("timeout_seconds", timeout_seconds, 0.001, 1e6, ParameterError)
    check_within("retry_seconds", retry_seconds, 0.0, 1e18, ParameterError)
    link = Link(url, token, ca_file, allow_plain_http, timeout_seconds)
    if model is not None:
        if not (isinstance(model, str) and protocol.MODEL_NAME.fullmatch(model)):
            raise ParameterError(f"model={model!r} is no name of a model; GET {protocol.MODELS_ROUTE} lists them")
        link.url += protocol.MODEL_PREFIX.format(model=model)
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
        self._upload: KeyUpload | None = None  # one that is unfinished
        self._most_batches = _REQUEST_BYTES  # in one request: in effect no limit, until one is refused for its size
        spec = self._fetch_spec()
        if key is None or isinstance(key, Client):
            client, handle, self._lasting = key or Client(spec), secrets.token_hex(32), False
        else:
            client, handle, self._lasting = _client_of_file(key, spec), _handle_of_file(key, self.url), True
        if not client.fits(spec):
            raise PlanReplacedError(
                f"{self.url} runs plan {spec.plan_id}, and the key is for plan {client.spec.plan_id}, which has other "
                "parameters; if the plan was replaced, use a new key"
            )
        if spec.approximation is not None:
            error = f"a score is off by about {spec.approximation.score_error:.2g}"
            warnings.warn(f"the model at {self.url} is approximate: {error}", ApproximationWarning, stacklevel=3)
        is_same = all(getattr(client.spec, name) == getattr(spec, name) for name in ("plan_id", "keys_id", "transport"))
        self.spec, self.client = spec, client if is_same else client.for_spec(spec)
        self._newest = self.client  # `client` follows it only while the inputs' integers keep their meaning
        self._specs = {spec.plan_id: spec}  # a thread may still be at work under one that was replaced
        link.headers[protocol.HANDLE_HEADER] = handle
        self._may_be_stored = self._lasting

    def predict(self, raw: ArrayLike) -> NDArray[np.float64]:
        """The scores for raw inputs, such as images, as floats on the scale of the trained model."""
        return self._following(lambda client: client.dequantize(self._logits(client, client.quantize(raw))))

    def logits(self, x: ArrayLike, on_inputs: Callable[[int], None] = lambda count: None) -> Integers:
        """The logits for any number of integer inputs. `on_inputs` is called with the count of each request.

        All come from one plan, which is then `self.spec`. If that is replaced meanwhile, a negative count starts over.
        """

        def attempt(client: Client) -> Integers:
            if client.spec.input != self.spec.input:
                raise PlanReplacedError(
                    f"the new plan at {self.url} scales its inputs anew; connect, and quantise, again"
                )
            return self._logits(client, x, on_inputs)

        return self._following(attempt)

    def run(self, request: Request) -> Response:
        """As `Server.run`, for a request under the key of `self.client`. A long run is a job, which outlives a broken
        connection: a later call with the same request fetches its result.
        """
        check_request(request)
        spec, link = self._specs.get(request.origin.plan_id, self.spec), self._link
        reply_bytes, batches = Response.most_bytes(spec, request.count), spec.packing.batches(request.count)
        is_long = self._batch_seconds is not None and batches * self._batch_seconds >= LONG_SECONDS
        job, furthest = Job(link, request, reply_bytes), 0

        def at_once() -> Reply:
            with sending(request) as advance:
                plan = {protocol.PLAN_HEADER: request.origin.plan_id}
                return link.send("POST", protocol.RUN_ROUTE, request, reply_bytes, headers=plan, on_sent=advance)

        def progress() -> object:
            nonlocal furthest
            furthest = max(furthest, self._upload.furthest if self._upload else 0)
            return furthest, job.answers

        with self._locks[os.getpid()]:
            attempt = partial(self._with_keys, job.result if is_long else at_once)
            reply = with_retries(attempt, self._retry_seconds, progress)
        response = formats.read_response(io.BytesIO(reply.body), spec, f"the response of {self.url}")
        request.origin.check(response.origin, "the response")
        response.check_answers(request.request_id, request.count)
        return response

    def drop_keys(self) -> None:
        """Take the evaluation keys off the service. A later request uploads them again."""
        with self._locks[os.getpid()]:
            with suppress(KeysLostError, PlanReplacedError):
                plan = {protocol.PLAN_HEADER: self.spec.keys_id}
                self._link.send("DELETE", protocol.KEYS_ROUTE, timeout_seconds=_DROP_SECONDS, headers=plan)
            self._may_be_stored, self._upload = False, None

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

    def _fetch_spec(self) -> ClientSpec:
        """The spec, with the service's limits. It is tried once: most often, a first failure is a wrong address.

        It gets the whole timeout, since a service takes connections while it still encodes its weights.
        """
        newest = {protocol.FORMAT_HEADER: str(SPEC.version)}
        reply = self._link.send("GET", protocol.SPEC_ROUTE, reply_bytes=MAX_SPEC_BYTES, headers=newest)
        if (max_body_bytes := reply.number(protocol.MAX_BODY_HEADER)) is None:
            raise reply.error()
        milliseconds = reply.number(protocol.BATCH_HEADER)  # a service of version 1 gives none
        self._max_body_bytes, self._batch_seconds = max_body_bytes, milliseconds and milliseconds / 1000
        return formats.read_spec(io.BytesIO(reply.body), f"the client spec of {self.url}")

    def _following(self, attempt: Callable[[Client], Result]) -> Result:
        """The result of `attempt`, which begins again if the plan is replaced by one that can stand in for it."""
        while True:
            try:
                return attempt(client := self._newest)
            except PlanReplacedError:
                with self._locks[os.getpid()]:
                    if self._newest is client:
                        spec = with_retries(self._fetch_spec, self._retry_seconds)
                        if not (client.fits(spec) and _stands_in(spec, client.spec)):
                            raise
                        self._specs[spec.plan_id], self._newest = spec, client.for_spec(spec)
                        if spec.input == self.spec.input:
                            self.spec, self.client = spec, self._newest

    def _logits(self, client: Client, x: ArrayLike, on_inputs: Callable[[int], None] = lambda count: None) -> Integers:
        """The service must not learn whether a response decrypts, so a failure changes nothing of what is sent."""
        spec, inputs, start = client.spec, client.spec.input.check(x), 0
        found: list[Integers] = [np.zeros((0, spec.outputs), spec.logit_dtype)]
        failure: FewbitsError | None = None
        flagged = np.zeros(len(inputs), dtype=bool)
        while start < len(inputs):
            try:
                response = self._run_first(client, inputs[start:])
            except PlanReplacedError:
                if start:
                    on_inputs(-start)
                raise
            try:
                found.append(client.decrypt(response))
            except RangeError as error:
                flagged[start : start + response.count] = error.flagged
                found.append(error.logits)
            except (NoiseError, WrapError) as error:
                failure = failure or (type(error)(f"counting from input {start}: {error}") if start else error)
            start += response.count
            on_inputs(response.count)
        if failure is not None:
            raise failure
        if flagged.any():
            raise RangeError(flagged, np.concatenate(found))
        return np.concatenate(found)

    def _run_first(self, client: Client, inputs: NDArray[np.int64]) -> Response:
        """The response to as many of the inputs as one request should hold."""
        header_bytes, limit_bytes = client.request_size(0), min(self._max_body_bytes, _REQUEST_BYTES)
        batches = max(1, (limit_bytes - header_bytes) // (client.request_size(1) - header_bytes))
        batches = min(batches, self._most_batches, 1 if client.spec.params.scheme is CKKS else batches)
        request = client.encrypt(inputs[: batches * client.spec.packing.batch_size])
        try:
            return self.run(request)
        except TooLargeError:  # for a quota, a proxy, or a service that was restarted with a lower limit
            if (batches := client.spec.packing.batches(request.count)) == 1:
                raise
        self._most_batches = batches // 2
        return self._run_first(client, inputs)

    def _with_keys(self, run: Callable[[], Reply]) -> Reply:
        """One try of a request, with an upload of the keys if the service lacks them."""
        if self._may_be_stored:
            with suppress(KeysLostError):
                return run()
        self._may_be_stored, keys = False, self.client.evaluation_keys()
        if self._batch_seconds is None:
            self._link.send("PUT", protocol.KEYS_ROUTE, keys, headers={protocol.PLAN_HEADER: keys.origin.plan_id})
        else:
            self._upload = self._upload or KeyUpload(self._link, keys)
            self._upload.finish()
        self._may_be_stored, self._upload = True, None
        return run()


def _stands_in(new: ClientSpec, old: ClientSpec) -> bool:
    """Whether a plan is another one on the same keys, whose inputs and scores mean what those of the old one did."""

    def meaning(spec: ClientSpec) -> object:
        inputs, output = spec.input, spec.output
        return (
            inputs.shape,
            inputs.layout,
            inputs.feature_names,
            output.task,
            output.class_names,
            spec.outputs,
            spec.exact,
        )

    return new.plan_id != old.plan_id and new.keys_id == old.keys_id and meaning(new) == meaning(old)


def _client_of_file(path: PathLike, spec: ClientSpec) -> Client:
    if not os.path.lexists(as_path(path)):
        Client(spec).save(path)
    return Client.load(path)


def _handle_of_file(path: PathLike, url: str) -> str:
    """A handle that is the same in every run, and that only the file's holder knows. It shows nothing of the key."""
    secret = load_secret_key(path).residues.astype("<u8").tobytes()
    return hmac.new(secret, f"fewbits handle for {url}".encode(), "sha256").hexdigest()
