"""Every Python block in the README and the manual runs, and so does every example."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import jax
import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from scipy.integrate import quad
from scipy.stats import norm

import dcjax as dc

pytestmark = pytest.mark.slow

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


def doctor_visits(study):
    assert -0.01 < study.probit.partial_effects("hhninc").params.item() < 0
    usual = study.panel.conf_int().loc["group_mean(hhninc)"]
    assert usual.conf_high < 0 < study.panel.params["hhninc"]
    slopes = study.classes.params
    assert slopes["class2.hhninc"] < slopes["class1.hhninc"] < 0
    assert slopes["class2.Intercept"] > slopes["class1.Intercept"]


def travel_mode(study):
    b = study.nested.params
    assert round(60 * b["travel"] / b["vcost"]) == 18
    assert study.logit.iia_test("air").p_value < 0.01


def womens_wages(study):
    returns = {round(fit.params.filter(like="educ").iloc[0], 2) for fit in study.fits.values()}
    assert returns == {0.11}


def mixed_logit(study):
    quartiles, b = study.spread.params.iloc[[1, 3]], study.same.params
    assert quartiles.iloc[0] < b["time"] / b["price"] < quartiles.iloc[1]


def garch(study):
    # The benchmark of Fiorentini, Calzolari and Panattoni (1996), which has six digits.
    names = ["mu", "omega", "alpha", "beta"]
    published = [-0.00619041, 0.0107613, 0.153134, 0.805974]
    np.testing.assert_allclose(study.fit.params[names], published, rtol=1e-5)


def frontier_with_selection(study):
    """The closed forms against SciPy's quadrature over the inefficiency u."""
    residual, index, sigma_v, sigma_u, rho = -0.3, 0.4, 0.25, 0.6, 0.7

    def density(u):
        v = (residual + u) / sigma_v
        selected = norm.cdf((index + rho * v) / np.sqrt(1 - rho**2))
        return 2 * norm.pdf(u, scale=sigma_u) * norm.pdf(v) / sigma_v * selected

    total = quad(density, 0, 8, epsabs=1e-13)[0]
    weighted = quad(lambda u: np.exp(-u) * density(u), 0, 8, epsabs=1e-13)[0]
    arguments = (residual, 1.0), 0.0, index, sigma_v, sigma_u, rho
    with jax.enable_x64(True):
        found = [float(f(*arguments)) for f in (study.selected_frontier, study.efficiency)]
    np.testing.assert_allclose(found, [np.log(total), weighted / total], rtol=1e-10)


def incidental_parameters(study):
    """Two panels for each T, so only the large effects show. Hsiao's factor is 2 at T = 2."""
    slopes = study.table.xs("Mean", axis=1, level=1).loc["logit", "coefficient"]
    assert 1.6 < slopes.plain[2] < 2.4
    longer = slopes.loc[[5, 8, 10]].mean() - 1
    assert abs(longer.corrected) < longer.plain / 4


# What the studies' comments say that they find, and their own likelihoods against outside values.
FINDINGS = {
    check.__name__: check
    for check in (
        doctor_visits,
        travel_mode,
        womens_wages,
        mixed_logit,
        garch,
        frontier_with_selection,
        incidental_parameters,
    )
}


@pytest.mark.parametrize(
    "script", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name
)
def test_example_runs(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    scope = runpy.run_path(str(script), run_name="__main__")
    pyplot.close("all")
    assert "Std. err." in capsys.readouterr().out
    if script.stem in FINDINGS:
        assert (tmp_path / f"{script.stem}.png").exists()
        FINDINGS[script.stem](SimpleNamespace(**scope))
