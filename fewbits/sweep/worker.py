"""Runs happen in a child process, so that one that is killed takes neither its launcher nor the other runs along.

The child serves one run after another, as loading PyTorch takes seconds.
"""

import copy
import logging
import os
import signal
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

from fewbits.sweep.records import RunRecord
from fewbits.sweep.stages import LESS_MEMORY, advance
from fewbits.sweep.store import Store
from fewbits_base.errors import FewbitsError
from fewbits_base.processes import Resident, WorkerDied, WorkerProcess

_log = logging.getLogger(__name__)
_children: list[WorkerProcess] = []  # one at most


@dataclass(frozen=True)
class Assignment:
    """A run to bring up to the stage `goal`. `tag` starts each line that it logs."""

    planned: RunRecord
    goal: str
    label: str
    tag: str
    root: str
    working_folder: str
    alone: bool  # whether it has the terminal to itself, and so may draw progress bars


def run_in_child(task: Assignment) -> None:
    """A launcher's job. Returns when the run's record says how it ended."""
    store = Store(Path(task.root))
    with store.job(task.planned.id):
        try:
            _child(task.alone).submit(_work, task).result()
        except WorkerDied as death:
            advice = f"; if memory ran out, {LESS_MEMORY}" if death.code == -signal.SIGKILL else ""
            with store.locked(task.planned.id):
                record = store.record(task.planned.id) or task.planned
                if not record.reached(task.goal):
                    store.save(replace(record, status="failed", error=f"the run's process {death}{advice}"))


def stop_child() -> None:
    """End this process's child, if it has one."""
    while _children:
        _children.pop().close()


def _child(alone: bool) -> WorkerProcess:
    if not _children:
        _children.append(
            WorkerProcess(Resident(_set_up_logging), tries=1, environment={} if alone else {"TERM": "dumb"})
        )
    return _children[0]


def _set_up_logging() -> None:
    warnings.showwarning = lambda message, *_, **__: _log.warning("warning: %s", message)
    for package in ("qat", "fewbits"):
        logging.getLogger(package).setLevel(logging.INFO)


def _work(task: Assignment) -> None:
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
