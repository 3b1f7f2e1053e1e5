"""Stored checkpoints, damaged ones, and how a run knows the runs that it came from."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import DATA

import fewbits as fb
from fewbits.shipped import CONFIGS
from qat.training.checkpoint import Checkpoint
from qat.training.folder import CHECKPOINT_FILE
from qat.training.from_config import train_from_config
from qat.training.hydra_app import compose_config

X = np.arange(120).reshape(60, 2) * 7 % 16
EXAMPLES = (X, X[:, 0] > 7)
FLOAT = ("quant.method=float", "output_dir=float")
STUDENT = ("train.init=float", "train.teacher=float", "quant.max_fiw=20")  # its samples stop after epoch 1 of 2
STUDENT_V1_FOLDER = "tiny-4bit-0a8f82b7"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit(*overrides):
    words = ["model=mlp", "data.source=unused", "train.epochs=2", "train.device=cpu", "output_root=.", *overrides]
    model = {"name": "tiny", "layers": [{"type": "dense"}]}
    return train_from_config(compose_config([CONFIGS], words) | {"data": {"source": EXAMPLES}, "model": model})


def place(sample, folder):
    Path(folder).mkdir(exist_ok=True)
    shutil.copy(DATA / f"{sample}.safetensors", Path(folder, CHECKPOINT_FILE))
    return Checkpoint.load(Path(folder))


def retrain_the_float_run():
    shutil.rmtree("float")
    fit(*FLOAT, "train.seed=1")


def test_a_finished_run_of_version_1_resumes_and_stays_as_it_is():
    stored = place("float-checkpoint-v1", "float")
    assert fit(*FLOAT)[0].metrics["history"] == stored.facts.history
    assert Path("float", CHECKPOINT_FILE).read_bytes() == (DATA / "float-checkpoint-v1.safetensors").read_bytes()


def test_a_run_that_came_from_no_other_keeps_the_name_of_its_folder():
    assert fit()[1] == Path("tiny-4bit-381db5d2")


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_student_resumes(version, caplog):
    place("float-checkpoint-v1", "float")
    stored = place(f"student-checkpoint-v{version}", STUDENT_V1_FOLDER)
    assert (stored.version, len(stored.facts.history)) == (version, 1)
    for _ in range(2):
        result, folder = fit(*STUDENT)
        assert (folder.name, len(result.metrics["history"])) == (STUDENT_V1_FOLDER, 2)
        assert result.metrics["history"][0] == stored.facts.history[0]
    assert caplog.text.count("only by path") == {1: 1, 2: 0}[version]


def test_version_2_is_written_as_its_sample_is():
    place("student-checkpoint-v2", "run").save(Path("run"))
    assert Path("run", CHECKPOINT_FILE).read_bytes() == (DATA / "student-checkpoint-v2.safetensors").read_bytes()


def test_a_flipped_bit_is_refused_wherever_it_is():
    raw = (DATA / "student-checkpoint-v2.safetensors").read_bytes()
    version = raw.index(b'version\\": 2') + 11
    for at, bit in [*((at, at % 8) for at in range(len(raw))), *((version, bit) for bit in range(8))]:
        Path(CHECKPOINT_FILE).write_bytes(raw[:at] + bytes([raw[at] ^ 1 << bit]) + raw[at + 1 :])
        with pytest.raises(fb.FileError, match="damaged"):
            Checkpoint.load(Path())


def test_version_1_with_a_tensor_missing_is_refused():
    raw = (DATA / "float-checkpoint-v1.safetensors").read_bytes()
    Path("float").mkdir()
    Path("float", CHECKPOINT_FILE).write_bytes(raw.replace(b"model/blocks.0.bias", b"model/blocks.0.bia5"))
    with pytest.raises(fb.FileError, match=r"do not fit the model.*delete it"):
        fit(*FLOAT)


@pytest.mark.parametrize("role", ["init", "teacher"])
def test_a_run_knows_an_earlier_one_by_its_contents(role):
    fit(*FLOAT)
    folder = fit(f"train.{role}=float")[1]
    shutil.copytree("float", "moved")
    retrain_the_float_run()
    assert fit(f"train.{role}=moved")[1] == folder != fit(f"train.{role}=float")[1]
    for words in ([f"train.{role}=float"], []):
        with pytest.raises(fb.ConfigError, match=f"differs in {role}; pick another"):
            fit(*words, f"output_dir={folder}")


def test_a_student_of_version_1_is_not_resumed_under_a_newer_teacher():
    place("student-checkpoint-v1", STUDENT_V1_FOLDER)
    fit(*FLOAT, "train.seed=1")
    assert fit(*STUDENT)[1].name != STUDENT_V1_FOLDER
    with pytest.raises(fb.ConfigError, match="differs in init, teacher"):
        fit(*STUDENT, f"output_dir={STUDENT_V1_FOLDER}")


def test_a_teacher_counts_by_its_contents_from_python_too():
    student, teacher = torch.nn.Linear(2, 1), torch.nn.Linear(2, 1)

    def learn(source, folder):
        return fb.train(student, EXAMPLES, teacher=source, epochs=1, output_dir=folder).to_bytes()

    fit(*FLOAT)
    first = learn("float", "from_run")
    shutil.copytree("float", "moved")
    assert learn(Path("moved"), "from_run") == first
    assert learn(teacher, "from_module") == learn(teacher, "from_module")
    retrain_the_float_run()
    teacher.bias.data += 1
    for source, folder in (("float", "from_run"), (teacher, "from_module")):
        with pytest.raises(fb.ConfigError, match="differs in teacher"):
            learn(source, folder)
