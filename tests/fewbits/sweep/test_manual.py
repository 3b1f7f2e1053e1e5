"""The pages on configs and sweeps, held against the real settings."""

import inspect
import re
from dataclasses import asdict, fields
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser

import fewbits as fb
from fewbits.shipped import CONFIGS
from fewbits.sweep import runner, stages
from fewbits.sweep.grid import open_grid
from fewbits.sweep.identity import settled
from fewbits.sweep.records import RunRecord
from fewbits.sweep.settings import GROUPS, CompileSettings
from fewbits.sweep.store import Store
from qat.training.settings import QuantSettings, TrainSettings

DOCS = Path(__file__).parents[3] / "docs"
REFERENCE, SWEEPS = ((DOCS / page).read_text() for page in ("configs.md", "sweeps.md"))


def configs(*overrides, folders=()):
    with open_grid(overrides, folders) as grid:
        return [point.config for point in grid.points]


def shipped(group):
    return {path.stem: yaml.safe_load(path.read_text()) for path in (CONFIGS / group).glob("*.yaml")}


def arguments(function):
    return {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}


def test_the_reference_has_every_key_with_its_default():
    (config,) = configs()
    groups = {
        name: asdict(kind()) for name, kind in (GROUPS | {"quant": QuantSettings, "train": TrainSettings}).items()
    }
    groups["data"] = dict.fromkeys(arguments(fb.load_data)) | shipped("data")["files"] | config["data"] | {"source": ""}
    groups["model"] = dict.fromkeys([*config["model"], "module"], "")
    real = {key: value for key, value in config.items() if key not in groups} | {"output_root": "outputs"}
    real |= {f"{group}.{key}": value for group, values in groups.items() for key, value in values.items()}

    lines = re.findall(r"(?m)^\| `([\w.`, ]+)` \| (?:`(.+?)`(\*?) )?\|", REFERENCE.partition("## Training")[2])
    rows = [(key, default, star) for keys, default, star in lines for key in keys.split("`, `")]
    assert {key: yaml.safe_load(default) if default else "" for key, default, _ in rows} == real
    models = shipped("model").values()
    changed = {f"{group}.{key}" for model in models for group in ("quant", "train") for key in model.get(group, ())}
    assert {key for key, _, star in rows if star} == changed


@pytest.mark.parametrize("group", ["data", "model", "recipe", "experiment"])
def test_the_reference_lists_every_shipped_file(group):
    listed = re.search(rf"(?m)^\| `{group}` \|.*\|(.*)\|$", REFERENCE)[1]
    assert set(re.findall(r"`(.+?)`", listed)) == set(shipped(group))


def test_a_sweep_takes_every_argument_of_compile_with_its_default():
    objects = "net", "sample", "keys_of", "precision"  # a sweep takes no approximate network
    assert asdict(CompileSettings()) == {k: v for k, v in arguments(fb.compile).items() if k not in objects}


def test_every_field_of_a_record_is_explained():
    section = SWEEPS.partition("## Records")[2]
    named = re.findall(r"`(\w+)`", " ".join(re.findall(r"(?m)^\|(.*?)\|", section)))
    assert sorted(named) == sorted(entry.name for entry in fields(RunRecord))


@pytest.mark.parametrize("name", sorted(shipped("experiment")))
def test_a_shipped_experiment_has_distinct_valid_runs(name):
    runs = [repr(settled(config)) for config in configs(f"experiment={name}")]
    assert len(set(runs)) == len(runs) > 1
    assert f"| `{name}` |" in SWEEPS


def test_every_axis_of_the_manual_varies_its_setting():
    table = SWEEPS[SWEEPS.index("| Axis |") : SWEEPS.index("## Experiments")]
    axes = OverridesParser.create().parse_overrides(re.findall(r"`'?(.+?)'?`", table))
    values = {axis.key_or_group: list(axis.sweep_string_iterator()) for axis in axes}
    first, last = (configs(*(f"{key}={each[end]}" for key, each in values.items()))[0] for end in (0, -1))
    assert len(values) > 8
    for key in values:
        assert reduce(getitem, key.split("."), first) != reduce(getitem, key.split("."), last)


def test_the_experiment_of_the_manual_composes(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "inputs.yaml").write_text(re.search(r"(?s)```yaml\n(.*?)```", SWEEPS)[1])
    runs = configs("experiment=inputs", folders=[tmp_path])
    grid = [(bits, seed) for bits in (1, 2, 4) for seed in (0, 1)]
    assert [(run["quant"]["input_bits"], run["train"]["seed"]) for run in runs] == grid


def test_the_code_of_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # In this process, which has loaded PyTorch already.
    monkeypatch.setattr(runner, "run_in_child", lambda t: stages.advance(Store(Path(t.root)), t.planned, t.goal))
    exec(re.search(r"(?s)```python\n(.*?)```", SWEEPS)[1], names := {})
    assert [row["test_score"] > 0.7 for row in names["rows"]] == [True, True]
