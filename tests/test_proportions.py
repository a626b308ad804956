"""Grouped and fractional outcomes against the generalised linear models of statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import assert_same
from scipy import stats

import dcjax as dc

LINKS = {
    "logit": (sm.families.links.Logit, stats.logistic),
    "probit": (sm.families.links.Probit, stats.norm),
}
TRUTH = [-0.5, 0.6]


def groups(link):
    random = np.random.default_rng(0)
    x, n = random.normal(size=500), random.integers(1, 30, 500)
    y = random.binomial(n, LINKS[link][1].cdf(TRUTH[0] + TRUTH[1] * x))
    return pd.DataFrame({"x": x, "n": n, "y": y, "failures": n - y, "share": y / n})


def glm(link, left, data):
    return smf.glm(f"{left} ~ x", data, family=sm.families.Binomial(LINKS[link][0]()))


@pytest.mark.parametrize("link", LINKS)
def test_binomial_matches_statsmodels_and_recovers_the_truth(link):
    data = groups(link)
    fit = dc.fit(dc.model(f"binomial_{link}", trials="n"), "y ~ x", data)
    model = glm(link, "y + failures", data)
    peer = model.fit(tol=1e-14)
    assert_same(fit.with_cov("expected"), peer)
    observed = np.linalg.inv(-model.hessian(peer.params, observed=True))
    np.testing.assert_allclose(fit.cov, observed, rtol=1e-6)
    assert (abs(fit.params - TRUTH) < 3.5 * fit.se).all()

    successes = stats.binom(data.n, peer.mu)
    assert fit.loglik == pytest.approx(successes.logpmf(data.y).sum(), abs=1e-9)
    np.testing.assert_allclose(fit.predict(), successes.mean(), rtol=1e-8)
    np.testing.assert_allclose(fit.predict(prediction="variance"), successes.var(), rtol=1e-8)
    np.testing.assert_allclose(fit.predict(data[["x"]], "probability"), peer.mu, rtol=1e-8)
    slopes = LINKS[link][1].pdf(model.exog @ peer.params) * peer.params["x"]
    effects = fit.partial_effects(prediction="probability").params
    assert effects.to_dict() == pytest.approx({"x": slopes.mean()}, rel=1e-8)
    assert fit.partial_effects().params["x"] == pytest.approx((data.n * slopes).mean(), rel=1e-8)


@pytest.mark.parametrize("link", LINKS)
def test_fractional_matches_statsmodels_with_the_sandwich_and_recovers_the_truth(link):
    data = groups(link)
    fit, model = dc.fit(f"fractional_{link}", "share ~ x", data), glm(link, "share", data)
    peer = model.fit(tol=1e-14)
    assert_same(fit.with_cov("expected"), peer)
    half = model.score_obs(peer.params) @ np.linalg.inv(model.hessian(peer.params, observed=True))
    np.testing.assert_allclose(fit.cov, half.T @ half, rtol=1e-6)
    assert (abs(fit.params - TRUTH) < 3.5 * fit.se).all()
    np.testing.assert_allclose(fit.predict(), peer.mu, rtol=1e-8)
    slopes = LINKS[link][1].pdf(model.exog @ peer.params) * peer.params["x"]
    assert fit.partial_effects().params["x"] == pytest.approx(slopes.mean(), rel=1e-8)


def test_tiny_fractions_take_few_steps():
    data = groups("logit")
    assert len(dc.fit("fractional_logit", "I(share / 1e4) ~ x", data).iterations) <= 6


def test_models_pass_their_checks():
    findings = dc.check(dc.model("binomial_logit", trials="n"), "y ~ x", groups("logit")).findings
    assert findings["probabilities"].startswith("sum to one")
    for each in (findings, dc.check("fractional_probit", rows=500).findings):
        assert each["derivatives"] == "finite"
        assert each["recovery"].startswith("true values not rejected")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": lambda d: d.share}, "counts successes.*fractional_logit"),
        ({"y": lambda d: d.y + 1}, "no larger than the trials"),
        ({"n": lambda d: d.n + 0.5}, "`n`.*trials must be a whole number"),
        ({"n": lambda d: d.y}, "`n`.*at least 1"),
    ],
)
def test_impossible_groups_are_refused(change, message):
    with pytest.raises(dc.DataError, match=message):
        dc.fit(dc.model("binomial_logit", trials="n"), "y ~ x", groups("logit").assign(**change))


def test_trials_must_name_a_column():
    with pytest.raises(dc.SpecificationError, match="trials"):
        dc.model("binomial_logit")
    with pytest.raises(dc.SpecificationError, match=r"data.assign\(n=10\)"):
        dc.model("binomial_logit", trials=10)
