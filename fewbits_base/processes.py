"""Supervised worker processes. One is replaced when it dies, ignores Ctrl-C, and never outlives its parent.

multiprocessing does not start them, as it would run the user's script again in each. The pools of concurrent.futures
and loky wait for ever on a worker that dies in the middle of a result, and hold up the exit while one is busy.
"""

import atexit
import ctypes
import itertools
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from queue import Empty, SimpleQueue
from subprocess import DEVNULL, Popen, TimeoutExpired
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from fewbits_base.errors import CapacityError

T = TypeVar("T")
_Call = tuple[Any, ...]  # a function, and then its arguments

_PULSE_SECONDS, _RETRY_SECONDS, _STOP_SECONDS = 1.0, 10.0, 5.0
_PR_SET_PDEATHSIG = 1
_MAIN = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import _serve; _serve(*map(int, sys.argv[1:3]))"
_numbers = itertools.count()


class WorkerDied(CapacityError):
    """A call lost its process on every try. `code` is the last one's exit code, or minus the signal that ended it."""

    def __init__(self, code: int) -> None:
        how = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        super().__init__(how)
        self.code = code


class Resident:
    """Stands, among the arguments of a call, for the result of `function(*arguments)`.

    A process computes that result when it first needs it, and keeps it for as long as this object lives.
    """

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self.number, self.function, self.arguments = next(_numbers), function, arguments

    def __reduce__(self) -> tuple[Callable[[int], object], tuple[int]]:
        return _resident, (self.number,)


class WorkerProcess:
    """Runs calls in another process, one after another. A call gets up to `tries` processes.

    Each process has `environment` added to ours, and starts by loading `first`. A thread here does all the talking to
    it, so an interrupt cannot cut a message short.
    """

    def __init__(self, first: Resident, tries: int, environment: Mapping[str, str] | None = None) -> None:
        self.healthy = True  # whether the last process to start could load `first`
        self._futures: set[Future[Any]] = set()
        self._first, self._tries, self._environment = first, tries, {"PYTHONSAFEPATH": "1", **(environment or {})}
        self._calls: SimpleQueue[tuple[Future[Any], _Call] | None] = SimpleQueue()
        self._loaded: WeakValueDictionary[int, Resident] = WeakValueDictionary()
        self._process: Any = None
        self._owner, self._closed, self._lock = os.getpid(), False, threading.RLock()
        self._keeper = threading.Thread(target=self._keep, name="fewbits-keeper", daemon=True)
        self._keeper.start()
        atexit.register(self.close)

    @property
    def backlog(self) -> int:
        """How many calls are running or waiting."""
        return sum(not future.done() for future in self._futures.copy())

    def submit(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        """The future holds the result or the error of the call, or WorkerDied, or after `close` a CancelledError."""
        future: Future[T] = Future()
        with self._lock:
            if self._closed:
                raise CancelledError
            self._calls.put((future, (function, *arguments)))
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        return future

    def load(self, resident: Resident) -> Future[None]:
        """Have the process compute `resident` now."""
        return self.submit(_nothing, resident)

    def close(self) -> None:
        """Kill the process, whatever it is doing. In a forked child this does nothing, as the parent needs it."""
        if os.getpid() != self._owner:
            return
        atexit.unregister(self.close)
        with self._lock:
            self._closed = True
            self._calls.put(None)
        if (process := self._process) is not None:
            process.kill()
        if threading.current_thread() is not self._keeper:  # the garbage collector may call from any thread
            self._keeper.join(_STOP_SECONDS)

    def _keep(self) -> None:
        while self._take_turn():
            pass
        self._stop()

    def _take_turn(self) -> bool:
        """Run one call, unless none will follow. An idle turn replaces a dead process, and frees unused residents."""
        try:
            turn = self._calls.get(timeout=_PULSE_SECONDS if self.healthy else _RETRY_SECONDS)
        except Empty:
            turn = Future(), (_nothing,)
        if turn is None:
            return False
        future, call = turn
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(self._run(call))
            except Exception as error:
                future.set_exception(error)
        return True

    def _run(self, call: _Call) -> object:
        for _ in range(self._tries - 1):
            with suppress(WorkerDied):
                return self._try(call)
        return self._try(call)

    def _try(self, call: _Call) -> object:
        if self._process is None or self._process.poll() is not None:
            try:
                self._start()
                self._exchange(_nothing, self._first)
            except Exception:
                self.healthy = False
                self._stop()
                raise
            self.healthy = True
        return self._exchange(*call)

    def _start(self) -> None:
        self._stop()
        if self._closed:
            raise CancelledError
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # a child of this thread is born with that mask
        path = (str(entry or Path(__file__).parents[1]) for entry in sys.path)  # "" would be the current folder
        try:
            self._pipe, theirs = Pipe()
            with theirs:
                command = [sys.executable, "-c", _MAIN, str(theirs.fileno()), str(self._owner), *path]
                environment = os.environ | self._environment
                self._process = Popen(command, stdin=DEVNULL, pass_fds=[theirs.fileno()], env=environment)
        except OSError as error:
            raise CapacityError(f"cannot start a worker process: {error.strerror}; use fewer workers") from error

    def _exchange(self, function: Callable[..., object], *arguments: object) -> object:
        for each in arguments:
            if isinstance(each, Resident) and each.number not in self._loaded:
                self._exchange(_load, each.number, each.function, *each.arguments)
                self._loaded[each.number] = each
        if self._closed:
            raise CancelledError
        try:
            self._pipe.send((set(self._loaded), function, arguments))
            result, error = self._pipe.recv()
        except (EOFError, OSError):
            with suppress(TimeoutExpired):
                self._process.wait(_PULSE_SECONDS)  # so that its own exit code is the one that we see
            code = self._stop()
            raise CancelledError() if self._closed else WorkerDied(code) from None
        except Exception:
            self._stop()  # half a message may be left in the pipe
            raise
        if error is not None:
            raise error
        return result

    def _stop(self) -> int:
        """End the process, if there is one, and give its exit code."""
        if self._process is None:
            return 0
        self._process.kill()
        code, self._process = self._process.wait(), None
        self._pipe.close()
        self._loaded.clear()
        return int(code)


# The rest runs in a worker process.
_residents: dict[int, object] = {}


def _serve(descriptor: int, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":  # the kernel needs no GIL. It kills us when the thread that started us ends.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    else:
        threading.Thread(target=_exit_after, args=[parent], daemon=True).start()
    os.set_inheritable(descriptor, False)  # or a program that we start would hide our death from the parent
    with suppress(EOFError, OSError, MemoryError), Connection(descriptor) as pipe:
        while os.getppid() == parent:
            pipe.send(_outcome(*pipe.recv()))


def _exit_after(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_PULSE_SECONDS)
    os._exit(0)


def _outcome(kept: set[int], function: Callable[..., T], arguments: tuple[object, ...]) -> tuple[T | None, object]:
    for number in _residents.keys() - kept:
        del _residents[number]
    try:
        return function(*arguments), None
    except Exception as error:
        error.add_note(f"In a worker process:\n{''.join(traceback.format_tb(error.__traceback__))}")
        return None, error


def _load(number: int, function: Callable[..., object], *arguments: object) -> None:
    _residents[number] = function(*arguments)


def _resident(number: int) -> object:
    return _residents[number]


def _nothing(*arguments: object) -> None:
    pass
