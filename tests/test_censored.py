"""Censored and truncated models against SciPy's distributions and mpmath."""

import jax
import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import dcjax as dc

TRUTH = np.array([0.5, 1.0, 1.3])
LIMITS = [(0, None), (None, 1.5), (-0.5, 1.5)]


@pytest.fixture(scope="module")
def latent():
    x, e = np.random.default_rng(0).normal(size=(2, 1500))
    return pd.DataFrame({"x": x, "y": TRUTH[0] + TRUTH[1] * x + TRUTH[2] * e})


def ends(lower, upper):
    return -np.inf if lower is None else lower, np.inf if upper is None else upper


def normal(b, x):
    return stats.norm(b[0] + b[1] * np.asarray(x), b[2])


def truncated(b, x, low, high):
    index = b[0] + b[1] * np.asarray(x)
    return stats.truncnorm((low - index) / b[2], (high - index) / b[2], index, b[2])


def assert_maximises(fit, loglik):
    """The fit is the maximum of `loglik`, has its curvature, and is near the truth."""
    best = fit.params.to_numpy()
    assert list(fit.params.index) == ["Intercept", "x", "sigma"]
    assert fit.loglik == pytest.approx(loglik(best), abs=1e-8)
    np.testing.assert_allclose(approx_fprime(best, loglik, centered=True) * fit.se, 0, atol=1e-6)
    errors = np.sqrt(np.linalg.inv(-approx_hess(best, loglik)).diagonal())
    np.testing.assert_allclose(fit.se, errors, rtol=1e-4)
    assert np.abs((best - TRUTH) / fit.se).max() < 3


