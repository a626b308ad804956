"""The built-in models against statsmodels, on real and generated data."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import assert_same
from scipy import stats
from user_models import my_probit

import dcjax as dc

links = sm.families.links
RIGHT = "age + I(age ** 2) + educ + female"


@pytest.mark.parametrize(
    ("name", "link"),
    [
        ("probit", links.Probit),
        ("logit", links.Logit),
        ("cloglog", links.CLogLog),
        ("gompertz", links.LogLog),
    ],
)
def test_binary_models(health, name, link):
    fit = dc.fit(name, f"doctor ~ {RIGHT}", health)
    model = smf.glm(f"doctor ~ {RIGHT}", health, family=sm.families.Binomial(link()))
    peer = model.fit(tol=1e-14, maxiter=60)
    assert fit.loglik == pytest.approx(peer.llf, abs=1e-7)
    # Iterated least squares reports the expected information.
    assert_same(fit.with_cov("expected"), peer, 1e-6)
    observed = np.linalg.inv(-model.hessian(peer.params, observed=True))
    np.testing.assert_allclose(fit.se, np.sqrt(observed.diagonal()), rtol=1e-6)
    np.testing.assert_allclose(fit.predict(), peer.predict(), atol=1e-9)


def test_poisson_with_exposure_and_offset(people):
    fit = dc.fit("poisson", "visits ~ x + plan", people, exposure="income", offset="w")
    peer = smf.poisson("visits ~ x + plan", people, exposure=people.income, offset=people.w).fit(
        disp=0
    )
    assert_same(fit, peer)
    assert_same(fit.with_cov("expected"), peer)
    assert fit.loglik == pytest.approx(peer.llf, abs=1e-8)
    new = people.head(5).assign(income=2.0)
    np.testing.assert_allclose(
        fit.predict(new), peer.predict(new, exposure=new.income, offset=new.w)
    )
    assert list(fit.partial_effects().params.index) == ["x", "plan[T.b]", "plan[T.c]"]


def test_poisson_on_a_fractional_outcome_defaults_to_the_sandwich(people):
    fit = dc.fit("poisson", "income ~ x", people)
    assert_same(fit, smf.poisson("income ~ x", people).fit(disp=0, cov_type="HC0"))
    assert "pseudo-likelihood" in str(fit)


def test_linear_model_is_least_squares_with_the_maximum_likelihood_variance(people):
    fit, peer = (
        dc.fit("linear", "wage ~ x + plan", people),
        smf.ols("wage ~ x + plan", people).fit(),
    )
    n, names = len(people), peer.params.index
    np.testing.assert_allclose(fit.params[names], peer.params, rtol=1e-10)
    np.testing.assert_allclose(fit.se[names], peer.bse * np.sqrt(peer.df_resid / n), rtol=1e-7)
    np.testing.assert_allclose(fit.with_cov("robust").se[names], peer.HC0_se, rtol=1e-7)
    sigma = np.sqrt(peer.ssr / n)
    assert fit.params["sigma"] == pytest.approx(sigma, rel=1e-10)
    assert fit.with_cov("expected").se["sigma"] == pytest.approx(sigma / np.sqrt(2 * n), rel=1e-7)
    assert fit.loglik == pytest.approx(peer.llf, abs=1e-8)


@pytest.mark.parametrize("model", [my_probit, "heteroscedastic_probit"])
def test_heteroscedastic_probit_needs_no_starts_or_scaling(health, model):
    """Checked against the likelihood and its effects written out in NumPy and SciPy."""
    fit = dc.fit(
        model, {"mean": "doctor ~ age + I(age**2) + educ", "scale": "~ age + female"}, health
    )
    assert list(fit.params.index[-3:]) == ["mean.educ", "scale.age", "scale.female"]

    def index(b, age=health.age, female=health.female):
        return (b[0] + b[1] * age + b[2] * age**2 + b[3] * health.educ) / np.exp(
            b[4] * age + b[5] * female
        )

    def loglik(b):
        return stats.norm.logcdf((2 * health.doctor - 1) * index(b)).sum()

    best = fit.params.to_numpy()
    assert loglik(best) == pytest.approx(fit.loglik, abs=1e-8)
    # Along each column of a root of the covariance, the likelihood falls by t^2 / 2 both ways.
    for direction in 1e-2 * np.linalg.cholesky(fit.cov).T:
        up, down = loglik(best + direction) - fit.loglik, loglik(best - direction) - fit.loglik
        assert (up + down) / 2 == pytest.approx(-5e-5, rel=2e-2)
        assert max(up, down) < 0
    effects, cdf = fit.partial_effects().params, stats.norm.cdf
    slope = (
        cdf(index(best, health.age + 1e-4)) - cdf(index(best, health.age - 1e-4))
    ).mean() / 2e-4
    assert effects["age"] == pytest.approx(slope, rel=1e-7)
    assert effects["female"] == pytest.approx(
        (cdf(index(best, female=1)) - cdf(index(best, female=0))).mean()
    )
