"""Bias corrections, against the published formulas in NumPy and against known parameters."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import assert_same
from panel_samples import COLUMNS, Binary, make_dynamic, make_panel

import dcjax as dc

PANEL = make_panel()
WAYS = [("id",), ("id", "t")]


def logit(data=PANEL, ways=("id",), method="auto", **options):
    model = dc.fixed_effects("logit", *ways, bias_correction=method)
    return dc.fit(model, "y ~ x + d", data, **options)


def assert_follows(fit, formulas):
    beta = formulas.plain - formulas.bias(formulas.plain)
    np.testing.assert_allclose(fit.params, beta, atol=1e-7)
    assert fit.partial_effects("x").params["x"] == pytest.approx(formulas.effect(beta), abs=1e-8)


@pytest.mark.parametrize("ways", WAYS)
def test_the_default_is_the_analytical_correction(ways):
    data = PANEL.sample(frac=0.9, random_state=0)
    fit = logit(data, ways)
    assert "Bias correction: analytical\n" in str(fit)
    assert_follows(fit, Binary("logit", data, ways))


@pytest.mark.parametrize(("ways", "lags"), [(WAYS[0], None), (WAYS[0], 0), (WAYS[1], 2)])
def test_a_probit_with_a_lagged_outcome_follows_the_formulas(ways, lags):
    data, used = make_dynamic(), 1 if lags is None else lags
    model = dc.fixed_effects("probit", *ways, lags=lags)
    fit = dc.fit(model, "y ~ x + lag(y)", data.sample(frac=1, random_state=0), time="t")
    assert (f"with {used} lag" in str(fit)) == (used > 0)
    assert_follows(fit, Binary("probit", data.dropna(), ways, ["x", "before"], used))


def test_a_lag_that_the_user_made_is_recognised():
    data, model = make_dynamic(), dc.fixed_effects("probit", "id")
    fit = dc.fit(model, "y ~ x + before", data, time="t")
    assert_follows(fit, Binary("probit", data.dropna(), ("id",), ["x", "before"], 1))
    with pytest.raises(dc.SpecificationError, match="`time=`"):
        dc.fit(model, "y ~ x + before", data)


def test_the_iterated_correction_is_a_fixed_point():
    beta, formulas = logit(method="iterated").params.to_numpy(), Binary("logit", PANEL)
    np.testing.assert_allclose(beta, formulas.plain - formulas.bias(beta), atol=1e-6)


def test_the_default_is_iterated_where_one_step_overshoots():
    data, random = make_panel(groups=3000, periods=4), np.random.default_rng(1)
    data["y"] = (data.female + 3 * data.x + random.logistic(size=len(data)) > 0) * 1
    fit, single = logit(data), logit(data, method="analytical")
    assert "analytical, iterated" in str(fit) and "overshoots" in single.notes[-1]
    assert abs(fit.params["x"] - 3) < 0.5 < abs(single.params["x"] - 3)


@pytest.mark.parametrize("ways", WAYS)
def test_the_jackknife_extrapolates_from_halves_of_the_panel(ways):
    # Dhaene and Jochmans (2015), and for two ways Fernandez-Val and Weidner (2016).
    def halves(first):
        return sum(Binary("logit", PANEL[rows], ways).plain for rows in (first, ~first)) / 2

    whole = Binary("logit", PANEL, ways).plain
    expected = (
        2 * whole - halves(PANEL.t < 4) + (len(ways) - 1) * (whole - halves(PANEL.id % 2 == 0))
    )
    fit = logit(PANEL.sample(frac=1, random_state=0), ways, "jackknife", time="t")
    np.testing.assert_allclose(fit.params, expected, atol=1e-7)
    assert "split-panel jackknife" in str(fit)


def test_the_jackknife_refuses_a_regressor_that_one_half_lacks():
    with pytest.raises(dc.DataError, match="dummy for a period"):
        logit(PANEL.assign(d=(PANEL.t == 1) * 1), method="jackknife", time="t")


def test_a_linear_model_keeps_its_slopes_and_has_its_variance_corrected():
    # Neyman and Scott (1948): the variance is too small by 1 / T, and so sigma by 1 / 2T.
    within = PANEL - PANEL.groupby("id").transform("mean")
    slopes, (squares,) = np.linalg.lstsq(within[COLUMNS], within.wage)[:2]
    fit = dc.fit(dc.fixed_effects("linear", "id"), "wage ~ x + d", PANEL)
    np.testing.assert_allclose(fit.params[COLUMNS], slopes, atol=1e-8)
    assert np.log(fit.params["sigma"] / np.sqrt(squares / 480)) == pytest.approx(1 / 16, abs=1e-8)


def test_cut_points_lose_most_of_their_bias():
    data, truth = make_panel(groups=4000, periods=6), pd.Series({"x": 1.0, "cut2": 2.0})
    plain, fit = (
        dc.fit(dc.fixed_effects("ordered_logit", "id", bias_correction=m), "grade ~ x + d", data)
        for m in (None, "auto")
    )
    errors = [(each.params - truth).dropna().abs() for each in (plain, fit)]
    assert (errors[0] > 0.15).all() and (errors[1] < errors[0] / 4).all()
    assert fit.params["cut1"] == 0 and "`cut1` is held at 0" in fit.notes[-1]
    grades = data.groupby("id").grade
    assert fit.fit_measures()["groups_dropped"] == ((grades.max() == 0) | (grades.min() == 2)).sum()


def test_poisson_needs_no_correction_even_with_two_rows():
    data = PANEL.query("t < 2")
    fit = dc.fit(dc.fixed_effects("poisson", "id"), "count ~ x + d", data)
    assert "none is needed" in str(fit)
    assert_same(fit, fit.refit(dc.fixed_effects("poisson", "id", bias_correction=None)))


def test_the_plain_logit_doubles_the_slopes_with_two_rows():
    # Andersen (1973): exactly twice the conditional estimates, which are a logit on differences.
    data = make_panel(groups=300, periods=2)
    changes = data.groupby("id")[["y", *COLUMNS]].diff().dropna().query("y != 0")
    conditional = sm.Logit(changes.y > 0, changes[COLUMNS]).fit(disp=0)
    np.testing.assert_allclose(logit(data, method=None).params, 2 * conditional.params, rtol=1e-7)


def test_the_user_must_choose_where_short_groups_hold_most_information():
    data = make_panel(groups=200)
    short = data.query("t < 3 or id < 5")
    with pytest.raises(dc.SpecificationError, match=r"3 rows or fewer.*conditional_fe_logit"):
        logit(short)
    assert "unreliable" in " ".join(logit(short, method="analytical").notes)
    # Most groups are short here too, but the long ones say more.
    assert "Bias correction: analytical" in str(logit(data.query("t < 2 or id < 70")))


def test_the_user_must_choose_where_no_correction_applies():
    with pytest.raises(dc.SpecificationError, match=r"more than two ways.*bias_correction=None"):
        logit(ways=("id", "firm", "region"))


def test_frequency_weights_equal_repeated_rows():
    repeated = PANEL.loc[PANEL.index.repeat(PANEL.copies)]
    fit, other = logit(weights="copies", weight_type="frequency"), logit(repeated)
    assert_same(fit, other)
    assert_same(fit.partial_effects("x"), other.partial_effects("x"))


def test_errors_of_corrected_slopes_and_effects_match_their_spread_over_samples():
    found = []
    for seed in range(120):
        fit = logit(make_panel(groups=100, seed=seed))
        effect = fit.partial_effects("x", unconditional=True)
        found.append([[each.params["x"], each.se["x"]] for each in (fit, effect)])
    values, errors = np.transpose(found)
    # A standard deviation from 120 samples is good to about 6.5%.
    np.testing.assert_allclose(errors.mean(axis=1), values.std(axis=1), rtol=0.17)
    assert values[0].mean() == pytest.approx(1, abs=0.04)


def test_likelihood_ratios_are_refused_after_a_correction():
    with pytest.raises(dc.SpecificationError, match="not valid with a bias correction"):
        dc.lr_test(logit(fixed={"d": 0}), logit())


def test_a_corrected_fit_is_tabulated_saved_and_loaded(tmp_path):
    data = PANEL.assign(id="p" + PANEL.id.astype(str))
    fit = logit(data, ("id", "t"))
    table = str(dc.table({"plain": logit(data, ("id", "t"), None), "corrected": fit}))
    assert "1.069" in table and f"{fit.params['x']:.3f}" in table  # the first is fixest's
    fit.save(tmp_path / "fit.dcjax")
    loaded = dc.load(tmp_path / "fit.dcjax")
    assert str(loaded) == str(fit)
    pd.testing.assert_series_equal(loaded.group_effects("t"), fit.group_effects("t"))
    pd.testing.assert_series_equal(loaded.predict(data), fit.predict())
    with_rows = dc.load(tmp_path / "fit.dcjax", data=data)
    assert_same(with_rows.partial_effects("x"), fit.partial_effects("x"))
    assert_same(with_rows.with_cov(dc.cluster("id")), fit.with_cov(dc.cluster("id")))
