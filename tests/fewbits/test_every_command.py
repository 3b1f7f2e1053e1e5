"""No command loses an input, leaves half of its outputs, or fails with a traceback or the code of a wrong result."""

import errno
import io
import os
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
from samples import DATA, PETS, sample
from services import running

from fewbits.cli.main import COMMANDS

# A word that starts with < names an input, and one that starts with > an output.
LINES = {
    "demo": "--pretrained -n 1",
    "forecast": "mlp --input-shape 2 --outputs 2 --config-dir <sweep",
    "train": "--show-config --config-dir <sweep",
    "sweep": "--show-config --config-dir <sweep",
    "gather": "<sweep -o >tables",
    "analyze": "<net.json --inputs <rows.csv -o >out.html -o >out.json",
    "compile": "<net.json -o >out.plan --spec >out.spec",
    "eval": "<net.json --inputs <rows.csv --record >out.json",
    "keygen": "<spec --secret-key >secret --overwrite --keys >keys",
    "encrypt": "<secret <rows.csv -o >request --names >names",
    "run": "<plan <keys <request -o >response",
    "decrypt": "<secret <response --names <names -o >out.csv",
    "inspect": "<plan",
    "serve": "<plan --port 0",
    "predict": "<rows.csv --url URL --key <new.secret -o >out.csv",
}
WRITERS = [command for command, line in LINES.items() if ">" in line]
UNUSABLE_NAMES = ["x" * 300, "a\0b", "loop", "plan/x", "\ud800", "~no-such-user/x", ""]
SAMPLES = {"spec": "client spec", "secret": "secret key", "keys": "evaluation keys", "names": "input names"}

needs_dev_full = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")


@pytest.fixture(scope="module")
def url():
    with running(PETS) as service:
        yield service.url


@pytest.fixture
def words(command, fewbits, request):
    """The command's line, in a folder that has its inputs."""
    for name in ("plan", "request", "response", *SAMPLES):
        shutil.copy(sample(SAMPLES.get(name, name)), name)
    PETS.save("net.json")
    Path("rows.csv").write_text("a,b,c,größe\n1,1.5,0,0.5\n", encoding="utf-8")
    Path("sweep/records").mkdir(parents=True)
    shutil.copy(DATA / "sweep-record-v1.json", "sweep/records")
    line = LINES[command].replace("URL", request.getfixturevalue("url")) if command == "predict" else LINES[command]
    return [command, *line.split()]


def plain(words, at=None, name=None):
    """The words without their marks, and with `name` as word number `at`."""
    return [name if index == at else word.lstrip("<>") for index, word in enumerate(words)]


def places(words, marks):
    return [index for index, word in enumerate(words) if word[0] in marks]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.name != "new.secret"}


def assert_refused(result, cause=""):
    code, _, err = result
    assert code == 2, err
    assert err.splitlines()[-1].startswith("fewbits: error: ")
    assert cause in err
    assert "Traceback" not in err
    assert "unexpected" not in err


def test_every_command_has_a_line():
    assert list(LINES) == list(COMMANDS)


@pytest.mark.parametrize("command", [name for name in WRITERS if name != "gather"])
def test_no_output_replaces_an_input(fewbits, words):
    before = contents()
    for source in (words[index][1:] for index in places(words, "<")):
        os.symlink(source, "link.json")
        for at in places(words, ">"):
            assert_refused(fewbits(*plain(words, at, source)))
            assert_refused(fewbits(*plain(words, at, "link.json")))
        os.unlink("link.json")
    assert contents() == before


@pytest.mark.parametrize("command", [name for name in WRITERS if name != "eval"])  # its record is saved as it goes
def test_a_disk_that_fills_up_at_any_output_leaves_all_as_they_were(fewbits, words, command, monkeypatch):
    before = contents()
    for room in count():
        written = count()

        def fsync(_, room=room, written=written):
            if next(written) >= room:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", fsync)
        if (result := fewbits(*plain(words)))[0] == 0:
            break
        assert_refused(result, "No space left")
        assert contents() == before
    assert room >= len(places(words, ">"))


@pytest.mark.parametrize("command", [name for name in LINES if name != "demo"])
def test_an_unusable_name_is_refused(fewbits, words, command):
    os.symlink("loop", "loop")
    before = contents()
    for at in places(words, "<>"):
        for name in UNUSABLE_NAMES:
            assert_refused(result := fewbits(*plain(words, at, name)))
            assert "[Errno" not in result[2]  # which comes with advice on full disks
    assert contents() == before


@pytest.mark.parametrize("command", WRITERS)
def test_a_name_that_the_terminal_cannot_show_works(fewbits, words, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert fewbits(*plain(words, places(words, ">")[-1], os.fsdecode(b"gr\xc3\xb6\xff.json")))[0] == 0


@needs_dev_full
@pytest.mark.parametrize("command", LINES)
def test_a_full_disk_behind_standard_output_is_an_error(fewbits, words, command, monkeypatch):
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:  # closing it flushes, as an exit does
        patch.setattr(sys, "stdout", full)
        assert_refused(fewbits(*plain(words[:-2] if command in ("decrypt", "predict") else words)), "No space left")


@pytest.mark.parametrize(
    ("error", "message"), [(MemoryError(), "out of memory"), (RuntimeError("can't start new thread"), "new thread")]
)
@pytest.mark.parametrize("command", LINES)
def test_any_other_exception_is_one_line_and_no_wrong_result(fewbits, command, monkeypatch, error, message):
    def fail(_):
        raise error

    monkeypatch.setattr(COMMANDS[command], "run", fail)
    code, _, err = fewbits(command, *plain(LINES[command].split()))
    assert (code, err.count("\n"), message in err) == (2, 1, True)
    monkeypatch.setenv("FEWBITS_TRACEBACK", "1")
    assert "Traceback" in fewbits(command, *plain(LINES[command].split()))[2]


@needs_dev_full
@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("--help >/dev/full", 2),
        ("inspect plan >/dev/full 2>/dev/full", 2),
        ("inspect absent 2>/dev/full", 2),
        ("inspect 2>/dev/full", 2),
        ("inspect plan >&- 2>&-", 0),
        ("inspect plan", 141),
    ],
)
def test_the_exit_code_survives_the_flush_at_exit(tmp_path, monkeypatch, line, code):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    shutil.copy(sample("plan"), tmp_path / "plan")
    reader, writer = os.pipe()
    os.close(reader)
    shell = ["sh", "-c", f'"$0" -m fewbits {line}', sys.executable]
    done = subprocess.run(shell, cwd=tmp_path, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr.count(b"\n") <= 1) == (code, True)
