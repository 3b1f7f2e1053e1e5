"""The Python blocks of a page run as one script, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from fewbits.shipped import SAMPLE_ROOT

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())


@pytest.mark.parametrize(
    "page", ["README.md", "docs/encryption.md", "docs/importing.md", "docs/planner.md", "docs/widths.md"]
)
def test_the_code_runs(page):
    script = "\n".join(blocks(page, "python"))
    assert "assert " in script
    exec(compile(script, page, "exec"), {})


def test_the_model_config_of_the_manual_trains(fewbits, tmp_path):
    (tmp_path / "mine" / "model").mkdir(parents=True)
    (tmp_path / "mine" / "model" / "residual.yaml").write_text(*blocks("docs/training.md", "yaml"))
    code, out, _ = fewbits("train", "--config-dir=mine", "model=residual", f"data.root={SAMPLE_ROOT}", "train.epochs=1")
    assert code == 0
    assert float(re.search(r"test accuracy ([\d.]+)%", out)[1]) > 70
    assert "Fold costs" in out


def test_links_lead_to_files():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    targets = [page.parent / link for page in pages for link in re.findall(r"]\((?!http)([^)#]+)", page.read_text())]
    assert targets
    assert [target for target in targets if not target.exists()] == []
