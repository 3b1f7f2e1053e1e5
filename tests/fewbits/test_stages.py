"""compile, keygen, encrypt, run, decrypt and inspect, as a user meets them."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tampering
from networks import ternary
from oracle import naive_logits
from PIL import Image
from samples import DATA, PETS, sample
from services import NET, RETRAINED

from fewbits.cli.main import main
from fiw.graph import chain
from fiw.layers import Dense, Reshape, Square
from fiw.network import Network
from fiw.processing import InputSpec, OutputSpec

FILES = {
    "plan": "plan",
    "spec": "client spec",
    "secret": "secret key",
    "keys": "evaluation keys",
    "request": "request",
    "response": "response",
    "names": "input names",
}
RUN = "run", "plan", "keys", "request", "-o", "out"
DECRYPT = "decrypt", "secret", "response", "--names", "names"
ROWS = "größe,a,b,c\n1,1.5,0,0.5\n0,0,1.5,0\n1.5,0.5,0.5,0\n"
X = np.array([[3, 0, 1, 2], [0, 3, 0, 0], [1, 1, 0, 3]])


@pytest.fixture
def files(tmp_path):
    """The sample of each format, in the folder where the commands run."""
    for name, kind in FILES.items():
        shutil.copy(sample(kind), tmp_path / name)
    (tmp_path / "rows.csv").write_text(ROWS)


def succeed(fewbits, *words):
    code, out, err = fewbits(*words)
    assert code == 0, err
    return out


def refusal(fewbits, *words, code=2):
    """The one line of a command that fails, prints no result and changes no file."""
    before = {path: path.read_bytes() for path in Path().iterdir()}
    found, out, err = fewbits(*words)
    assert (found, out, err.count("\n")) == (code, "", 1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    return err


def answers(fewbits, *inputs, plan="plan"):
    succeed(fewbits, "encrypt", "secret", *inputs, "-o", "request", "--names", "names")
    succeed(fewbits, "run", plan, "keys", "request", "-o", "response")
    return json.loads(succeed(fewbits, *DECRYPT, "--format", "json"))


@pytest.mark.parametrize("goal", ["latency", "throughput"])
def test_from_a_model_and_images_to_named_predictions(fewbits, tmp_path, goal):
    layers = [Reshape((9,)), Dense(ternary(0, 4, 9)), Square(), Dense(ternary(1, 3, 4), [1, 2, 3])]
    pixels = InputSpec((1, 3, 3), (0, 3), 85.0, raw_type="uint8")
    net = Network(pixels, chain(layers), OutputSpec(class_names=("a", "b", "c")))
    net.save("net.fbn")
    x, names = np.random.default_rng(0).integers(0, 4, (3, 1, 3, 3)), ["z-biopsy.png", "in/a.png", "in/b\x1b[2J.png"]
    (tmp_path / "in").mkdir()
    for name, image in zip(names, x, strict=True):
        Image.fromarray((85 * image[0]).astype(np.uint8)).save(name)

    assert "net.spec" in succeed(fewbits, "compile", "net.fbn", "--goal", goal, "-o", "net.plan")
    succeed(fewbits, "keygen", "net.spec", "--secret-key", "secret", "--keys", "keys")
    found, expected = answers(fewbits, "z-biopsy.png", "in", plan="net.plan"), naive_logits(net, x)
    assert [each["logits"] for each in found] == expected
    assert [each["class"] for each in found] == ["abc"[row.index(max(row))] for row in expected]
    assert [each["input"] for each in found] == ["z-biopsy.png", "in/a.png", r"in/b\x1b[2J.png"]
    assert b"biopsy" not in Path("request").read_bytes()
    assert Path("secret").stat().st_mode & 0o777 == 0o600


def test_compile_writes_nothing_unasked(fewbits, tmp_path):
    PETS.save("net.fbn")
    assert "Sizes" in succeed(fewbits, "compile", "net.fbn")
    assert [path.name for path in tmp_path.iterdir()] == ["net.fbn"]
    assert "named twice" in refusal(fewbits, "compile", "net.fbn", "-o", "net.fbn")


@pytest.mark.parametrize("command", ["compile", "keygen", "encrypt", "run", "decrypt", "inspect"])
def test_help_has_an_example(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"example: fewbits {command} " in capsys.readouterr().out


def test_the_commands_of_the_manual_run(fewbits):
    text = (Path(__file__).parents[2] / "docs" / "deploy.md").read_text()
    Path("digits").mkdir()
    Image.new("L", (28, 28)).save("digits/blank.png")
    shell = "".join(re.findall(r"(?s)```sh\n(.*?)```", text)).replace("hcnn-mnist-2bit", "small.fbn")
    layers = [Reshape((784,)), Dense(ternary(0, 2, 784), [0, 1])]
    Network(InputSpec((1, 28, 28), (0, 3), 85.0, raw_type="uint8"), chain(layers)).save("small.fbn")
    commands = [line.partition("#")[0].split()[1:] for line in shell.splitlines() if line.startswith("fewbits ")]
    assert re.search(r"digits/blank.png +1 +0.7311", "".join(succeed(fewbits, *words) for words in commands))
    exec(compile("".join(re.findall(r"(?s)```python\n(.*?)```", text)), "deploy.md", "exec"), {})


@pytest.mark.usefixtures("files")
class TestOnTheSamples:
    def test_tables_and_arrays_join_in_the_order_given(self, fewbits):
        np.save("one.npy", X[1] / 2)
        found = answers(fewbits, "one.npy", "rows.csv")
        assert [each["logits"] for each in found] == naive_logits(PETS, X[[1, 0, 1, 2]])
        assert [each["input"] for each in found] == ["one.npy #1", "rows.csv #1", "rows.csv #2", "rows.csv #3"]

    def test_without_names_encrypt_gives_the_order_and_decrypt_the_numbers(self, fewbits):
        assert re.search(r"Input 3 +rows.csv #3", succeed(fewbits, "encrypt", "secret", "rows.csv", "-o", "request"))
        succeed(fewbits, *RUN)
        assert succeed(fewbits, "decrypt", "secret", "out", "-o", "found.csv") == ""
        rows = csv.DictReader(io.StringIO(Path("found.csv").read_text()))
        assert [(row["input"], row["class"]) for row in rows] == [("1", "cat"), ("2", "dog"), ("3", "cat")]

    @pytest.mark.parametrize("batches", [1, 2])
    def test_run_takes_a_large_request_a_few_batches_at_a_time(self, fewbits, monkeypatch, batches):
        monkeypatch.setattr("fewbits.cli.run._HELD_RESPONSE_BYTES", batches * Path("response").stat().st_size)
        monkeypatch.setattr("bfv_runtime.formats.messages.EAGER_REQUEST_BYTES", 0)
        assert [each["logits"] for each in answers(fewbits, "rows.csv")] == naive_logits(PETS, X)
        Path("request").write_bytes(Path("request").read_bytes()[:-16] + bytes(16))
        assert "request is damaged or altered" in refusal(fewbits, *RUN)

    def test_evaluation_keys_can_be_made_again(self, fewbits):
        succeed(fewbits, "keygen", "secret", "--keys", "keys")
        assert Path("keys").read_bytes() != sample("evaluation keys").read_bytes()
        assert [each["logits"] for each in answers(fewbits, "rows.csv")] == naive_logits(PETS, X)

    @pytest.mark.parametrize(
        "words",
        [
            ("keygen", "spec", "--secret-key", "secret", "--keys", "out"),
            ("keygen", "spec", "--secret-key", "out", "--keys", "secret", "--overwrite"),
            ("keygen", "spec", "--secret-key", "out", "--keys", "./out"),
            ("keygen", "secret", "--keys", "secret"),
            ("compile", "lola-mnist-2bit", "-o", "secret"),
            ("compile", "lola-mnist-2bit", "-o", "out", "--spec", "secret"),
            ("encrypt", "secret", "rows.csv", "-o", "secret"),
            ("encrypt", "secret", "rows.csv", "-o", "out", "--names", "secret"),
            ("encrypt", "secret", "rows.csv", "-o", "rows.csv"),
            (*RUN[:-1], "secret"),
            (*RUN[:-1], "request"),
            (*DECRYPT, "-o", "secret"),
        ],
    )
    def test_no_command_overwrites_a_secret_key_or_its_own_input(self, fewbits, words):
        assert re.search("--overwrite|never overwritten|named twice", refusal(fewbits, *words))

    @pytest.mark.parametrize(
        ("output", "message"),
        [
            ("-", "not a stream"),
            ("new/", "names a folder"),
            ("rows.csv/out", "no folder that you may write to"),
            ("photo.PNG", "is an image"),
        ],
    )
    def test_a_bad_place_is_refused_before_any_other_file_is_written(self, fewbits, output, message):
        Image.new("L", (2, 2)).save("photo.PNG")
        assert message in refusal(fewbits, "keygen", "spec", "--secret-key", "secret", "--overwrite", "--keys", output)

    def test_a_read_only_folder_is_refused_before_the_secret_key_is_replaced(self, fewbits, monkeypatch, tmp_path):
        monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path.parent)  # root may write anywhere
        words = "keygen", "spec", "--secret-key", "secret", "--overwrite", "--keys", "../keys"
        assert "no folder that you may write to" in refusal(fewbits, *words)

    def test_the_log_behind_standard_output_is_not_replaced(self, monkeypatch, tmp_path):
        monkeypatch.chdir(tmp_path)
        Path("log").write_text("earlier lines")
        with Path("log").open("a") as log:
            command = [sys.executable, "-m", "fewbits", *DECRYPT, "-o", "/dev/stdout"]
            assert b"not a stream" in subprocess.run(command, stdout=log, stderr=subprocess.PIPE, check=False).stderr
        assert Path("log").read_text() == "earlier lines"

    def test_another_key_is_refused_by_name(self, fewbits):
        succeed(fewbits, "keygen", "spec", "--secret-key", "secret", "--keys", "keys", "--overwrite")
        assert "request is for key" in refusal(fewbits, *RUN)
        assert "the response is for key" in refusal(fewbits, *DECRYPT)

    def test_another_plan_is_refused_by_name(self, fewbits):
        shutil.copy(sample("latency plan"), "plan")
        assert "keys is for plan" in refusal(fewbits, *RUN)

    def test_the_names_of_another_request_are_refused(self, fewbits):
        np.save("one.npy", X[1] / 2)
        succeed(fewbits, "encrypt", "secret", "one.npy", "-o", "request", "--names", "names")
        assert "the response answers request" in refusal(fewbits, *DECRYPT)

    @pytest.mark.parametrize(
        ("words", "message"),
        [
            (("run", "plan", "secret", "request", "-o", "out"), "is a 'secret key' file; give the evaluation keys"),
            (("run", "spec", "keys", "request", "-o", "out"), "is a 'client spec' file; give the plan"),
            (("decrypt", "secret", "request"), "is a 'request' file; give the response"),
            (("encrypt", "keys", "rows.csv", "-o", "out"), "is an 'evaluation keys' file; give the secret key"),
            (("keygen", "spec", "--keys", "out"), "with --secret-key"),
            (("inspect", "rows.csv"), "not a fewbits file"),
            (("inspect", "absent"), "check the path"),
        ],
    )
    def test_a_mix_up_is_named(self, fewbits, words, message):
        assert message in refusal(fewbits, *words)

    def test_an_input_out_of_range_is_refused(self, fewbits):
        np.save("wide.npy", X * 1.0)
        assert "outside the range" in refusal(fewbits, "encrypt", "secret", "wide.npy", "-o", "out")

    def test_a_request_that_the_disk_cannot_hold_is_refused_first(self, fewbits, monkeypatch):
        usage = shutil.disk_usage(".")._replace(free=1000)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
        assert "has 1,000 free" in refusal(fewbits, "encrypt", "secret", "rows.csv", "-o", "out")

    def test_a_forged_response_with_right_checksums_gives_no_class(self, fewbits):
        header, part = tampering.frames_of(Path("response").read_bytes())
        Path("response").write_bytes(tampering.rechained([header, part[:8] + bytes(600) + part[608:]]))
        assert re.search("no noise budget|outside the proven range", found := refusal(fewbits, *DECRYPT, code=1))
        assert "make a new key before you try again" in found

    @pytest.mark.parametrize("name", FILES)
    def test_inspect_names_a_file_and_finds_its_faults(self, fewbits, name):
        raw, facts = Path(name).read_bytes(), json.loads(succeed(fewbits, "inspect", name, "--json"))
        assert (facts["kind"], facts["format"], facts["bytes"]) == (FILES[name], 1, len(raw))
        assert facts["plan"] == tampering.tree_of("spec")[1]["plan_id"]
        assert facts.get("key", "") in ("", tampering.tree_of("secret")[1]["key_id"])
        assert len(succeed(fewbits, "inspect", name)) < 1000
        for damaged, message in [
            (raw[:-1], "cut short"),
            (raw[:-40] + bytes([raw[-40] ^ 1]) + raw[-39:], "damaged"),
            (raw[:24] + b"\11" + raw[25:], "format 9, and this release reads up to"),
        ]:
            Path(name).write_bytes(damaged)
            assert message in refusal(fewbits, "inspect", name)

    def test_inspect_takes_a_network(self, fewbits):
        assert re.search(r"Classes +no, yes\n", succeed(fewbits, "inspect", DATA / "network-v1.fbn"))


def test_a_retrained_model_and_a_device_need_no_new_keys(fewbits):
    NET.save("old.fbn")
    RETRAINED.save("new.fbn")
    np.save("x.npy", x := np.array([[3, 0, 1, 2, 2, 1], [0, 3, 3, 0, 1, 1]]))
    for line in (
        "compile old.fbn -o old.plan",
        "keygen old.spec --secret-key old.secret --keys my.keys",
        "compile new.fbn --keys-of old.plan --public-key --batch-size 8 --link-mbit 100 -o new.plan",
        "keygen old.secret --for-spec new.spec --secret-key new.secret --public-key device.public",
        "inspect device.public",
        "encrypt device.public x.npy -o request",
        "run new.plan my.keys request -o response",
        "decrypt new.secret response --format json",
    ):
        code, out, err = fewbits(*line.split())
        assert (code, err) == (0, ""), line
    assert [each["logits"] for each in json.loads(out)] == naive_logits(RETRAINED, x)
    assert "give the secret key file" in fewbits("decrypt", "device.public", "response")[2]
