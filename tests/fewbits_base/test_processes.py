"""Worker processes: what they keep, how they are replaced, and that they end when they should and only then."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
from services import wait_until

from fewbits_base import processes
from fewbits_base.processes import Resident, WorkerDied, WorkerProcess

START = """
import os, signal, sys, time
from fewbits_base.processes import Resident, WorkerProcess
worker = WorkerProcess(Resident(int), tries=1)
"""
HOLD_THE_GIL = """
worker.submit(os.getpid).result()
worker.submit(exec, "import ctypes; print('busy', flush=True); ctypes.PyDLL(None).sleep(600)")
"""


@pytest.fixture
def worker():
    with closing(WorkerProcess(Resident(int), tries=3)) as found:
        yield found


@contextmanager
def program(text):
    """A parent of one worker, in a process group of its own, and with no pgrep to be found."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command, environment = [sys.executable, "-c", START + text], os.environ | {"PATH": ""}
    with subprocess.Popen(command, env=environment, process_group=0, text=True, **pipes) as parent:
        try:
            yield parent
        finally:
            with suppress(ProcessLookupError):
                os.killpg(parent.pid, signal.SIGKILL)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_resident_is_made_once_and_goes_with_the_last_reference_to_it(worker):
    count = partial(worker.submit, eval, "len(__import__('fewbits_base.processes').processes._residents)")
    items = Resident(list, Resident(range, 2))
    worker.submit(list.append, items, 7)
    assert worker.submit(tuple, items).result() == (0, 1, 7)
    assert count().result() == 3
    del items
    assert count().result() == 1


def test_an_error_comes_back_and_costs_no_process(worker):
    pid = worker.submit(os.getpid).result()
    with pytest.raises(ValueError, match="invalid literal"):
        worker.load(Resident(int, "one")).result()
    assert worker.submit(os.getpid).result() == pid


def test_a_call_that_kills_every_process_gets_a_bounded_number(worker, tmp_path):
    deadly = f"import os; print(os.getpid(), file=open({str(tmp_path / 'pids')!r}, 'a'), flush=True); os._exit(5)"
    with pytest.raises(WorkerDied, match="exited with code 5"):
        worker.submit(exec, deadly).result()
    assert len(set((tmp_path / "pids").read_text().split())) == 3
    assert worker.healthy
    assert worker.submit(abs, -1).result() == 1


def test_a_process_that_dies_in_the_middle_of_a_result_is_noticed(worker):
    half = "(os := __import__('os')).write(__import__('sys')._getframe(2).f_locals['pipe'].fileno(), b'0000ab')"
    with pytest.raises(WorkerDied, match="signal 9"):
        worker.submit(eval, f"{half}, os.kill(os.getpid(), 9)").result()


def test_health_follows_whether_a_replacement_can_start(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "_RETRY_SECONDS", 0.1)
    (needed := tmp_path / "needed").touch()
    with closing(WorkerProcess(Resident(Path.stat, needed), tries=3)) as worker:
        pid = worker.submit(os.getpid).result()
        needed.unlink()
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not worker.healthy)
        needed.touch()
        wait_until(lambda: worker.healthy)


def test_closing_ends_a_busy_process_and_cancels_every_call(worker):
    process = psutil.Process(worker.submit(os.getpid).result())
    running, waiting = worker.submit(time.sleep, 600), worker.submit(int)
    wait_until(running.running)
    worker.close()
    worker.close()
    for late in (running.result, waiting.result, partial(worker.submit, int)):
        with pytest.raises(CancelledError):
            late()
    wait_until(partial(has_ended, process))


@pytest.mark.parametrize("ending", ["kill -9", "exit", "Ctrl-C"])
def test_no_process_outlives_the_parent_though_it_holds_the_gil(ending):
    with program(f"{HOLD_THE_GIL}\nsys.stdin.read()") as parent:
        assert parent.stdout.readline() == "busy\n"
        family = psutil.Process(parent.pid).children(recursive=True)
        if ending == "kill -9":
            parent.kill()
        elif ending == "Ctrl-C":
            os.killpg(parent.pid, signal.SIGINT)
        _, errors = parent.communicate(timeout=60)
        wait_until(lambda: all(map(has_ended, family)))
    assert errors.endswith("KeyboardInterrupt\n") if ending == "Ctrl-C" else errors == ""


def test_a_worker_ignores_ctrl_c_from_its_start():
    text = """
signal.signal(signal.SIGINT, lambda *_: None)
future = worker.submit(time.sleep, 0.1)
while not future.done():
    os.killpg(0, signal.SIGINT)
    time.sleep(0.002)
print(future.result())
"""
    with program(text) as parent:
        assert parent.communicate(timeout=60) == ("None\n", "")


def test_a_worker_is_the_only_new_process_and_imports_nothing_from_the_current_folder(tmp_path):
    for name in ("signal", "multiprocessing", "fewbits_base", "pickle"):
        (tmp_path / f"{name}.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    text = f"""
import psutil
worker.close()
os.chdir({str(tmp_path)!r})
pid = WorkerProcess(Resident(int), tries=1).submit(os.getpid).result()
print([child.pid for child in psutil.Process().children(recursive=True)] == [pid])
"""
    with program(text) as parent:
        assert parent.communicate(timeout=60) == ("True\n", "")
    assert not (tmp_path / "imported").exists()
