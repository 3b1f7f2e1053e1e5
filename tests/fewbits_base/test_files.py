"""A set of files is written whole or not at all, whatever stops the writer."""

import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fewbits_base.errors import FileError
from fewbits_base.files import all_or_nothing, check_distinct, check_room, read_bytes, write_atomically, write_privately

BEFORE = {"a": b"old"}
AFTER = {"a": b"new", "b": b"new", "secret": b"new"}

WRITER = """
import os, signal, sys, threading
from fewbits_base.files import all_or_nothing, write_atomically, write_privately

number, moment, drafts = int(sys.argv[1]), *sys.argv[2:]
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup, or in the background
signal.signal(signal.SIGINT, signal.default_int_handler)
if drafts == "named":
    vars(os).pop("O_TMPFILE", None)
if moment == "renaming":
    sys.addaudithook(lambda event, _: event == "os.rename" and signal.raise_signal(number))

def chunks():
    yield b"new"
    if moment != "renaming":
        signal.raise_signal(number)

def save():
    with all_or_nothing():
        write_atomically("a", b"new")
        write_privately("secret", b"new", overwrite=False)
        write_atomically("b", chunks())

threading.Thread(target=save).start() if moment == "in a thread" else save()
"""


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a").write_bytes(b"old")


@pytest.fixture(params=["unnamed", "named"])
def _drafts(request, monkeypatch):
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def save_all(last=b"new"):
    with all_or_nothing():
        write_atomically("a", b"new")
        write_privately("secret", b"new", overwrite=False)
        write_atomically("b", last)
        assert (Path("a").read_bytes(), Path("b").exists()) == (b"old", False)


def full_disk():
    yield b"half"
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.usefixtures("_drafts")
class TestASet:
    def test_it_appears_at_the_end_with_the_right_modes(self):
        Path("a").chmod(0o640)
        handlers = [signal.getsignal(number) for number in signal.Signals]
        save_all()
        assert contents() == AFTER
        assert [Path(name).stat().st_mode & 0o777 for name in ("a", "secret")] == [0o640, 0o600]
        assert handlers == [signal.getsignal(number) for number in signal.Signals]

    def test_a_thread_can_write_it(self):
        with ThreadPoolExecutor() as pool:
            pool.submit(save_all).result()
        assert contents() == AFTER

    def test_a_failed_write_changes_no_file(self):
        with pytest.raises(FileError, match="cannot write b: No space left"):
            save_all(full_disk())
        assert contents() == BEFORE

    def test_a_failed_write_that_is_caught_does_not_appear(self):
        with all_or_nothing(), pytest.raises(FileError):
            write_atomically("a", full_disk())
        assert contents() == BEFORE

    def test_a_failed_rename_takes_back_the_earlier_ones(self, monkeypatch):
        rename = Path.replace
        monkeypatch.setattr(Path, "replace", lambda old, new: rename(old, "absent/b" if new.name == "b" else new))
        with pytest.raises(FileError, match="cannot write b"):
            save_all()
        assert contents() == BEFORE


@pytest.mark.parametrize(
    ("number", "moment", "drafts", "expected"),
    [
        (signal.SIGTERM, "writing", "named", BEFORE),
        (signal.SIGHUP, "writing", "named", BEFORE),
        (signal.SIGINT, "writing", "named", BEFORE),
        (signal.SIGKILL, "writing", "unnamed", BEFORE),
        (signal.SIGTERM, "in a thread", "unnamed", BEFORE),
        (signal.SIGTERM, "renaming", "unnamed", AFTER),
        (signal.SIGINT, "renaming", "named", AFTER),
    ],
)
def test_a_signal_leaves_all_or_nothing_and_shows_in_the_exit_status(number, moment, drafts, expected):
    if drafts == "unnamed":
        try:
            os.close(os.open(".", os.O_WRONLY | os.O_TMPFILE))
        except (AttributeError, OSError):
            pytest.skip("this file system has no unnamed files")
    done = subprocess.run([sys.executable, "-c", WRITER, str(int(number)), moment, drafts], check=False)
    assert (done.returncode, contents()) == (-number, expected)


@pytest.mark.parametrize(
    "name", ["x" * 300, "a\0b", "", "loop", "loop/x", "a/x", "\ud800", "~no-such-user/x", 3], ids=ascii
)
def test_an_unusable_name_is_refused(name):
    os.symlink("loop", "loop")
    for use in (
        read_bytes,
        lambda path, _: write_atomically(path, b""),
        lambda path, _: write_privately(path, b"", True),
    ):
        with pytest.raises(FileError):
            use(name, 10)
    assert sorted(os.listdir()) == ["a", "loop"]


@pytest.mark.parametrize("name", [os.fsdecode(b"\xff"), "./~draft", "x" * 255], ids=["not UTF-8", "tilde", "long"])
def test_an_odd_name_that_the_system_takes_works(name):
    check_room(name, 3)
    write_atomically(name, b"new")
    assert read_bytes(name, 3) == b"new"


def test_an_output_is_known_by_its_file_and_not_by_its_name():
    Path("in").mkdir()
    Path("in/notes.txt").touch()
    os.symlink("../a", "in/a.PNG")
    os.symlink("a", "soft")
    os.symlink("new", "dangling")
    os.link("a", "hard")
    same = [([name], ["a"]) for name in ("a", "./a", "in/../a", "absent/../a", "soft", "hard", Path("a").absolute())]
    for outputs, inputs in [*same, (["a"], ["in"]), (["in/notes.txt"], ["in"]), (["new", "dangling"], [])]:
        with pytest.raises(FileError, match="named twice"):
            check_distinct(outputs, inputs)
    check_distinct(["in/notes.txt", "in/new.png", "new"], ["in", "a", "a"], suffixes=(".png",))
