"""Ordered models against statsmodels, and against probabilities written out with SciPy."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import dcjax as dc

LINKS = {"probit": stats.norm, "logit": stats.logistic}
CUTS = np.array([-0.8, 0.1, 1.0])


def masses(cdf):
    """The probability of each level, from the distribution function at each cut point."""
    return np.diff(cdf, prepend=0, append=1, axis=1)


def plain(link, b, x, z):
    return masses(link.cdf(b[2:] - (b[0] * x + b[1] * z)[:, None]))


def heteroscedastic(link, b, x, z):
    return masses(link.cdf((b[2:] - b[0] * x[:, None]) / np.exp(b[1] * z[:, None])))


def generalized(link, b, x, z):
    steps = [b[1] + b[2] * z, np.exp(b[3] + b[4] * z), np.exp(b[5] + b[6] * z)]
    return masses(link.cdf((np.cumsum(steps, axis=0) - b[0] * x).T))


def zero_inflated(link, b, x, z):
    takes_part = link.cdf(b[1] + b[2] * z)[:, None]
    return (
        takes_part * masses(link.cdf(b[3:] - b[0] * x[:, None])) + (1 - takes_part) * np.eye(4)[0]
    )


def simulate(chances, link, truth, rows=2000):
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, rows))
    cumulative = chances(link, np.array(truth), x, z).cumsum(axis=1)
    y = (cumulative < random.random((rows, 1))).sum(axis=1)
    return pd.DataFrame({"y": y, "x": x, "z": z, "copies": random.integers(1, 4, rows)})


@pytest.fixture(scope="module")
def parallel():
    return simulate(plain, stats.norm, [0.7, -0.4, *CUTS])


@pytest.mark.parametrize("link", LINKS)
def test_plain_models_agree_with_statsmodels(parallel, link):
    fit = dc.fit(f"ordered_{link}", "y ~ x + z", parallel)
    model = OrderedModel(parallel.y, parallel[["x", "z"]], distr=link)
    peer = model.fit(method="newton", disp=0)
    assert list(fit.params.index) == ["x", "z", "cut1", "cut2", "cut3"]
    cuts = model.transform_threshold_params(peer.params.to_numpy())[1:-1]
    np.testing.assert_allclose(fit.params, [*peer.params[:2], *cuts], atol=1e-6)
    # It has the log of each later gap as a parameter, and differentiates numerically.
    np.testing.assert_allclose(fit.se[:3], peer.bse[:3], rtol=1e-5)
    assert fit.loglik == pytest.approx(peer.llf, abs=1e-8)
    np.testing.assert_allclose(fit.predict(), peer.predict(), atol=1e-6)
    assert len(fit.iterations) <= 6


SCALED = "heteroscedastic_ordered_{}", heteroscedastic, "scale", [0.7, 0.3, *CUTS]
MOVING = "generalized_ordered_{}", generalized, "threshold", [0.7, -0.8, 0.3, 0, -0.3, -0.2, 0.2]
INFLATED = "zero_inflated_ordered_{}", zero_inflated, "participation", [0.7, 0.8, 1.0, *CUTS]


@pytest.mark.parametrize(
    ("name", "chances", "second", "truth", "link"),
    [*((*case, link) for case in (SCALED, MOVING) for link in LINKS), (*INFLATED, "probit")],
)
def test_extensions_recover_the_truth_at_the_maximum_of_scipys_likelihood(
    name, chances, second, truth, link
):
    data = simulate(chances, LINKS[link], truth)
    x, z = data.x.to_numpy(), data.z.to_numpy()
    fit = dc.fit(name.format(link), {"mean": "y ~ x", second: "~ z"}, data)
    best = fit.params.to_numpy()

    def at(b=best, x=x, z=z):
        return chances(LINKS[link], b, x, z)

    def loglik(b):
        return np.log(at(b)[data.index, data.y]).sum()

    assert np.abs((best - truth) / fit.se).max() < 3
    assert fit.loglik == pytest.approx(loglik(best), abs=1e-8)
    np.testing.assert_allclose(approx_fprime(best, loglik, centered=True) * fit.se, 0, atol=1e-6)
    errors = np.sqrt(np.linalg.inv(-approx_hess(best, loglik)).diagonal())
    np.testing.assert_allclose(fit.se, errors, rtol=1e-4)
    if link == "probit":  # the logits differ only in the likelihood
        slopes = (at(z=z + 1e-5) - at(z=z - 1e-5)).mean(axis=0) / 2e-5
        np.testing.assert_allclose(fit.partial_effects("z").params, slopes, atol=1e-9)
    if chances is zero_inflated:
        np.testing.assert_allclose(
            fit.predict(prediction="participation_probability"),
            stats.norm.cdf(best[1] + best[2] * z),
        )
        np.testing.assert_allclose(
            fit.predict(prediction="conditional_probability"),
            masses(stats.norm.cdf(best[3:] - best[0] * x[:, None])),
            atol=1e-14,
        )


def test_two_levels_give_the_binary_probit(parallel):
    data = parallel.assign(y=(parallel.y > 1).astype(int))
    fit, binary = dc.fit("ordered_probit", "y ~ x", data), dc.fit("probit", "y ~ x", data)
    np.testing.assert_allclose(fit.intercept_form().params, binary.params, rtol=1e-8)
    with pytest.raises(dc.SpecificationError, match="three or more levels"):
        fit.parallel_lines_test()


def test_intercept_form_is_a_linear_map_of_the_estimates(parallel):
    fit = dc.fit("ordered_probit", "y ~ x + z", parallel)
    form, unit = fit.intercept_form(), np.eye(5)
    matrix = np.array([-unit[2], unit[0], unit[1], unit[3] - unit[2], unit[4] - unit[2]])
    assert list(form.params.index) == ["Intercept", "x", "z", "mu1", "mu2"]
    np.testing.assert_allclose(form.params, matrix @ fit.params)
    np.testing.assert_allclose(form.cov, matrix @ fit.cov.to_numpy() @ matrix.T)
    with pytest.raises(dc.SpecificationError, match="own parameter `mu1`"):
        dc.fit("ordered_probit", "y ~ x + mu1", parallel.assign(mu1=parallel.z)).intercept_form()


def test_parallel_lines_test_is_the_wald_test_of_scipys_likelihood_under_each_covariance():
    data = simulate(generalized, stats.norm, MOVING[3])
    x, z, weights = data.x.to_numpy(), data.z.to_numpy(), data.copies.to_numpy()

    def logliks(b):
        a, c, d = b.reshape(3, 3) @ np.array([np.ones(len(x)), x, z])
        cuts = np.cumsum([a, np.exp(c), np.exp(d)], axis=0).T
        return np.log(masses(stats.norm.cdf(cuts))[data.index, data.y])

    b, tested = np.zeros(9), [4, 5, 7, 8]
    for _ in range(8):
        scores = approx_fprime(b, logliks, centered=True) * weights[:, None]
        bread = np.linalg.inv(-approx_hess(b, lambda b: weights @ logliks(b)))
        b = b + bread @ scores.sum(axis=0)
    for weight_type, cov in (("frequency", bread), ("sampling", bread @ scores.T @ scores @ bread)):
        fit = dc.fit("ordered_probit", "y ~ x + z", data, weights="copies", weight_type=weight_type)
        test = fit.parallel_lines_test()
        expected = b[tested] @ np.linalg.solve(cov[np.ix_(tested, tested)], b[tested])
        assert (test.statistic, test.df) == (pytest.approx(expected, rel=1e-4), 4)
    assert test.by_term.p_value["z"] < 1e-6 < 0.01 < test.by_term.p_value["x"]


def test_parallel_lines_test_accepts_parallel_lines_and_refuses_too_few_clusters(parallel):
    data = parallel.assign(region=parallel.index % 4)
    fit = dc.fit("ordered_probit", "y ~ x + z", data)
    assert fit.parallel_lines_test().p_value > 0.05
    with pytest.raises(dc.DataError, match="4 restrictions, which 4 clusters"):
        fit.with_cov(dc.cluster("region")).parallel_lines_test()


def test_parallel_lines_test_names_an_empty_cell(parallel):
    data = parallel.assign(z=((parallel.z > 1) & (parallel.y != 1)).astype(int))
    fit = dc.fit("ordered_probit", "y ~ x + z", data)
    with pytest.warns(dc.DcjaxWarning), pytest.raises(dc.DataError, match=r"gap\.1\.z"):
        fit.parallel_lines_test()


@pytest.mark.parametrize(("y", "mean"), [(0, 60.0), (3, -60.0)])
def test_open_ends_keep_their_derivatives_far_in_the_tails(y, mean):
    # With t the standardised limit, the derivative in `scale` is -t phi(t) / Phi(t).
    t = CUTS[0] - mean if y == 0 else mean - CUTS[-1]
    with jax.enable_x64(True):
        function = jax.value_and_grad(dc.model("heteroscedastic_ordered_probit"), argnums=2)
        value, slope = map(float, jax.jit(function)(y, mean, 0.0, CUTS))
    assert value == pytest.approx(stats.norm.logcdf(t), rel=1e-13)
    assert slope == pytest.approx(-t * np.exp(stats.norm.logpdf(t) - value), rel=1e-11)
