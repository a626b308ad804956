import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from conftest import assert_same
from hypothesis import given
from hypothesis import strategies as st
from mixture_samples import GRID, NORMAL, PANEL, assert_maximises, by_group
from scipy import special, stats

import dcjax as dc

LOGIT, PROBIT = dc.random_effects("logit", "id"), dc.random_effects("probit", "id")
LINEAR = dc.random_effects("linear", "id")
X, Z, B, Y = (PANEL[[name]].to_numpy() for name in "xzby")


@pytest.fixture(scope="module")
def logit():
    return dc.fit(LOGIT, "b ~ x + z", PANEL)


def logit_logliks(constant, x, z, sigma, nodes=GRID, weights=NORMAL):
    return by_group(
        special.log_expit((2 * B - 1) * (constant + x * X + z * Z + sigma * nodes)), weights
    )


def test_logit_agrees_with_lme4_and_with_the_trapezoid_rule(logit):
    # lme4 2.0.6: glmer(b ~ x + z + (1 | id), family = binomial, nAGQ = 25).
    expected = [-0.00799869948, 1.09631684829, -0.48547933878, 1.1951296]
    np.testing.assert_allclose(logit.params[:4], expected, atol=2e-5)
    np.testing.assert_allclose(logit.se[:3], [0.0969479408, 0.0855232704, 0.0725987018], rtol=2e-4)
    assert logit.params["rho"] == pytest.approx(1.1951296**2 / (1.1951296**2 + np.pi**2 / 3), 1e-4)
    assert_maximises(logit, ["Intercept", "x", "z", "sigma_u"], logit_logliks)


def test_plain_quadrature_uses_the_nodes_as_they_are():
    fit = dc.fit(dc.random_effects("logit", "id", nodes=4, adaptive=False), "b ~ x + z", PANEL)
    nodes, weights = special.roots_hermitenorm(4)
    rule = nodes, weights / weights.sum()
    assert_maximises(fit, list(fit.params.index[:4]), lambda *p: logit_logliks(*p, *rule), 1e-4)


def test_simulation_comes_within_the_error_that_it_reports(logit):
    for sequence in ("sobol", "random"):
        fit = dc.fit(
            dc.random_effects("logit", "id", draws=128, sequence=sequence), "b ~ x + z", PANEL
        )
        error = fit.fit_measures()["simulation_error"]
        assert 0 < ((fit.params - logit.params) / logit.se).abs().max() < 3 * error < 0.75


def test_linear_model_and_its_posterior_agree_with_statsmodels():
    fit = dc.fit(LINEAR, "y ~ x + z", PANEL)
    theirs = smf.mixedlm("y ~ x + z", PANEL, groups="id").fit(reml=False, gtol=1e-9)
    assert fit.loglik == pytest.approx(theirs.llf, abs=1e-6)
    np.testing.assert_allclose(fit.params[:3], theirs.fe_params, atol=1e-6)
    variances = pd.concat(theirs.random_effects_cov).to_numpy().ravel()
    np.testing.assert_allclose(fit.posterior()["u"], pd.concat(theirs.random_effects), atol=1e-5)
    np.testing.assert_allclose(fit.posterior()["sd.u"] ** 2, variances, atol=1e-5)
    np.testing.assert_allclose(fit.predict(conditional=True), theirs.fittedvalues, atol=1e-5)
    total = theirs.scale + theirs.cov_re.iloc[0, 0]
    np.testing.assert_allclose(fit.predict(prediction="variance"), total, rtol=1e-5)
    assert fit.plot_posterior().get_xlabel().startswith("Posterior mean of u")