@pytest.mark.parametrize(("lower", "upper"), LIMITS)
def test_tobit_counts_values_beyond_a_limit_as_censored(latent, lower, upper):
    (low, high), y = ends(lower, upper), latent.y
    fit = dc.fit(dc.model("tobit", lower=lower, upper=upper), "y ~ x", latent)

    def loglik(b):
        law = normal(b, latent.x)
        return np.select(
            [y <= low, y >= high], [law.logcdf(low), law.logsf(high)], law.logpdf(y)
        ).sum()

    assert_maximises(fit, loglik)
    assert len(fit.iterations) <= 5
    new = pd.DataFrame({"x": [-3.0, 0.2, 2.5]})
    law = normal(fit.params.to_numpy(), new.x)
    within = truncated(fit.params.to_numpy(), new.x, low, high).mean()
    inside = law.cdf(high) - law.cdf(low)
    expected = {
        None: inside * within + (lower or 0) * law.cdf(low) + (upper or 0) * law.sf(high),
        "latent_mean": law.mean(),
        "conditional_mean": within,
        "probability": inside,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(fit.predict(new, name), values, rtol=1e-10)
    # The effect on the observed mean is the slope times the chance of being uncensored.
    effect = fit.partial_effects(data=new).params["x"]
    assert effect == pytest.approx(fit.params["x"] * inside.mean(), rel=1e-10)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_tobit_takes_as_few_steps_in_any_units(latent, unit):
    usual = dc.fit("tobit", "y ~ x", latent)
    fit = dc.fit("tobit", "y ~ x", latent.assign(y=latent.y * unit, x=latent.x / unit))
    np.testing.assert_allclose(fit.params, usual.params * [unit, unit**2, unit], rtol=1e-8)
    assert len(fit.iterations) <= 5


@pytest.mark.parametrize(("lower", "upper"), [LIMITS[0], LIMITS[2]])
def test_truncated_regression_maximises_scipys_truncated_normal(latent, lower, upper):
    low, high = ends(lower, upper)
    data = latent[latent.y.between(low, high)]
    fit = dc.fit(dc.model("truncated_regression", lower=lower, upper=upper), "y ~ x", data)
    assert_maximises(fit, lambda b: truncated(b, data.x, low, high).logpdf(data.y).sum())
    new, best = data.head(5), fit.params.to_numpy()
    law = truncated(best, new.x, low, high)
    np.testing.assert_allclose(fit.predict(new), law.mean(), rtol=1e-10)
    # The effect is the slope times the share of the variance that truncation leaves.
    effect = fit.partial_effects(data=new).params["x"]
    assert effect == pytest.approx(best[1] * law.var().mean() / best[2] ** 2, rel=1e-9)


def test_interval_regression_mixes_brackets_open_ends_and_points(latent):
    point, y = latent.index % 5 == 0, latent.y
    low = np.where(point, y, np.floor(y).clip(upper=2).where(y > -1))
    high = np.where(point, y, np.ceil(y).clip(lower=-1).where(y < 2))
    fit = dc.fit("interval_regression", "low + high ~ x", latent.assign(low=low, high=high))

    def loglik(b):
        law = normal(b, latent.x)
        mass = np.nan_to_num(law.cdf(high), nan=1) - np.nan_to_num(law.cdf(low), nan=0)
        return np.log(np.where(point, law.pdf(y), mass)).sum()

    assert_maximises(fit, loglik)
    assert fit.nobs == len(latent)
    np.testing.assert_allclose(fit.predict(), normal(fit.params.to_numpy(), latent.x).mean())


@pytest.mark.parametrize("upper", [None, 2.0])
def test_conditional_mean_and_its_slope_hold_far_in_the_tails(upper):
    def exact(index):
        # Reflected above the limits, so that the mass is always a difference of small numbers.
        side = 1 if index < 1 or upper is None else -1
        a, b = sorted([-side * index, side * ((upper or mpmath.inf) - index)])
        return index + side * (mpmath.npdf(a) - mpmath.npdf(b)) / (
            mpmath.ncdf(-a) - mpmath.ncdf(-b)
        )

    indices = [-1e6, -300.0, -9.0, 0.0, 1.0, 50.0, 1e4]
    function = dc.model("tobit", upper=upper).predictions["conditional_mean"].function
    with jax.enable_x64(True):
        found = jax.jit(jax.vmap(jax.value_and_grad(function), (0, None)))(np.array(indices), 1.0)
    with mpmath.workdps(60):
        expected = [(float(exact(mpmath.mpf(i))), float(mpmath.diff(exact, i))) for i in indices]
    np.testing.assert_allclose(np.transpose(found), expected, rtol=1e-11)


def test_truncated_draws_follow_scipys_distribution_in_any_tail():
    sampler = dc.model("truncated_regression", lower=0, upper=3).draw.function
    indices = np.array([-200.0, -20.0, 1.0, 200.0])
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(0), (4, 2000))
        draws = jax.jit(jax.vmap(jax.vmap(sampler, (0, None, None)), (0, 0, None)))(
            keys, indices, 2.0
        )
    for index, row in zip(indices, np.asarray(draws), strict=True):
        assert stats.kstest(row, truncated([index, 0, 2.0], 0, 0, 3).cdf).pvalue > 0.01


def test_tobit_sampler_agrees_with_its_likelihood():
    report = dc.check(dc.model("tobit", lower=0.3, upper=0.7), rows=1500)
    assert report.findings["recovery"].startswith("true values not rejected")
    assert report.findings["derivatives"] == "finite"


@pytest.mark.parametrize("name", ["tobit", "truncated_regression"])
@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"upper": 0}, "lower=None"),
        ({"lower": None}, '"linear"'),
        ({"lower": "floor"}, "interval_regression"),
        ({"upper": np.nan}, "must be a number"),
    ],
)
def test_invalid_limits_name_the_remedy(name, settings, remedy):
    with pytest.raises(dc.SpecificationError, match=remedy):
        dc.model(name, **settings)


@pytest.mark.parametrize(
    ("model", "formula", "remedy"),
    [
        ("tobit", "I(y - 100) ~ x", "Every value is censored"),
        ("truncated_regression", "y ~ x", "strictly between"),
        ("interval_regression", "y + I(y - 1) ~ x", "lower limit comes first"),
        ("interval_regression", "gap + I(gap + 1) ~ x", "no finite limit"),
    ],
)
def test_impossible_data_name_the_remedy(latent, model, formula, remedy):
    with pytest.raises(dc.DataError, match=remedy):
        dc.fit(model, formula, latent.assign(gap=latent.y.where(latent.x < 2)))
