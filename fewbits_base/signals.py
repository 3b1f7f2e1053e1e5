"""Keep a signal from ending the process with work half done. Python allows this on the main thread only."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

_TERMINATING = (signal.SIGTERM, signal.SIGHUP)


@contextmanager
def cleaning_up(action: Callable[[], object]) -> Iterator[None]:
    """Call `action` when the block ends, even if SIGTERM or SIGHUP ends it. A program's own handlers stay in charge."""
    owner = os.getpid()

    def terminate(number: int, _frame: object) -> None:
        if os.getpid() == owner:  # a forked child inherits the handler
            action()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        raise SystemExit(128 + number)  # the first process of a container survives its own signal

    with _handling((number for number in _TERMINATING if signal.getsignal(number) is signal.SIG_DFL), terminate):
        try:
            yield
        finally:
            action()


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Make Ctrl-C, SIGTERM and SIGHUP wait until the block has ended."""
    numbers = (number for number in (signal.SIGINT, *_TERMINATING) if signal.getsignal(number) is not None)
    with ExitStack() as later, _handling(numbers, lambda number, _: later.callback(signal.raise_signal, number)):
        yield


@contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, object], object]) -> Iterator[None]:
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                restore.callback(signal.signal, number, signal.signal(number, handler))
        yield
