"""An upload of keys, and a job. Each remembers how far it came, so that another try goes on from there."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING

from bfv_runtime.errors import ServiceError
from bfv_runtime.plan.keys import Keys
from bfv_runtime.plan.messages import Request
from bfv_runtime.protocol import routes
from bfv_runtime.protocol.routes import JobState, UploadState
from bfv_runtime.remote.replies import KeysLostError, Reply, StartOverError, TransientError, UnreachableError
from fewbits_base.errors import FewbitsError
from fewbits_base.progress import inner_bar, progress_bar

if TYPE_CHECKING:
    from bfv_runtime.remote.link import Link

PIECE_BYTES = 2**22
_MOST_STARTS = 3  # of one job
_PARTING_SECONDS = 5


class KeyUpload:
    """Keys under CKKS are made anew each time that they are read, so a piece is held until the service has it."""

    _pieces: Iterator[bytes]
    _piece: bytes
    _offset: int

    def __init__(self, link: "Link", keys: Keys) -> None:
        self._link, self._keys, self.furthest = link, keys, 0
        self._headers = {routes.PLAN_HEADER: keys.origin.plan_id}
        self._start_over()

    def finish(self) -> None:
        """Send the rest, and wait until the service has loaded it."""
        try:
            with progress_bar(
                f"Uploading keys, {self._keys.nbytes / 1e6:,.1f} MB", self._keys.nbytes, self._offset
            ) as advance:
                while self._offset < self._keys.nbytes:
                    self._send_piece(advance)
            with progress_bar("The service loads the keys"):
                while (found := self._state()).state == "loading":
                    pass
            if found.state != "ready":
                raise KeysLostError(f"{self._link.url} loses the keys as they arrive; it must keep them for longer")
        except BaseException as error:
            is_whole = self._offset == self._keys.nbytes
            can_go_on = isinstance(error, UnreachableError if is_whole else TransientError)
            if isinstance(error, StartOverError) or not can_go_on:
                self._start_over()
            raise

    def _send_piece(self, advance: Callable[[int], None]) -> None:
        self._piece = self._piece or next(self._pieces)
        place = {routes.OFFSET_HEADER: str(self._offset), routes.TOTAL_HEADER: str(self._keys.nbytes)}
        try:
            self._link.state(
                "PATCH", routes.UPLOAD_ROUTE, UploadState, self._piece, headers=self._headers | place, on_sent=advance
            )
        except StartOverError:  # the answer to the last piece may be all that was lost
            if self._offset + len(self._piece) < self._keys.nbytes or self._state().state != "ready":
                raise
        self._offset, self._piece = self._offset + len(self._piece), b""
        self.furthest = max(self.furthest, self._offset)

    def _state(self) -> UploadState:
        return self._link.state("GET", routes.UPLOAD_ROUTE, UploadState, headers=self._headers)

    def _start_over(self) -> None:
        self._pieces, self._piece, self._offset = _pieces(self._keys), b"", 0


class Job:
    """It is named by its request, so that a later call with that request finds it, and begins no second one."""

    def __init__(self, link: "Link", request: Request, reply_bytes: int) -> None:
        self._link, self._request, self._reply_bytes = link, request, reply_bytes
        self._route, self._is_sent, self._starts = routes.JOB_ROUTE.format(job=request.request_id), False, 0
        self.answers = 0  # how often the service has said that it is still at work

    def result(self) -> Reply:
        try:
            return self._result()
        except (StartOverError, KeysLostError) as error:
            self._forget()
            self._is_sent, self._starts = False, self._starts + isinstance(error, StartOverError)
            if self._starts >= _MOST_STARTS:
                raise ServiceError(str(error)) from None
            raise
        except TransientError:  # the job goes on
            raise
        except BaseException:
            self._forget()
            raise

    def _result(self) -> Reply:
        link, request, found = self._link, self._request, JobState("queued")
        try:
            link.state("GET", self._route, JobState, headers={routes.WAIT_HEADER: "0"})
        except StartOverError:
            if self._is_sent:
                raise
            with sending(request) as advance:
                headers = {routes.PLAN_HEADER: request.origin.plan_id, routes.WAIT_HEADER: "0"}
                link.state("PUT", self._route, JobState, request, headers=headers, on_sent=advance)
        self._is_sent = True
        with progress_bar("Waiting for the service", 1) as advance:
            while found.state != "done":
                before, found = found, link.state("GET", self._route, JobState)
                advance(found.progress - before.progress, None if found.state == "queued" else "Running")
                self.answers += found.state != "done"
        reply = link.promptly("GET", routes.RESULT_ROUTE.format(job=request.request_id), None, self._reply_bytes)
        self._forget()
        return reply

    def _forget(self) -> None:
        """Cancel the job, or free its result. If that fails, the job ends and expires in any case."""
        with suppress(FewbitsError):
            self._link.send("DELETE", self._route, timeout_seconds=_PARTING_SECONDS)


def sending(request: Request) -> AbstractContextManager[Callable[..., None]]:
    """The bar for the upload of a request."""
    return inner_bar(f"Sending {request.nbytes / 1e6:,.1f} MB", request.nbytes)


def _pieces(keys: Keys) -> Iterator[bytes]:
    pending = bytearray()
    for view in routes.body_slices(keys):
        pending += view
        while len(pending) >= PIECE_BYTES:
            yield bytes(pending[:PIECE_BYTES])
            del pending[:PIECE_BYTES]
    yield bytes(pending)
