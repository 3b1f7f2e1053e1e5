"""A whole sweep: check every run, launch those that are not done, and say how each ended."""

import json
import logging
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

from fewbits.sweep import machine, training
from fewbits.sweep.grid import Point, SweepGrid, open_grid
from fewbits.sweep.identity import Data, blank_record, last_stage, read_data, settled
from fewbits.sweep.records import RunRecord
from fewbits.sweep.settings import STAGES
from fewbits.sweep.store import Store
from fewbits.sweep.worker import Assignment, run_in_child, stop_child
from fewbits.text import printable
from fewbits_base.errors import FewbitsError
from fewbits_base.files import PathLike, as_path
from qat.training.errors import ConfigError

_POLL_SECONDS, _QUEUE_SECONDS = 1.0, 60.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """How one point of the grid ended. docs/sweeps.md lists the states. One that was refused has no record."""

    label: str
    state: str
    record: RunRecord | None = None
    error: str | None = None

    @property
    def ok(self) -> bool:
        return self.error is None


@dataclass(frozen=True)
class Sweep:
    """A sweep's folder, and an outcome for each point of its grid."""

    folder: Path
    outcomes: tuple[Outcome, ...]

    @property
    def ok(self) -> bool:
        """Whether no run failed, was refused or was left unfinished."""
        return all(outcome.ok for outcome in self.outcomes)


@dataclass(frozen=True, eq=False)
class _PlannedRun:
    point: Point
    planned: RunRecord
    goal: str

    def is_done(self, store: Store) -> bool:
        record = store.record(self.planned.id)
        return record is not None and record.reached(self.goal)


def run_sweep(*overrides: str, config_dirs: Sequence[PathLike] = (), dry_run: bool = False) -> Sweep:
    """What `fewbits sweep` does, with the same words: run_sweep("experiment=quick", "quant.weight_bits=2,4").

    Raises ConfigError, before any work, for an unknown key or if no run is valid. Runs that fail raise nothing.
    """
    with open_grid(overrides, [as_path(folder) for folder in config_dirs]) as grid:
        store = Store(grid.root)
        checked = _check(grid, store)
        runs = [run for run in checked if isinstance(run, _PlannedRun)]
        furthest = _furthest(runs)
        due = [run for run in runs if furthest[run.planned.id] is run and not run.is_done(store)]
        trouble = None if dry_run or not due else _launch(grid, store, due)

    outcomes = []
    for point, run in zip(grid.points, checked, strict=True):
        if isinstance(run, FewbitsError):
            outcomes.append(Outcome(_label(point), "refused", error=str(run)))
        elif (twin := furthest[run.planned.id]) is not run:
            outcomes.append(Outcome(_label(point), f"same as {checked.index(twin) + 1}", store.record(run.planned.id)))
        elif dry_run or run not in due:
            state = "to do" if run in due else "done before"
            outcomes.append(Outcome(_label(point), state, store.record(run.planned.id)))
        else:
            outcomes.append(_ending(store, run, trouble))
    return Sweep(grid.root, tuple(outcomes))


def _ending(store: Store, run: _PlannedRun, trouble: str | None) -> Outcome:
    record = store.record(run.planned.id) or run.planned
    if record.reached(run.goal):
        return Outcome(_label(run.point), "done", record)
    lost = f"{trouble or 'its job ended early'}; run the sweep again to go on"
    return Outcome(_label(run.point), "failed" if record.error else "unfinished", record, record.error or lost)


def _furthest(runs: list[_PlannedRun]) -> dict[str, _PlannedRun]:
    """The run that stands for each identity: the first of those with that identity that go furthest."""
    chosen: dict[str, _PlannedRun] = {}
    for run in sorted(runs, key=lambda run: -STAGES.index(run.goal)):
        chosen.setdefault(run.planned.id, run)
    return chosen


def _check(grid: SweepGrid, store: Store) -> list[_PlannedRun | FewbitsError]:
    """Each point's run, or why it cannot be. Data is downloaded here, so that jobs do not race for it."""
    load = lru_cache(maxsize=2)(_read_data)
    checked: list[_PlannedRun | FewbitsError] = []
    for point in grid.points:
        try:
            checked.append(_plan(point, store, load))
        except FewbitsError as error:
            checked.append(error)
    errors = [
        (point, error) for point, error in zip(grid.points, checked, strict=True) if not isinstance(error, _PlannedRun)
    ]
    if len(errors) == len(checked):
        raise ConfigError("\n".join(dict.fromkeys(str(error) for _, error in errors)))
    for point, refusal in errors:
        _log.warning("leaving out %s: %s", _label(point), printable(str(refusal)))
    return checked


def _read_data(settings: str) -> Data | FewbitsError | None:
    """The data, or its error as a value, which a cache keeps: a download that failed is not tried for every run."""
    try:
        return read_data(json.loads(settings))
    except FewbitsError as error:
        return error


def _plan(point: Point, store: Store, load: Callable[[str], Data | FewbitsError | None]) -> _PlannedRun:
    config = settled(point.config)
    if isinstance(data := load(json.dumps(config["data"])), FewbitsError):
        raise data
    planned = replace(blank_record(config, data), versions=machine.versions(machine.PACKAGES))
    store.record(planned.id)  # which refuses a damaged file
    if data is not None and "model" in config and not training.product_of(store, config, data).exists():
        training.check_model(config, data)
    return _PlannedRun(point, planned, min(point.config["stage"], last_stage(config), key=STAGES.index))


def _launch(grid: SweepGrid, store: Store, due: list[_PlannedRun]) -> str | None:
    """Run the jobs that are due. Returns what went wrong with the launcher itself, if anything did."""
    jobs = {}
    for number, run in enumerate(due, start=1):
        _mark_unfinished(store, run)
        place = str(store.root), os.getcwd()
        task = Assignment(
            run.planned, run.goal, _label(run.point), f"[{number}/{len(due)}]", *place, grid.one_at_a_time
        )
        jobs[run] = run.point, partial(run_in_child, task)
    try:
        try:
            grid.launch(list(jobs.values()))
        except BrokenExecutor:  # joblib gives up all its jobs when it loses a process, so they get a second start
            grid.launch([job for run, job in jobs.items() if not run.is_done(store)])
    except Exception as error:  # submitit raises for the first job that it loses, while the others work on
        if not grid.one_at_a_time:
            _wait_for_jobs(store, [run.planned.id for run in due])
        return f"the launcher stopped with {type(error).__name__}: {str(error).strip().partition(os.linesep)[0]}"
    finally:
        stop_child()
    return None


def _wait_for_jobs(store: Store, run_ids: list[str]) -> None:
    """Wait until no job works, and none has left the queue for a while. If none ever started, none was submitted."""
    patience, last_seen = 0 if all(map(store.is_queued, run_ids)) else _QUEUE_SECONDS, time.monotonic()
    while True:
        queued = any(map(store.is_queued, run_ids))
        if any(map(store.is_working, run_ids)):
            last_seen = time.monotonic()
        elif not queued or time.monotonic() - last_seen >= patience:
            return
        time.sleep(_POLL_SECONDS)


def _mark_unfinished(store: Store, run: _PlannedRun) -> None:
    """Give a job its record before it starts, as it may never do, and clear any earlier failure from that."""
    store.expect_job(run.planned.id)
    if not store.is_working(run.planned.id):
        with store.locked(run.planned.id):
            if not run.is_done(store):
                store.save(replace(store.record(run.planned.id) or run.planned, status="unfinished", error=None))


def _label(point: Point) -> str:
    return printable(" ".join(point.axes)) or "the only run"
