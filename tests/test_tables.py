"""Tables and plots."""

import html
import re
from xml.etree import ElementTree

import matplotlib.figure
import numpy as np
import pytest
import statsmodels.formula.api as smf
from conftest import make_people
from statsmodels.nonparametric.kernel_regression import KernelReg

import dcjax as dc

NAME = "a_b & <c> | $5% *x*"
DATA = make_people().assign(**{NAME: lambda d: d.age * 1e5})
PEER = smf.logit("y ~ x + female", DATA).fit(disp=0)


@pytest.fixture(scope="module")
def fit():
    return dc.fit("logit", "y ~ x + female", DATA)


@pytest.fixture(scope="module")
def table(fit):
    wider = dc.fit(
        "heteroscedastic_probit", {"mean": f"y ~ x + `{NAME}`", "scale": "~ female"}, DATA
    )
    columns = {"Logit": fit, "<Wider>": wider, "Effects": fit.partial_effects()}
    return dc.table(columns, labels={"x": "Score", "scale.female": "Women"}, measures=["aic"])


def test_equations_are_blocks_and_one_equation_joins_the_first(table):
    rows = [re.split(r"\s{2,}", line.strip()) for line in table.text().splitlines()]
    labels = [row[0] for row in rows]
    assert (
        labels.index("mean")
        < labels.index("female")
        < labels.index("scale")
        < labels.index("Women")
    )
    score = labels.index("Score")
    assert (len(rows[score]), rows[score][1]) == (4, f"{PEER.params['x']:.3f}***")
    assert rows[score + 1][0] == f"({PEER.bse['x']:.3f})"
    assert rows[labels.index("aic")][1] == f"{PEER.aic:.3f}"
    assert "e-0" in rows[labels.index(NAME)][1]


def test_effects_say_once_what_they_are(fit):
    effects = fit.partial_effects()
    lines = dc.table({"A": effects, "B": effects}, "text").splitlines()
    assert lines[-1].startswith("Average partial effects on the probability. Standard errors")
    assert not any("Average" in line for line in lines[:-1])


def test_a_small_number_keeps_its_second_digit_when_that_is_zero(fit):
    assert "0.0020" in dc.table(fit.delta(lambda p: 0 * p["x"] + 0.002), "text")


def test_a_model_without_groups_is_not_shown_under_the_first_group(fit):
    columns = [fit.partial_effects("x"), fit.partial_effects("x", by="female")]
    rows = [re.split(r"\s{2,}", line) for line in dc.table(columns, "text").splitlines()[3:11]]
    assert [row[0] for row in rows if row[0]] == ["x", "female = 0", "x", "female = 1", "x"]
    assert max(map(len, rows)) == 2


def test_a_parameter_that_was_held_is_not_shown_as_precisely_estimated(fit):
    text = dc.table(fit.refit(fixed={"female": 0}), "text")
    assert "(fixed)" in text and "(0.000)" not in text


def test_names_stay_text(table):
    cells = [cell.text for cell in ElementTree.fromstring(table.html()).iter()]
    assert NAME in cells and "<Wider>" in cells
    assert r"a\_b \& \textless{}c\textgreater{} \textbar{} \$5\% {*}x{*} &" in table.latex()
    lines = [re.split(r"(?<!\\)\|", line) for line in table.markdown().splitlines()[:-2]]
    assert {len(cells) for cells in lines} == {6}
    assert "<" not in table.markdown()
    assert NAME in [html.unescape(re.sub(r"\\(.)", r"\1", cells[1].strip())) for cells in lines]


def test_maketables_reads_a_fit(fit):
    maketables = pytest.importorskip("maketables")
    page = maketables.ETable([fit, fit.with_cov("robust")]).make("tex")
    assert f"{PEER.params['x']:.3f}" in page and f"{PEER.bse['x']:.3f}" in page and "600" in page


@pytest.fixture
def ax():
    axes = matplotlib.figure.Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


def test_coefficient_plot(fit, ax):
    assert fit.plot(ax=ax) is ax
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x", "female"]
    np.testing.assert_allclose(
        [segment[:, 0] for segment in ax.collections[0].get_segments()], PEER.conf_int()[1:]
    )


def test_a_name_with_dollars_is_not_read_as_mathematics(ax):
    dc.fit("logit", "y ~ `$^$`", DATA.rename(columns={"x": "$^$"})).plot(ax=ax)
    assert ax.get_yticklabels()[0].get_text() == r"\$^\$"


def test_predictions_over_a_variable_by_group(fit, ax):
    fit.plot_predictions("x", by="female", ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["female = 0", "female = 1"]
    x, y = ax.lines[1].get_data()
    np.testing.assert_allclose(y, PEER.predict({"x": np.array(x), "female": np.ones(len(x))}))
    assert len(ax.collections) == 2


def test_effects_over_a_variable(fit, ax):
    x, y = fit.plot_effects("female", over="x", ax=ax).lines[0].get_data()
    women, men = (
        PEER.predict({"x": np.array(x), "female": np.full(len(x), sex)}) for sex in (1, 0)
    )
    np.testing.assert_allclose(y, women - men)


def test_distribution_of_effects(fit, ax):
    fit.plot_effect_distribution("x", ax=ax)
    assert sum(bar.get_height() for bar in ax.patches) == pytest.approx(1)
    assert ax.lines[0].get_xdata()[0] == pytest.approx(PEER.get_margeff().margeff[0])


def test_calibration_is_a_kernel_regression(fit, ax):
    p = PEER.predict()
    peer = KernelReg(DATA.y, p, "c", reg_type="lc", bw=[0.05], rng=0)
    expected = peer.fit(np.linspace(*np.quantile(p, [0.005, 0.995]), 60))[0]
    np.testing.assert_allclose(
        fit.plot_calibration(bandwidth=0.05, ax=ax).lines[0].get_ydata(), expected, rtol=1e-6
    )


def test_roc_and_profile(fit, ax):
    x, y = fit.plot_roc(ax).lines[0].get_data()
    (rejections, alarms), (misses, hits) = PEER.pred_table(0.5)
    assert (alarms / (alarms + rejections), hits / (hits + misses)) in zip(x, y, strict=True)
    ax.clear()
    values, logliks = fit.plot_profile("x", ax=ax).lines[0].get_data()
    assert values[np.argmax(logliks)] == pytest.approx(PEER.params["x"])
