"""Estimators that are not likelihoods, against statsmodels, SciPy and formulas in NumPy."""

import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.formula.api as smf
from conftest import assert_same, make_people
from scipy.optimize import curve_fit
from statsmodels.sandbox.regression.gmm import IV2SLS

import dcjax as dc


def test_ordinary_least_squares(people):
    fit, model = dc.fit("ols", "wage ~ x * plan", people), smf.ols("wage ~ x * plan", people)
    peer = model.fit()
    assert_same(fit, peer)
    np.testing.assert_allclose(fit.conf_int().loc[peer.params.index], peer.conf_int())
    assert fit.loglik == pytest.approx(peer.llf)
    assert fit.fit_measures()["r2"] == pytest.approx(peer.rsquared)
    test = fit.wald("x = 0.5, Intercept = 1")
    assert test.p_value == pytest.approx(peer.f_test("x = 0.5, Intercept = 1").pvalue)
    assert fit.fit_measures()["wald_f"] == pytest.approx(peer.fvalue)
    for formula in ("wage ~ 0 + x", "wage ~ 0 + plan"):
        r2 = dc.fit("ols", formula, people).fit_measures()["r2"]
        assert r2 == pytest.approx(smf.ols(formula, people).fit().rsquared)
    assert_same(fit.with_cov("robust"), model.fit(cov_type="HC0"))


def test_weights_and_collinear_columns(people):
    fit = dc.fit("ols", "wage ~ x", people, weights="w")
    assert_same(fit, smf.wls("wage ~ x", people, weights=people.w).fit(cov_type="HC0"))
    peer = smf.ols("wage ~ x", people.loc[people.index.repeat(people.copies)]).fit()
    assert_same(dc.fit("ols", "wage ~ x", people, weights="copies", weight_type="frequency"), peer)
    with pytest.warns(dc.DcjaxWarning, match="collinear"):
        fit = dc.fit("ols", "wage ~ x + I(2 * x) + age", people)
    peer = smf.ols("wage ~ x + age", people).fit()
    np.testing.assert_allclose(fit.se.dropna(), peer.bse)


def test_linear_probability_models(people):
    formula = "y ~ female + age"
    first = smf.ols(formula, people).fit(cov_type="HC0")
    assert_same(dc.fit("linear_probability", formula, people), first)
    precision = 1 / (first.fittedvalues * (1 - first.fittedvalues))
    peer = smf.wls(formula, people, weights=precision).fit(cov_type="fixed scale")
    assert_same(dc.fit("linear_probability_fgls", formula, people), peer)
    with pytest.raises(dc.DataError, match="outside 0 to 1"):
        dc.fit("linear_probability_fgls", "I(x > 0) ~ x", people)


def test_grouped_log_odds(people):
    data = people.assign(n=people.visits + people.copies + 1, k=people.visits + 1)
    p = data.k / data.n
    peer = smf.wls("np.log(p / (1 - p)) ~ x", data, weights=data.n * p * (1 - p))
    fit = dc.fit(dc.model("binomial_logit_wls", trials="n"), "k ~ x", data)
    assert_same(fit, peer.fit(cov_type="fixed scale"))


def test_two_stage_least_squares(people):
    data = people.assign(Intercept=1.0, spent=people.x + people.income + people.w + people.wage / 3)
    model = dc.model("2sls", endogenous="spent", instruments="income + w")
    fit = dc.fit(model, "wage ~ x + spent", data)
    x, z = data[["Intercept", "x", "spent"]], data[["Intercept", "x", "income", "w"]]
    peer = IV2SLS(data.wage, x, z).fit()
    assert_same(fit, peer)
    first = smf.ols("spent ~ x + income + w", data).fit().f_test("income = w = 0")
    assert fit.tests["first_stage_spent"].statistic == pytest.approx(first.fvalue)
    sargan = len(data) * smf.ols("r ~ x + income + w", data.assign(r=peer.resid)).fit().rsquared
    assert fit.tests["sargan"].statistic == pytest.approx(sargan)
    with pytest.raises(dc.SpecificationError, match="at least as many"):
        dc.fit(dc.model("2sls", endogenous="spent", instruments="x"), "wage ~ x + spent", data)


def test_nonlinear_least_squares_by_formula_and_by_function(people):
    tight = {"xtol": 1e-14, "ftol": 1e-14}
    best, cov = curve_fit(lambda x, a, b: a * np.exp(b * x), people.x, people.visits, **tight)
    start = {"a": 1.0, "b": 0.0}
    for fit in (
        dc.nls("visits ~ a * exp(b * x)", people, start=start),
        dc.nls(
            lambda p, r: p["a"] * jnp.exp(p["b"] * r["x"]), people, start=start, outcome="visits"
        ),
    ):
        np.testing.assert_allclose(fit.params, best, rtol=1e-6)
        np.testing.assert_allclose(fit.cov, cov, rtol=1e-5)
        slope = np.mean(best.prod() * np.exp(best[1] * people.x))
        assert fit.partial_effects("x").params["x"] == pytest.approx(slope, rel=1e-6)
    line = dc.nls(
        "wage ~ Intercept + b * age", people, start={"Intercept": 0.0, "b": 0.0}, cov="robust"
    )
    np.testing.assert_allclose(line.se, smf.ols("wage ~ age", people).fit(cov_type="HC0").bse)


@pytest.mark.parametrize(("model", "outcome"), [("ols", "wage"), ("linear_probability", "y")])
def test_the_chow_test_is_a_robust_wald_test_of_interactions(model, outcome):
    data = make_people()
    peer = smf.ols(f"{outcome} ~ x * female", data).fit(cov_type="HC0")
    expected = peer.wald_test("female = 0, x:female = 0", use_f=False, scalar=True).statistic
    found = dc.fit(model, f"{outcome} ~ x", data).chow_test("female")
    assert found.statistic == pytest.approx(expected, rel=1e-6)
