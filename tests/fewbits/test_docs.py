"""The Python blocks of a page run as one script, its commands parse, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from deep import toy_ring
from manual import PAGES, ROOT, blocks, prose, read, sections, spans
from networks import sequential, ternary
from PIL import Image
from required import need_extra

from bfv_runtime.server import engine
from bfv_runtime.server.executors import Threads
from fewbits import sample_mnist
from fewbits.cli.main import parse
from fewbits.shipped import SAMPLE_ROOT
from fiw.layers import Dense, Reshape

SELF_CONTAINED = [
    "README.md",
    *(f"docs/{name}.md" for name in ("approximate", "concepts", "encryption", "forecast", "importing", "keys")),
    *(f"docs/{name}.md" for name in ("packings", "planner", "report", "scikit-learn", "staircases", "widths")),
]
WITH_A_SETTING = ["docs/cluster.md", "docs/data.md", "docs/pyfhel.md"]
ONE_BLOCK_RUN_BY = {
    "docs/deploy.md": "tests/fewbits/test_stages.py",
    "docs/service.md": "tests/fewbits/test_serve_and_predict.py",
    "docs/sweeps.md": "tests/fewbits/sweep/test_manual.py",
}


def run(page):
    """The names that the page's code leaves."""
    exec(compile("\n".join(blocks(page, "python")), page, "exec"), names := {})
    return names


@pytest.fixture
def quick_model(monkeypatch):
    """A linear network of MNIST's shape stands in for the shipped ones."""
    net = sequential((1, 28, 28), (0, 255), Reshape((784,)), Dense(ternary(0, 2, 784), [0, 1]))
    monkeypatch.setattr("fewbits.pretrained", lambda name: net)


def test_no_python_block_is_left_out():
    assert {page for page in PAGES if blocks(page, "python")} == {*SELF_CONTAINED, *WITH_A_SETTING, *ONE_BLOCK_RUN_BY}
    for page, test in ONE_BLOCK_RUN_BY.items():
        assert len(blocks(page, "python")) == 1, f"have {test} run all blocks of {page}"
        assert Path(page).name in read(test)


def test_every_block_names_a_language_that_these_tests_know():
    openings = {fence for page in PAGES for fence in re.findall(r"(?s)```(.*?)\n.*?```", read(page))}
    assert openings <= {"python", "sh", "yaml", "text", ""}


@pytest.mark.parametrize("page", SELF_CONTAINED)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "assert " in "".join(blocks(page, "python"))
    with toy_ring():  # for staircases; tests/notebooks takes the same way at the real parameters
        run(page)


def test_the_code_on_data_reads_a_table_and_an_image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    patients = "".join(f"{30 + i % 7},{60 + i % 5},{'sick' if i % 2 else 'well'}\n" for i in range(20))
    Path("patients.csv").write_text("age,weight,outcome\n" + patients)
    image = sample_mnist().test.x[:1]
    Image.fromarray(image[0, 0]).save("digit.png")
    names = run("docs/data.md")
    assert names["data"].feature_names == ("age", "weight")
    assert (names["x"] == names["net"].quantize(image)).all()


@pytest.mark.usefixtures("quick_model")
def test_the_code_on_clusters_runs_with_local_workers_in_place_of_ray(monkeypatch):
    """Ray itself may start only in a network namespace, as in tests/bfv_runtime/cluster."""
    addresses = []
    monkeypatch.setattr(
        engine, "_executor", lambda plan, kind, _, ray, noise: addresses.append(ray) or Threads(plan, kind, 1)
    )
    run("docs/cluster.md")
    assert addresses == ["auto"]


@pytest.mark.usefixtures("quick_model")
def test_the_code_on_pyfhel_makes_a_client():
    need_extra("pyfhel")
    names = run("docs/pyfhel.md")
    assert names["client"].spec is names["spec"]


def test_the_model_config_of_the_manual_trains(fewbits, tmp_path):
    (tmp_path / "mine" / "model").mkdir(parents=True)
    (tmp_path / "mine" / "model" / "residual.yaml").write_text(blocks("docs/training.md", "yaml")[0])
    code, out, _ = fewbits("train", "--config-dir=mine", "model=residual", f"data.root={SAMPLE_ROOT}", "train.epochs=1")
    assert code == 0
    assert float(re.search(r"test accuracy ([\d.]+)%", out)[1]) > 70
    assert "Fold costs" in out


def test_every_command_in_a_shell_block_parses():
    scripts = [block.replace("\\\n", " ") for page in PAGES for block in blocks(page, "sh")]
    lines = [line for script in scripts for line in re.findall(r"(?m)^(?:\S*/)?fewbits (.*)", script)]
    assert len(lines) > 30
    for line in lines:
        words = shlex.split(line, comments=True)
        assert parse(words).command == words[0]


def test_links_lead_to_files_and_to_headings():
    links = [(page, link) for page in PAGES for link in re.findall(r"]\((?!https?:)([^)]+)\)", prose(page))]
    assert len(links) > 100

    def leads_somewhere(page, link):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        return target.exists() and (not anchor or anchor in sections(target))

    assert [each for each in links if not leads_somewhere(*each)] == []


def test_the_files_that_the_manual_names_exist():
    folders = "fiw|qat|bfv_runtime|fewbits|tests|experiments|examples|tools"
    named = [span for page in PAGES for span in spans(prose(page)) if re.fullmatch(rf"({folders})/[a-z_/]+\.py", span)]
    assert len(named) > 20
    assert [name for name in named if not (ROOT / name).exists()] == []