def test_long_groups_with_large_effects_are_integrated():
    # Each posterior is a spike far from 0, which fixed nodes would miss.
    random = np.random.default_rng(0)
    ids = np.repeat(np.arange(40), np.r_[3000, 800, random.integers(1, 60, 38)])
    x = random.normal(size=len(ids))
    data = pd.DataFrame({"id": ids, "x": x, "z": x**2})
    data["y"] = x + 20 * random.normal(size=40)[ids] + random.normal(size=len(ids))
    fit = dc.fit(LINEAR, "y ~ x + z", data)

    def logliks(constant, slope, square, sigma, sigma_u):
        # A group's errors are equicorrelated normals, whose density has a closed form.
        errors, n = data.y - constant - slope * x - square * x**2, np.bincount(ids)
        sums, squares = np.bincount(ids, errors), np.bincount(ids, errors**2)
        total = sigma**2 + n * sigma_u**2
        distance = (squares - sigma_u**2 / total * sums**2) / sigma**2
        return -(n * np.log(2 * np.pi * sigma**2) + np.log(total / sigma**2) + distance) / 2

    assert_maximises(fit, ["Intercept", "x", "z", "sigma", "sigma_u"], logliks)


def test_predictions_and_effects_integrate_the_effect_out():
    # For a probit the integral is Phi(index / sqrt(1 + sigma_u^2)).
    fit = dc.fit(PROBIT, "b ~ x + z", PANEL)
    p = fit.params
    index, scale = p.Intercept + p.x * PANEL.x + p.z * PANEL.z, np.hypot(1, p.sigma_u)
    np.testing.assert_allclose(fit.predict(), stats.norm.cdf(index / scale), rtol=1e-9)
    np.testing.assert_allclose(fit.predict(conditional="typical"), stats.norm.cdf(index), rtol=1e-9)

    def effect(p):
        scale = (1 + p["sigma_u"] ** 2) ** 0.5
        return p["x"] / scale * np.e ** (-((p["Intercept"] / scale) ** 2) / 2) / np.sqrt(2 * np.pi)

    found, expected = fit.partial_effects("x", at={"x": 0, "z": 0}), fit.delta(effect)
    np.testing.assert_allclose([found.params, found.se], [expected.params, expected.se], rtol=1e-7)


def test_measures_and_tests_against_the_pooled_model(logit):
    pooled = smf.logit("b ~ x + z", PANEL).fit(disp=0)
    statistic = 2 * (-846.328088 - pooled.llf)  # the first is from lme4
    for test in (logit.pooled_test(), dc.lr_test(dc.fit("logit", "b ~ x + z", PANEL), logit)):
        assert test.statistic == pytest.approx(statistic, abs=1e-3)
        assert test.p_value == pytest.approx(stats.chi2.sf(statistic, 1) / 2, rel=1e-3)
    measures = logit.fit_measures()
    assert measures["bic"] == pytest.approx(2 * 846.328088 + 4 * np.log(len(PANEL)), abs=1e-3)
    expected = 1 - np.exp(2 * (pooled.llnull + 846.328088) / len(PANEL))
    assert measures["cox_snell"] == pytest.approx(expected, abs=1e-5)
    np.testing.assert_allclose(logit.residuals(), PANEL.b - logit.predict())


def test_no_variance_is_a_boundary_with_the_pooled_estimates():
    # Outcomes that alternate within a group are negatively correlated.
    data = PANEL.assign(b=PANEL.year % 2)
    with pytest.warns(dc.BoundaryWarning, match="`sigma_u` is at 0"):
        fit = dc.fit(LOGIT, "b ~ x + z", data)
    pooled = smf.logit("b ~ x + z", data).fit(disp=0)
    np.testing.assert_allclose([fit.params[:3], fit.se[:3]], [pooled.params, pooled.bse], atol=1e-7)
    assert fit.params["sigma_u"] == 0 and np.isnan(fit.se["sigma_u"])


def test_correlated_effects_in_two_indices_of_a_users_model():
    @dc.likelihood(outcome=dc.continuous)
    def spread(y, mean, scale):
        return dc.special.log_normal_pdf((y - mean) * np.e**-scale) - scale

    random, ids = np.random.default_rng(2), np.repeat(np.arange(500), 8)
    u, v = random.multivariate_normal([0, 0], [[0.64, 0.16], [0.16, 0.16]], 500)[ids].T
    x, e = random.normal(size=(2, len(ids)))
    data = {"id": ids, "x": x, "y": 1 + x + u + np.exp(v) * e}
    model = dc.random_effects(spread, "id", index=["mean", "scale"])
    fit = dc.fit(model, {"mean": "y ~ x", "scale": "~ 1"}, data)
    truth = {"mean.x": 1, "sigma_u.mean": 0.8, "sigma_u.scale": 0.4, "corr.u.mean.u.scale": 0.5}
    for name, value in truth.items():
        assert abs(fit.params[name] - value) < 3 * fit.se[name] < 0.2


