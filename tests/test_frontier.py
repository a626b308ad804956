"""Stochastic frontiers against SciPy's distributions, numerical integrals and least squares."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import integrate, optimize, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import dcjax as dc

TRUTH = np.array([1.0, 0.6, 0.2, 0.4])
SHORTFALLS = {"half_normal": stats.halfnorm, "exponential": stats.expon}


def firms(distribution, cost=False, rows=1000):
    random = np.random.default_rng(0)
    x, v = random.normal(size=(2, rows))
    u = SHORTFALLS[distribution].rvs(scale=TRUTH[3], size=rows, random_state=random)
    y = TRUTH[0] + TRUTH[1] * x + TRUTH[2] * v + (u if cost else -u)
    return pd.DataFrame({"x": x, "y": y})


def noise_plus_shortfall(distribution, sigma_v, sigma_u):
    """v + u is skew normal or exponentially modified normal."""
    if distribution == "half_normal":
        return stats.skewnorm(sigma_u / sigma_v, scale=np.hypot(sigma_u, sigma_v))
    return stats.exponnorm(sigma_u / sigma_v, scale=sigma_v)


def posterior_mean(function, distribution, total, sigma_v, sigma_u):
    """E[function(u) | v + u = total], by Simpson's rule on Bayes's."""
    u = np.geomspace(1e-14, 20, 40_001)
    logs = SHORTFALLS[distribution].logpdf(u, scale=sigma_u) + stats.norm.logpdf(total, u, sigma_v)
    density = np.exp(logs - logs.max())
    return integrate.simpson(function(u) * density, x=u) / integrate.simpson(density, x=u)


@pytest.mark.parametrize(("distribution", "cost"), [("half_normal", False), ("exponential", True)])
def test_fit_and_scores_agree_with_scipy(distribution, cost):
    data, side = firms(distribution, cost), 1 if cost else -1
    model = dc.model("stochastic_frontier", distribution=distribution, cost=cost)
    fit = dc.fit(model, "y ~ x", data)
    best = fit.params.to_numpy()

    def loglik(b):
        total = side * (data.y - b[0] - b[1] * data.x)
        return noise_plus_shortfall(distribution, *b[2:]).logpdf(total).sum()

    assert list(fit.params.index) == ["Intercept", "x", "sigma_v", "sigma_u"]
    assert np.abs((best - TRUTH) / fit.se).max() < 3
    assert len(fit.iterations) <= 6
    assert fit.loglik == pytest.approx(loglik(best), abs=1e-8)
    np.testing.assert_allclose(approx_fprime(best, loglik, centered=True) * fit.se, 0, atol=1e-6)
    errors = np.sqrt(np.linalg.inv(-approx_hess(best, loglik)).diagonal())
    np.testing.assert_allclose(fit.se, errors, rtol=1e-4)

    # The first firm is 100 standard deviations of the noise beyond the frontier.
    totals, frontier = np.array([-20.0, -0.3, 0.2, 3.0]), best[0] + best[1]
    new = pd.DataFrame({"x": 1.0, "y": frontier + side * totals})
    np.testing.assert_allclose(fit.predict(new), frontier)
    mean = frontier + side * SHORTFALLS[distribution].mean(scale=best[3])
    np.testing.assert_allclose(fit.predict(new, "mean"), mean)
    for name, function in (("inefficiency", lambda u: u), ("efficiency", lambda u: np.exp(-u))):
        expected = [posterior_mean(function, distribution, total, *best[2:]) for total in totals]
        np.testing.assert_allclose(fit.predict(new, name), expected, rtol=1e-9)


@pytest.mark.parametrize(("distribution", "cost"), [("half_normal", False), ("exponential", True)])
def test_draws_follow_scipys_distribution(distribution, cost):
    sampler = dc.model("stochastic_frontier", distribution=distribution, cost=cost).draw.function
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(0), 4000)
        draws = np.asarray(jax.jit(jax.vmap(lambda key: sampler(key, 1.0, 0.2, 0.4)))(keys))
    totals = draws - 1 if cost else 1 - draws
    assert stats.kstest(totals, noise_plus_shortfall(distribution, 0.2, 0.4).cdf).pvalue > 0.01


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize(("distribution", "cost"), [("half_normal", False), ("exponential", True)])
def test_wrong_skew_gives_least_squares_and_a_boundary_warning(distribution, cost, unit):
    data = firms(distribution, not cost) * unit
    model = dc.model("stochastic_frontier", distribution=distribution, cost=cost)
    with pytest.warns(dc.BoundaryWarning, match="`sigma_u` is at 0"):
        fit = dc.fit(model, "y ~ x", data)
    peer = smf.ols("y ~ x", data).fit()
    np.testing.assert_allclose(
        fit.params, [*peer.params, np.sqrt(peer.ssr / len(data)), 0], rtol=1e-9
    )
    assert fit.loglik == pytest.approx(peer.llf, abs=1e-7)
    np.testing.assert_allclose(fit.predict(prediction="inefficiency"), 0, atol=1e-9 * unit)


@pytest.mark.parametrize("unit", [1.0, 1e3])
def test_a_barely_wrong_skew_is_still_a_boundary(unit):
    data = pd.DataFrame(np.random.default_rng(11).normal(size=(1000, 2)) * unit, columns=["x", "y"])
    peer = smf.ols("y ~ x", data).fit()
    assert 0 < stats.skew(peer.resid) < 0.01
    with pytest.warns(dc.BoundaryWarning, match="`sigma_u` is at 0"):
        fit = dc.fit("stochastic_frontier", "y ~ x", data)
    np.testing.assert_allclose(fit.params[:2], peer.params, rtol=1e-9)


def test_a_start_at_the_edge_is_read_in_the_units_of_the_data():
    data = firms("half_normal", cost=True) * 1e12
    with pytest.warns(dc.BoundaryWarning, match="`sigma_u` is at 0"):
        dc.fit("stochastic_frontier", "y ~ x", data, start={"sigma_u": 100.0})


def test_no_noise_is_a_boundary_with_no_errors():
    random = np.random.default_rng(0)
    x = random.normal(size=500)
    y = x - random.exponential(size=500)
    model = dc.model("stochastic_frontier", distribution="exponential")
    with pytest.warns(dc.BoundaryWarning, match="`sigma_v` is at 0.*all are withheld"):
        fit = dc.fit(model, "y ~ x", {"x": x, "y": y})
    # The limit is a linear programme: the lowest line that lies above every point.
    design = np.column_stack([np.ones(500), x])
    line = optimize.linprog(design.mean(axis=0), -design, -y, bounds=(None, None)).x
    np.testing.assert_allclose(fit.params, [*line, 0, np.mean(design @ line - y)], atol=1e-8)
    assert fit.se.isna().all()


@pytest.mark.parametrize("start", [None, {"sigma_u": 1e-12}])
def test_an_offset_that_hides_the_skew_from_the_start_changes_nothing(start):
    data = firms("half_normal").assign(known=np.random.default_rng(1).exponential(size=1000))
    fit = dc.fit("stochastic_frontier", "I(y + known) ~ x", data, offset="known", start=start)
    assert fit.loglik == pytest.approx(dc.fit("stochastic_frontier", "y ~ x", data).loglik)


def test_the_exponential_cost_frontier_passes_its_check():
    dc.check(dc.model("stochastic_frontier", distribution="exponential", cost=True), rows=1000)


@pytest.mark.parametrize("sigma_u", [0.0, 1e-9])
def test_exponential_density_tends_to_the_normal(sigma_u):
    # To first order, the shortfall only moves the mean.
    with jax.enable_x64(True):
        model = dc.model("stochastic_frontier", distribution="exponential")
        value = float(model(0.7, 0.0, 0.5, sigma_u))
    assert value == pytest.approx(stats.norm.logpdf(0.7, -sigma_u, 0.5), abs=1e-13)


@pytest.mark.parametrize(
    ("settings", "remedy"), [({"distribution": "gamma"}, "half_normal"), ({"cost": "no"}, "True")]
)
def test_invalid_settings_name_the_remedy(settings, remedy):
    with pytest.raises(dc.SpecificationError, match=remedy):
        dc.model("stochastic_frontier", **settings)
