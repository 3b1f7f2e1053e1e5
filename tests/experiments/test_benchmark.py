"""The benchmark's logic, on a tiny network and with no peer installed. Nothing here asserts on a time."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import benchmark
import numpy as np
import pytest
from bench import analysis, environments, heats, pages, referee, regression, targets
from bench.networks import network, outline
from bench.players.fewbits_client import Fewbits
from bench.players.fewbits_server import OPERATIONS
from bench.results import Results
from networks import sequential, ternary

import fewbits as fb
from fiw.layers import Dense, Square

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc and pins cores")

ROOT = Path(__file__).parents[2]
RUN, LATER = "2030-01-01T10:00:00+00:00", "2030-01-02T11:30:00+00:00"
PAGES = ROOT / "docs" / pages.PAGE, ROOT / "experiments" / pages.SCORECARD


@pytest.fixture
def tiny(tmp_path):
    layers = Dense(ternary(0, 4, 6), np.arange(4)), Square(), Dense(ternary(1, 3, 4), np.arange(3))
    sequential((6,), (0, 3), *layers).save(tmp_path / "tiny.fbn")
    return str(tmp_path / "tiny.fbn")


def results_of(entries):
    run = {"pattern": "", "commit": "abc1234", "machine": "a machine", "versions": []}
    return Results({RUN: run, LATER: run}, {name: {"run": RUN, **entry} for name, entry in entries.items()})


def block(name, results):
    return pages.filled(f"<!-- begin {name} -->\n<!-- end -->", results)


def test_a_heat_takes_turns_and_reports_real_sizes(tiny, tmp_path, monkeypatch):
    asked, ask = [], referee.Player.ask

    def watched(player, command, limit_s):
        asked.append((player.process.pid, command, len(os.sched_getaffinity(player.process.pid))))
        return ask(player, command, limit_s)

    monkeypatch.setattr(referee.Player, "ask", watched)
    monkeypatch.setattr(referee, "LONG_ROUND_S", float("inf"))
    native = replace(heats.ours("tiny/native", tiny, 2, profiles=1), set_ups=2)
    seal = heats.ours("tiny/seal", tiny, 2, backend="seal", one_request=True)
    found = dict(referee.measure([replace(each, enough_s=float("inf")) for each in (native, seal)], tmp_path))

    rounds = [pid for pid, command, _ in asked if command == "round"]
    assert rounds == rounds[:2] * 3
    assert rounds[0] != rounds[1]
    assert {cores for *_, cores in asked} == {1}
    assert not any(Path(f"/proc/{pid}").exists() for pid, *_ in asked)

    spec, figures = fb.compile(fb.load(tiny)).client_spec, found["tiny/native"]
    sizes = [figures[name] for name in ("key_bytes", "request_bytes", "response_bytes")]
    assert sizes == [spec.key_bytes, spec.request_size(1), spec.response_size(1)]
    assert [len(figures[name]) for name in ("setup_s", "server_s", "client_s", "error")] == [2, 2, 2, 2]
    assert {"all", "diagonal_products", "squares"} <= figures["profile_s"].keys()
    assert "client_s" not in found["tiny/seal"]


def test_a_wrong_logit_ends_the_contender(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    player = Fewbits({"name": tiny}, one_request=True)
    player.set_up()
    try:
        assert player.round()["error"] == 0
        player.expected[0, 0] += 1
        with pytest.raises(SystemExit, match="a logit differs"):
            player.round()
    finally:
        player.server.close()


def test_failures_are_recorded_and_the_others_go_on(tiny, tmp_path, monkeypatch):
    def refuse(command, **_):
        raise subprocess.CalledProcessError(1, command)

    monkeypatch.setattr(environments.subprocess, "run", refuse)
    contenders = [
        heats.ours("a/crashes", tiny, method="unknown"),
        replace(heats.ours("a/slow", tiny), limit_s=0),
        heats.peer("a", "orion", "lola-small"),
        heats.ours("a/planned", tiny, longest_s=0),
    ]
    found = dict(referee.measure(contenders, tmp_path))
    assert "method='unknown' is unknown" in found["a/crashes"]["failed"]
    assert found["a/slow"] == {"failed": "`set_up` was stopped after 0 s"}
    assert found["a/orion"] == {"failed": "orion-fhe==1.0.2 did not install"}
    assert found["a/planned"]["multiplications"] == 4 * 6 + 3 * 4
    assert "server_s" not in found["a/planned"]


def test_a_pattern_measures_some_again_and_keeps_the_others(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    (tmp_path / "experiments").mkdir()
    shutil.copy(PAGES[1], tmp_path / "experiments")
    names = [f"{heats.LOLA}/{entrant}" for entrant in ("native", "orion", "two workers")]
    results_of({name: {"server_s": [1.0], "client_s": [0.1]} for name in names}).save(tmp_path / "results.json")
    monkeypatch.setattr(referee, "measure", lambda chosen, _: ((each.name, {"server_s": [7.0]}) for each in chosen))
    places = [f"--results={tmp_path / 'results.json'}", f"--docs={tmp_path / 'docs'}"]
    assert benchmark.main([f"^{heats.LOLA}/orion", *places]) == 1  # as most targets are not measured

    entries = json.loads((tmp_path / "results.json").read_text())["entries"]
    assert [(entries[name]["server_s"], entries[name]["run"] == RUN) for name in names] == [
        ([1], True),
        ([7], False),
        ([1], True),
    ]
    page = (tmp_path / "experiments" / "README.md").read_text()
    assert f"| `{heats.LOLA}`, one image: against Orion | ≥ 12\u00d7 | 7\u00d7 | **no** |" in page


def test_a_figure_from_another_machine_is_marked():
    results = results_of({f"{heats.LOLA}/{entrant}": {"server_s": [1.0]} for entrant in ("native", "seal", "orion")})
    assert " ran on " not in block("times", results)
    results.runs[LATER] = {**results.runs[RUN], "machine": "a laptop"}
    results.entries[f"{heats.LOLA}/orion"]["run"] = LATER
    assert f"`{heats.LOLA}/orion` ran on a laptop." in block("times", results)


def test_the_regression_table_holds_this_checkout_against_the_release():
    released = {"server_s": [2.0], "client_s": [1.0], "setup_s": [4.0], "server_bytes": 100, "plan_id": "a"}
    now = {"server_s": [3.0], "client_s": [1.0], "setup_s": [1.0], "server_bytes": 200, "plan_id": "b"}
    found = regression.table(results_of({"regression/lola/released": released, "regression/lola/now": now}))
    assert f"| `{heats.LOLA}` | no | 1.5x | 1x | 0.25x | 2x |" in found.replace("\u00d7", "x")
    assert [each.peer for each in regression.contenders()][:2] == [environments.RELEASE, None]


def test_another_file_is_not_taken_for_results():
    with pytest.raises(fb.FewbitsError, match="does not hold results"):
        Results.load(ROOT / "experiments" / "results" / "accuracy.json")


def test_targets_are_computed_from_medians():
    native = {"server_s": [0.1, 0.1, 9], "client_s": [0.1, 0.15, 0.1], "request_bytes": 4_000_001, "key_bytes": 10**8}
    results = results_of(
        {
            f"{heats.HCNN}/native": native,
            f"{heats.HCNN}/orion": {"server_s": [1.5]},
            "batch/native": {"server_s": [5.0], "images": 1000},
            f"{heats.PADDED}/native": {"server_bytes": 4, "client_bytes": 6},
            f"{heats.PADDED} alone/orion": {"process_bytes": 10},
        }
    )
    measured = [target for target in targets.targets(results) if target.measured is not None]
    assert [target.measured for target in measured] == pytest.approx([15, 6, 0.6, 300, 4, 4_000_001, 10**8])
    assert [target.holds for target in measured] == [True, True, False, False, True, False, True]
    assert not any(target.holds for target in targets.targets(Results()))


def test_a_peers_last_words_stay_text():
    results = results_of({"lola-small/concrete": {"failed": "Error: `x` | <b>\n# y"}})
    assert "`lola-small/concrete` failed: `Error:  x    <b> # y`." in block("times", results)


def test_the_pages_show_the_results():
    results = Results.load(ROOT / "experiments" / "results" / "benchmark.json")
    for page in map(Path.read_text, PAGES):
        assert "<!-- begin " in page
        assert page == pages.filled(page, results), "run python experiments/benchmark.py --render"


def test_the_pages_ask_for_no_contender_that_never_runs(monkeypatch):
    asked = set()
    monkeypatch.setattr(Results, "get", lambda _, name, figure: asked.add(name))
    for page in PAGES:
        pages.filled(page.read_text(), Results())
    usual = [contender.name for contender in heats.benchmark()]
    others = [contender.name for contender in (*heats.studies(), *regression.contenders())]
    assert len({*usual, *others}) == len(usual) + len(others)
    assert set(usual) <= asked <= {*usual, *others}


def test_the_profile_has_a_row_for_every_operation():
    assert sorted(name for row in analysis.OPERATIONS.values() for name in row) == sorted(OPERATIONS)


def test_peers_get_the_same_architecture():
    lola, padded = (outline(network(name)) for name in (heats.LOLA, heats.PADDED))
    assert lola["shape"] == [1, 29, 29]
    assert lola["layers"][0] == {"kind": "conv", "weight": [5, 1, 5, 5], "stride": 2, "padding": 0}
    assert padded["shape"] == [3, 32, 32]
    assert padded["layers"][:3] == [
        {"kind": "conv", "weight": [32, 3, 3, 3], "stride": 1, "padding": 1},
        {"kind": "square"},
        {"kind": "sum_pool", "kernel": 2},
    ]
