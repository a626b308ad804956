"""Measures of fit, residuals, influence, scenarios and simulation, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import make_people
from scipy import stats
from user_models import ordered_logit

import dcjax as dc

DATA = make_people()
FORMULA = "y ~ x + age + female"
PEER = smf.logit(FORMULA, DATA).fit(disp=0)


@pytest.fixture(scope="module")
def fit():
    return dc.fit("logit", FORMULA, DATA)


def test_measures_of_a_logit(fit):
    p, y = PEER.predict(), DATA.y
    expected = {
        "loglik_null": PEER.llnull,
        "lr_chi2": PEER.llr,
        "lr_pvalue": PEER.llr_pvalue,
        "mcfadden": PEER.prsquared,
        "aic": PEER.aic,
        "bic": PEER.bic,
        "cox_snell": 1 - np.exp(-PEER.llr / 600),
        "efron": 1 - ((y - p) ** 2).mean() / y.var(ddof=0),
        "cramer": p[y == 1].mean() - p[y == 0].mean(),
        "roc_area": stats.mannwhitneyu(p[y == 1], p[y == 0]).statistic / (y.sum() * (1 - y).sum()),
        "var_ystar": PEER.fittedvalues.var() + np.pi**2 / 3,
    }
    np.testing.assert_allclose(
        fit.fit_measures()[list(expected)], list(expected.values()), rtol=1e-6
    )
    assert f"LR chi2(3):     {PEER.llr:.2f}" in str(fit)


def test_the_null_model_keeps_offsets_cut_points_and_a_constant_made_of_dummies():
    counts = dc.fit("poisson", "visits ~ 0 + plan + x", DATA, exposure="income")
    assert counts.loglik_null == pytest.approx(
        smf.poisson("visits ~ 1", DATA, exposure=DATA.income).fit(disp=0).llf
    )
    assert counts.overall_test().df == 3
    cells = DATA.copies.value_counts()
    for model in (ordered_logit, "multinomial_logit"):
        assert dc.fit(model, "copies ~ x", DATA).loglik_null == pytest.approx(
            cells @ np.log(cells / 600)
        )


def test_measures_respect_weights_and_robust_errors(fit):
    weighted = dc.fit("logit", FORMULA, DATA, weights="copies", weight_type="frequency")
    repeated = dc.fit("logit", FORMULA, DATA.loc[DATA.index.repeat(DATA.copies)])
    pd.testing.assert_series_equal(weighted.fit_measures(), repeated.fit_measures())
    sampled = [
        dc.fit("logit", FORMULA, DATA.assign(w=k * DATA.w), weights="w").fit_measures()
        for k in (1, 1e3)
    ]
    pd.testing.assert_series_equal(*(each.drop(["loglik", "loglik_null"]) for each in sampled))
    assert not {"aic", "lr_chi2"} & set(sampled[0].index)
    robust = PEER.model.fit(disp=0, cov_type="HC0").wald_test("x, age, female", scalar=True)
    assert fit.with_cov("robust").overall_test().statistic == pytest.approx(robust.statistic)


def test_prediction_table(fit):
    (rejections, alarms), (misses, hits) = expected = PEER.pred_table(0.4)
    found = fit.prediction_table(0.4)
    np.testing.assert_array_equal(found.table, expected)
    assert (found.sensitivity, found.specificity) == (
        hits / (hits + misses),
        rejections / (rejections + alarms),
    )
    assert (found.positive_predictive, found.negative_predictive) == (
        hits / (hits + alarms),
        rejections / (rejections + misses),
    )
    levels = dc.fit("multinomial_logit", "copies ~ x + age", DATA).prediction_table().table
    np.testing.assert_array_equal(
        levels, smf.mnlogit("copies ~ x + age", DATA).fit(disp=0).pred_table()
    )


def test_ratios_and_standardized_coefficients(fit):
    names = ["x", "age", "female"]
    table = fit.odds_ratios().tidy().set_index("term")
    np.testing.assert_allclose(table[["conf_low", "conf_high"]], np.exp(PEER.conf_int().loc[names]))
    np.testing.assert_allclose(table.p_value, PEER.pvalues[names], rtol=1e-5)
    np.testing.assert_allclose(
        fit.odds_ratios(per_sd=True).params, np.exp(PEER.params[names] * DATA[names].std())
    )
    latent = np.sqrt(PEER.fittedvalues.var() + np.pi**2 / 3)
    np.testing.assert_allclose(
        fit.standardized(per_sd=True).params, PEER.params[names] * DATA[names].std() / latent
    )
    rates = dc.fit("poisson", "visits ~ x", DATA)
    assert rates.incidence_ratios().params["x"] == pytest.approx(
        np.exp(smf.poisson("visits ~ x", DATA).fit(disp=0).params["x"])
    )
    ordered = dc.fit(ordered_logit, "copies ~ x", DATA)
    assert ordered.odds_ratios().params["x"] == pytest.approx(np.exp(ordered.params["x"]))
    for refused in (
        dc.fit("probit", FORMULA, DATA).odds_ratios,
        rates.odds_ratios,
        fit.incidence_ratios,
    ):
        with pytest.raises(dc.SpecificationError, match="not logarithms"):
            refused()


@pytest.mark.parametrize(
    ("model", "outcome", "family"),
    [
        ("probit", "y", sm.families.Binomial(sm.families.links.Probit())),
        ("poisson", "visits", sm.families.Poisson()),
    ],
)
def test_residuals_and_leverage(model, outcome, family):
    data = DATA.assign(x=DATA.x.mask(DATA.index == 3)).set_axis(DATA.index[::-1])
    fit = dc.fit(model, f"{outcome} ~ x + plan", data)
    peer = smf.glm(f"{outcome} ~ x + plan", data, family=family).fit(tol=1e-14, maxiter=50)
    expected = {
        "response": peer.resid_response,
        "pearson": peer.resid_pearson,
        "deviance": peer.resid_deviance,
        "generalized": peer.model.score_factor(peer.params),
    }
    for kind, values in expected.items():
        assert fit.residuals(kind).index.equals(data.index)
        np.testing.assert_allclose(fit.residuals(kind).dropna(), values, atol=1e-6)
    hat = peer.get_hat_matrix_diag(observed=False)
    np.testing.assert_allclose(
        fit.diagnostics().dropna()[["leverage", "delta_deviance"]].T,
        [hat, peer.resid_deviance**2 / (1 - hat)],
        atol=1e-6,
    )


def test_influence_is_the_change_from_reweighting(fit):
    def estimates(weights):
        model = sm.GLM(DATA.y, PEER.model.exog, family=sm.families.Binomial(), freq_weights=weights)
        beta = model.fit(tol=1e-14, maxiter=50).params.to_numpy()
        p = model.predict(beta)
        return np.r_[beta, np.average(p * (1 - p) * beta[1], weights=weights), beta[1] / beta[3]]

    for by, key, rows in [(None, 7, DATA.index == 7), ("firm", 5, DATA.firm == 5)]:
        expected = (estimates(1 + 1e-3 * rows) - estimates(1 - 1e-3 * rows)) / 2e-3
        targets = [fit, fit.partial_effects("x"), fit.delta(lambda p: p["x"] / p["female"])]
        np.testing.assert_allclose(
            np.concatenate([each.influence(by).loc[key] for each in targets]), expected, rtol=1e-4
        )


def test_scenarios(fit):
    older = DATA.assign(age=1.1 * DATA.age)
    before, after = PEER.predict(DATA), PEER.predict(older)
    designs = [sm.add_constant(data[["x", "age", "female"]]) for data in (DATA, older)]
    gradient = (after * (1 - after)) @ designs[1] - (before * (1 - before)) @ designs[0]
    for changes in ({"age": lambda age: 1.1 * age}, older):
        totals = fit.scenario(changes, total=True)
        np.testing.assert_allclose(
            totals.params, [before.sum(), after.sum(), (after - before).sum()]
        )
        assert totals.se["change"] == pytest.approx(
            np.sqrt(gradient.to_numpy() @ PEER.cov_params().to_numpy() @ gradient)
        )
    curve = fit.scenario({"age": [30, 60]}, by="female").params
    women = DATA[DATA.female == 1]
    assert curve["change", 1, 60] == pytest.approx(
        PEER.predict(women.assign(age=60)).mean() - women.y.mean()
    )


def test_simulated_outcomes_follow_the_model(fit):
    many = DATA.loc[DATA.index.repeat(30)]
    drawn = fit.simulate(many, seed=0)
    assert drawn.equals(fit.simulate(many, seed=0)) and not drawn.equals(fit.simulate(many, seed=1))
    refitted = smf.logit(FORMULA, many.assign(y=drawn)).fit(disp=0)
    assert (abs(refitted.params - PEER.params) < 4 * refitted.bse).all()
    plans = dc.fit("multinomial_logit", "plan ~ 1", DATA).simulate(many, seed=0)
    expected = 30 * DATA.plan.value_counts().sort_index()
    assert stats.chisquare(plans.value_counts()[expected.index], expected).pvalue > 1e-3
