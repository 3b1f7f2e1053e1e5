"""Runs happen in a child process, so that one that is killed takes neither its launcher nor the other runs along.

The child serves one run after another, as loading PyTorch takes seconds, and is replaced when it dies. It reads a
line of JSON for each run and answers with an empty line. It ends as soon as its input closes, so it never outlives
its parent.
"""

import copy
import json
import logging
import os
import queue
import signal
import subprocess
import sys
import threading
import warnings
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TextIO

from fewbits.sweep.records import RunRecord
from fewbits.sweep.stages import advance
from fewbits.sweep.store import Store
from fewbits_base.errors import FewbitsError

_log = logging.getLogger("fewbits.sweep.worker")
_children: list[subprocess.Popen[str]] = []  # one at most


@dataclass(frozen=True)
class Task:
    """A run to bring up to the stage `goal`. `tag` starts each line that it logs."""

    planned: RunRecord
    goal: str
    label: str
    tag: str
    root: str
    working_folder: str
    alone: bool  # whether it has the terminal to itself, and so may draw progress bars


def run_in_child(task: Task) -> None:
    """A launcher's job. Returns when the run's record says how it ended."""
    store = Store(Path(task.root))
    with store.job(task.planned.id):
        child = _child(task.alone)
        assert child.stdin is not None
        assert child.stdout is not None
        with suppress(BrokenPipeError):
            print(json.dumps(asdict(task)), file=child.stdin, flush=True)
        if not child.stdout.readline():
            _record_death(store, task, child.wait())


def stop_child() -> None:
    """End this process's child, if it has one."""
    while _children:
        with suppress(BrokenPipeError), _children.pop() as child:
            child.kill()


def _child(alone: bool) -> subprocess.Popen[str]:
    if not _children or _children[0].poll() is not None:
        stop_child()
        environment = os.environ | ({} if alone else {"TERM": "dumb"})
        command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
        _children.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, text=True))
    return _children[0]


def _record_death(store: Store, task: Task, code: int) -> None:
    cause = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
    advice = "; if memory ran out, use fewer jobs or workers, or set compile.max_memory" * (code == -signal.SIGKILL)
    with store.locked(task.planned.id):
        record = store.record(task.planned.id) or task.planned
        if not record.reached(task.goal):
            store.save(replace(record, status="failed", error=f"the run's process {cause}{advice}"))


def _serve() -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that no stray print passes for an answer
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets it too, and ends this process
    warnings.showwarning = lambda message, *_, **__: _log.warning("warning: %s", message)
    for package in ("qat", "fewbits"):
        logging.getLogger(package).setLevel(logging.INFO)
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_read, args=(os.fdopen(os.dup(sys.stdin.fileno())), lines), daemon=True).start()
    while True:
        tree = json.loads(lines.get())
        _work(Task(**tree | {"planned": RunRecord(**tree["planned"])}))
        print(file=answers, flush=True)


def _read(source: TextIO, lines: queue.SimpleQueue[str]) -> None:
    for line in source:
        lines.put(line)
    os._exit(0)


def _work(task: Task) -> None:
    # Only this handler looks up standard error each time, which a progress bar stands in for.
    handler = copy.copy(logging.lastResort) or logging.StreamHandler()
    handler.setLevel(logging.INFO)
    logging.basicConfig(format=f"{task.tag} %(message)s", handlers=[handler], force=True)
    os.chdir(task.working_folder)
    _log.info("%s", task.label)
    try:
        _log.info("%s", advance(Store(Path(task.root)), task.planned, task.goal).status)
    except FewbitsError as error:  # the record itself could not be kept
        _log.error("%s", error)


if __name__ == "__main__":
    _serve()
