"""Every Python block in the README and the manual runs, and so does every example."""

import re
import runpy
from pathlib import Path

import matplotlib
import pytest

import dcjax as dc

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S)


def comparable(text):
    """Without the line on convergence, whose last digits are rounding error."""
    return [line.rstrip() for line in text.strip().splitlines() if not line.startswith("Converged")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs_and_prints_what_it_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    monkeypatch.setattr(
        "dcjax.definition.registry._models", dict(dc.definition.registry._installed())
    )
    text, scope = page.read_text(encoding="utf-8"), {"__name__": "page"}
    for code, shown in BLOCK.findall(text):
        exec(compile(code, page.name, "exec"), scope)
        printed = capsys.readouterr().out
        if shown:
            assert comparable(printed) == comparable(shown)
    for target in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / target).exists()


@pytest.mark.parametrize(
    "script", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name
)
def test_example_runs(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")
    assert "Std. err." in capsys.readouterr().out
