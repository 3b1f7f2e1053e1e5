"""The papers' pages show the committed results, and what their prose concludes holds for those results."""

import json
from pathlib import Path

import pytest
from papers import pages
from papers.pages.legiest import instance_seconds, sequential_seconds

ROOT = Path(__file__).parents[2]


def result_of(paper):
    return json.loads((ROOT / "experiments" / "results" / "papers" / f"{paper}.json").read_bytes())


@pytest.mark.parametrize("paper", pages.TABLES)
def test_empty_blocks_are_filled_as_the_page_has_them(paper, tmp_path):
    page = (ROOT / "experiments" / "results" / "papers" / f"{paper}.md").read_text(encoding="utf-8")
    without_tables = "".join(line for line in page.splitlines(keepends=True) if not line.startswith("|"))
    (tmp_path / f"{paper}.md").write_text(without_tables, encoding="utf-8")
    pages.refresh(paper, result_of(paper), tmp_path)
    assert (tmp_path / f"{paper}.md").read_text(encoding="utf-8") == page, "run experiments/reproduce.py --pages-only"
    assert (tmp_path / f"{paper}.png").exists() == (f"]({paper}.png)" in page)


def test_a_page_that_lacks_a_block_is_refused():
    with pytest.raises(SystemExit, match="table_2"):
        pages.filled("<!-- begin machine -->\n<!-- end -->\n", "hyphen", result_of("hyphen"))


def test_the_conclusions_on_legiest():
    result = result_of("legiest")
    mnist, cifar = result["mnist"], result["cifar10"]
    assert [len(mnist["timed"][bits]["moduli"]) for bits in ("8", "4", "2")] == [2, 1, 1]
    assert 1 - instance_seconds(mnist, "2") / (3 * instance_seconds(mnist, "8")) == pytest.approx(0.8, abs=0.03)
    assert 1 - instance_seconds(mnist, "2") / instance_seconds(mnist, "4") == pytest.approx(0.28, abs=0.05)
    assert 1 - sequential_seconds(cifar, "2") / sequential_seconds(cifar, "8") > 0.4
    for methods in (mnist["methods"], cifar["methods"]):
        ptq = {bits: run["accuracy"] for bits, run in methods["max"].items()}
        assert ptq["8"] == pytest.approx(ptq["32"], abs=0.005)
        assert methods["qat"]["2"]["accuracy"] > ptq["2"] + 0.3


def test_the_conclusions_on_xuanyuan():
    result = result_of("xuanyuan")
    plans = result["lola-mnist"]["plans"]
    assert plans["halevi-shoup"]["rotations"] < plans["lola-stacked"]["rotations"]
    assert result["ce-cifar"]["accuracy"] >= 0.731
    assert result["ce-cifar"]["plans"]["halevi-shoup"]["n"] == 16384
    for point in result["by_inputs"] + result["by_outputs"]:
        dense, stacked, diagonal = (count - point["compiled"][method] for method, count in point["formula"].items())
        assert (dense, stacked > 0, diagonal in (0, 1)) == (0, True, True)


def test_the_conclusions_on_hyphen():
    for block in result_of("hyphen")["blocks"]:
        for run in block["hybrid"].values():
            assert run["compiled"] == {name: sum(terms) for name, terms in run["formula"].items()}
            assert sum(run["compiled"].values()) < 2 * sum(block["multiplexed_formula"])


def test_the_conclusions_on_the_bootstrapped_networks():
    result = result_of("bootstrapped")
    assert not any(plan["bootstraps"] for name in ("mlp", "lola", "lenet") for plan in result[name].values())
    for name in ("resnet20", "resnet32"):
        orion = {method: plan for method, plan in result[name].items() if method.startswith("orion")}
        assert {plan["n"] for plan in orion.values()} == {2**15}
        square, hybrid, partitioned = (plan["bootstraps"] for plan in orion.values())
        assert square > hybrid > partitioned
    assert result["plain20"]["coefficient"]["bootstraps"] == 19
    seconds = [result[f"kernel{k}"]["coefficient"]["measured_s"] for k in (3, 5, 7)]
    assert max(seconds) < 1.3 * min(seconds)
