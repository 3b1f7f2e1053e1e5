"""Each notebook runs from top to bottom in a fresh kernel. Its own assertions check what its text claims."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
import pytest
from nbclient import NotebookClient
from traitlets.config import Config

FOLDER = Path(__file__).parents[2] / "notebooks"
SHOWN = {
    "1-first-encrypted-digit.ipynb": ["image/png"] * 2,
    "2-your-own-model.ipynb": ["text/html"],
    "3-why-width-matters.ipynb": ["image/png"] * 2,
    "4-a-plan-and-a-sweep.ipynb": ["image/png", "text/markdown", "image/png"],
    "5-a-brevitas-model.ipynb": [],
}


def test_notebooks_are_stored_without_outputs_and_their_links_lead_to_files():
    assert sorted(path.name for path in FOLDER.glob("*.ipynb")) == list(SHOWN)
    for name in SHOWN:
        notebook = nbformat.read(FOLDER / name, as_version=4)
        nbformat.validate(notebook)
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
        text = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
        assert [link for link in re.findall(r"]\(([^)#]+)", text) if not (FOLDER / link).is_file()] == []


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.large] * (name[0] > "2")) for name in SHOWN])
def test_it_runs_shows_its_pictures_and_leaves_no_file(name, tmp_path, monkeypatch):
    notebook = nbformat.read(FOLDER / name, as_version=4)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # other tests have the other cores
    with TemporaryDirectory() as scratch:  # a socket's path must be short
        monkeypatch.setenv("IPYTHONDIR", scratch)
        config = Config(KernelManager={"transport": "ipc", "ip": f"{scratch}/kernel"})
        NotebookClient(notebook, config=config, startup_timeout=600).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [kind for output in outputs for kind in output.get("data", {}) if kind != "text/plain"] == SHOWN[name]
    assert not list(tmp_path.iterdir())
