"""Errors, resampling and hard searches with fixed effects, against statsmodels with dummies."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from panel_samples import COLUMNS, changing, dummies, make_panel
from scipy import optimize, stats
from statsmodels.discrete.truncated_model import TruncatedLFPoisson

import dcjax as dc

pytestmark = pytest.mark.slow
PANEL = make_panel()
USED = changing(PANEL)
LOGIT = dc.fixed_effects("logit", "id", bias_correction=None)


def with_dummies(data, outcome="y", family=sm.families.Binomial, ways=("id",), **options):
    design = np.hstack([data[COLUMNS], dummies(data, list(ways))])
    return sm.GLM(data[outcome].to_numpy(), design, family(), **options)


@pytest.fixture(scope="module")
def logit():
    return dc.fit(LOGIT, "y ~ x + d", PANEL)


def test_robust_errors(logit):
    expected = with_dummies(USED).fit(cov_type="HC0", tol=1e-12)
    np.testing.assert_allclose(logit.with_cov("robust").se, expected.bse[:2], rtol=1e-6)


def test_sampling_weights_cluster_by_group():
    fit = dc.fit(LOGIT, "y ~ x + d", PANEL, weights="copies")
    model = with_dummies(USED, freq_weights=USED.copies.to_numpy())
    expected = model.fit(tol=1e-12)
    sums = pd.DataFrame(model.score_obs(expected.params)).groupby(USED.id.to_numpy()).sum()
    shares = sums.to_numpy() @ expected.cov_params()[:, :2]
    np.testing.assert_allclose(fit.params, expected.params[:2], rtol=1e-6)
    np.testing.assert_allclose(fit.se**2, (shares**2).sum(axis=0) * 50 / 49, rtol=1e-6)


def test_the_bootstrap_draws_whole_groups(logit):
    fit = logit.with_cov(dc.bootstrap(6, seed=3))
    ids, random = USED.id.unique(), np.random.default_rng(3)
    for found in fit.draws.to_numpy():
        times = pd.Series(np.bincount(random.integers(50, size=50), minlength=50), ids)
        rows = USED[USED.id.map(times) > 0]
        expected = with_dummies(rows, freq_weights=rows.id.map(times).to_numpy()).fit()
        np.testing.assert_allclose(found, expected.params[:2], atol=1e-3)
    with pytest.raises(dc.DataError, match="cluster `firm` must be the same"):
        logit.with_cov(dc.bootstrap(6, "firm"))


def test_a_replicate_that_loses_a_column_is_counted():
    rare = PANEL.assign(d=PANEL.d * (PANEL.id == PANEL.groupby("id")["count"].min().idxmax()))
    with pytest.warns(dc.DcjaxWarning, match="replicates failed"):
        fit = dc.fit(dc.fixed_effects("poisson", "id"), "count ~ x + d", rare, cov=dc.bootstrap(12))
    assert 0 < 12 - len(fit.draws) <= 6


def test_resampled_effects_have_about_the_errors_of_the_delta_method():
    fit = dc.fit(dc.fixed_effects("logit", "id"), "y ~ x + d", PANEL, cov=dc.cluster("id"))
    drawn = fit.with_cov(dc.krinsky_robb(2_000)).partial_effects()
    np.testing.assert_allclose(drawn.se, fit.partial_effects().se, rtol=0.08)
    np.testing.assert_allclose(fit.with_cov(dc.bootstrap(300)).se, fit.se, rtol=0.2)


def test_simulated_outcomes_follow_the_groups_effects(logit):
    drawn = np.mean([logit.simulate(seed=seed) for seed in range(200)], axis=0)
    expected = PANEL.y * 1.0
    expected[USED.index] = with_dummies(USED).fit().fittedvalues
    assert np.abs(drawn - expected).max() < 5 * 0.5 / np.sqrt(200)


def test_an_exposure_that_varies_widely():
    data = PANEL.assign(size=np.exp(3 * np.random.default_rng(1).normal(size=len(PANEL))))
    index = data.x / 2 + data.id / 20 + data.t / 4
    data["events"] = np.random.default_rng(2).poisson(data["size"] * np.exp(index))
    for ways in (["id"], ["id", "t"]):
        fit = dc.fit(dc.fixed_effects("poisson", ways), "events ~ x + d", data, exposure="size")
        peer = with_dummies(data, "events", sm.families.Poisson, ways, exposure=data["size"])
        expected = peer.fit(tol=1e-12)
        np.testing.assert_allclose((fit.params - expected.params[:2]) / fit.se, 0, atol=1e-5)
        np.testing.assert_allclose(fit.se, expected.bse[:2], rtol=1e-5)


@pytest.mark.parametrize("ways", [["id"], ["id", "t"]])
def test_a_likelihood_that_is_not_concave_in_its_effects(ways):
    @dc.likelihood(outcome=dc.continuous)
    def student(y, index):
        return -2.5 * jnp.log1p((y - index) ** 2 / 4)

    data = make_panel(groups=20, periods=12)
    data["wage"] += 6 * np.sin(data.id) + 3 * (len(ways) - 1) * np.cos(data.t)
    fit = dc.fit(dc.fixed_effects(student, ways, bias_correction=None), "wage ~ x + d", data)
    design = np.hstack([data[COLUMNS], dummies(data, ways)])
    start = np.linalg.lstsq(design, data.wage)[0]
    expected = optimize.minimize(
        lambda b: -stats.t.logpdf(data.wage - design @ b, 4).sum(), start, jac="3-point", tol=1e-9
    )
    np.testing.assert_allclose(fit.params, expected.x[:2], atol=1e-5)


def test_groups_with_an_infinite_effect_still_count_for_another_equation():
    model = dc.fixed_effects("hurdle_poisson", "id", index="positive", bias_correction=None)
    fit = dc.fit(model, {"count": "count ~ x", "positive": "~ x + d"}, PANEL)
    assert "The fit keeps" in fit.notes[0]
    # The likelihood is that of a logit times that of the positive counts.
    any_count = changing(PANEL.assign(y=(PANEL["count"] > 0) * 1))
    logit = with_dummies(any_count).fit(tol=1e-12)
    np.testing.assert_allclose(fit.params[["positive.x", "positive.d"]], logit.params[:2], 1e-6)
    positive = PANEL[PANEL["count"] > 0]
    counts = TruncatedLFPoisson(positive["count"], sm.add_constant(positive.x)).fit(
        disp=0, method="newton"
    )
    np.testing.assert_allclose(fit.params[["count.Intercept", "count.x"]], counts.params, 1e-5)