@given(st.integers(0, 2**32 - 1))
def test_order_labels_and_frame_do_not_matter(logit, seed):
    data = PANEL.sample(frac=1, random_state=seed)
    data["id"] = [f"p{(each * 7919 + seed) % 1009}" for each in data.id]
    assert_same(dc.fit(LOGIT, "b ~ x + z", pl.from_pandas(data)), logit)


def test_weights_and_clusters_are_by_group(logit):
    copies = [PANEL[PANEL.copies > k].eval(f"id = id + {1000 * k}") for k in range(3)]
    weighted = dc.fit(LOGIT, "b ~ x + z", PANEL, weights="copies", weight_type="frequency")
    assert_same(weighted, dc.fit(LOGIT, "b ~ x + z", pd.concat(copies)), 1e-3)
    robust, clustered = logit.with_cov("robust"), logit.with_cov(dc.cluster("id"))
    np.testing.assert_allclose(clustered.se, robust.se * np.sqrt(300 / 299))
    resampled = logit.with_cov(dc.bootstrap(60)).se / robust.se
    assert resampled.between(0.75, 1.3).all()
    with pytest.raises(dc.DataError, match=r"`year` must be the same .* within `id`"):
        logit.with_cov(dc.cluster("year"))
    with pytest.raises(dc.DataError, match=r"weight must be the same .* within `id`"):
        dc.fit(LOGIT, "b ~ x + z", PANEL, weights="year")


def test_dynamic_model_matches_columns_made_by_hand():
    data = PANEL.sample(frac=0.9, random_state=0)
    model = dc.random_effects("probit", "id", mundlak=["x"])
    fit = dc.fit(model, "b ~ x + lag(b) + initial(b)", data, time="year")
    # A year after a gap has no lag, so the merge drops it.
    made = data.merge(
        data.eval("year = year + 1")[["id", "year", "b"]], on=["id", "year"], suffixes=["", "_lag"]
    )
    made["first"] = made.id.map(data.sort_values("year").groupby("id").b.first())
    made["mean"] = made.groupby("id").x.transform("mean")
    theirs = dc.fit(PROBIT, "b ~ x + b_lag + first + mean", made)
    assert list(fit.params.index[2:5]) == ["lag(b)", "initial(b)", "group_mean(x)"]
    np.testing.assert_allclose([fit.params, fit.se], [theirs.params, theirs.se], atol=1e-7)
    with pytest.raises(dc.SpecificationError, match="time="):
        dc.fit(model, "b ~ x + lag(b)", data)
    with pytest.raises(dc.DataError, match="year"):
        dc.fit(model, "b ~ x + lag(b)", pd.concat([data, data.head(1)]), time="year")


def test_a_saved_fit_predicts_and_with_its_data_does_the_rest(logit, tmp_path):
    logit.save(tmp_path / "fit.dcjax")
    loaded = dc.load(tmp_path / "fit.dcjax")
    assert str(loaded) == str(logit) and "sigma_u" in str(dc.table([loaded, logit]))
    pd.testing.assert_series_equal(loaded.predict(PANEL.drop(columns="id")), logit.predict())
    whole = dc.load(tmp_path / "fit.dcjax", data=PANEL)
    pd.testing.assert_frame_equal(whole.posterior(), logit.posterior())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dc.random_effects("ols", "id"), "needs a likelihood"),
        (lambda: dc.random_effects("logit", "id", index="scale"), "no index `scale`"),
        (lambda: dc.random_effects("logit", "id", nodes=8, draws=8), "not both"),
        (lambda: dc.random_effects("logit", "id", nodes=0), "whole number"),
        (lambda: dc.random_effects(LOGIT, "id"), "again"),
        (lambda: dc.latent_class(LOGIT, 2, "firm"), "same `group`"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(dc.SpecificationError, match=message):
        make()


def test_odds_ratios_are_those_within_a_group(logit):
    np.testing.assert_allclose(logit.odds_ratios().params, np.exp(logit.params[["x", "z"]]))
