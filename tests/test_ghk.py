"""Expected values come from mpmath, SciPy, closed forms, or the exact bivariate function."""

import jax
import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

from dcjax.special.bivariate import log_bvn_cdf
from dcjax.special.ghk import log_mvn_cdf, ndtri_exp

SOBOL = stats.qmc.Sobol(9, seed=0).random(2**14)
MIDPOINTS = (np.arange(2**14)[:, None] + 0.5) / 2**14


@pytest.fixture(autouse=True)
def double():
    with jax.enable_x64(True):
        yield


def covariance(size):
    loadings = np.random.default_rng(size).normal(size=(size, size + 3))
    return loadings @ loadings.T / size


def with_derivatives(function):
    def slopes(*arguments):
        results = jax.value_and_grad(function)(*arguments)
        return results[1], results

    def three(*arguments):
        hessian, results = jax.jacfwd(slopes, has_aux=True)(*arguments)
        return *results, hessian

    return jax.jit(three)


def test_ndtri_exp_and_three_derivatives_keep_their_digits_in_the_tails():
    def log_ncdf(x):
        return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))

    points, expected = [], []
    with mp.workdps(80):
        for x in map(mp.mpf, [-1e6, -700, -38, -6, -1.3, -0.1, 0.1, 0.9, 3, 8, 19]):
            value, one, two, three = mp.diffs(log_ncdf, x, 3)
            points.append(float(value))
            # The derivatives of an inverse function.
            expected.append([x, 1 / one, -two / one**3, (3 * two**2 - one * three) / one**5])
    function = ndtri_exp
    for column in np.array(expected, dtype=float).T:
        np.testing.assert_allclose(jax.jit(jax.vmap(function))(np.array(points)), column, 1e-12)
        function = jax.grad(function)


def test_ndtri_exp_inverts_scipy_everywhere():
    x = np.concatenate(
        [-np.geomspace(1e100, 40, 500), np.linspace(-40, 37, 7701), [-np.inf, np.inf]]
    )
    np.testing.assert_allclose(ndtri_exp(special.log_ndtr(x)), x, rtol=1e-14, atol=1e-14)
    assert np.isnan(ndtri_exp(np.array([0.1, np.nan]))).all()


def test_ten_variables_agree_with_scipy():
    # The tolerance is the error of simulation, in both.
    upper, cov = np.linspace(-0.5, 2, 10), covariance(10)
    expected = stats.multivariate_normal(cov=cov, seed=0).cdf(upper)
    assert np.exp(log_mvn_cdf(upper, cov, SOBOL)) == pytest.approx(expected, rel=1e-3)


def test_each_draw_follows_the_textbook_recursion():
    upper, cov, uniforms = np.array([0.3, -1, 2, 0]), covariance(4), SOBOL[:7]
    factor, errors, weights = np.linalg.cholesky(cov), np.zeros((7, 4)), 1
    for j in range(4):
        share = special.ndtr((upper[j] - errors @ factor[j]) / factor[j, j])
        errors[:, j], weights = special.ndtri(uniforms[:, j] * share), weights * share
    assert log_mvn_cdf(upper, cov, uniforms) == pytest.approx(np.log(weights.mean()), rel=1e-13)


@pytest.mark.parametrize("upper", [[-80.0], [-60.0, 0.5, -3.0], [9.0, 10.0, 12.0]])
def test_independent_variables_are_exact_in_both_tails(upper):
    variances = np.array([1.0, 4.0, 0.25])[: len(upper)]
    expected = special.log_ndtr(upper / np.sqrt(variances)).sum()
    found = log_mvn_cdf(np.array(upper), np.diag(variances), SOBOL[:7])
    np.testing.assert_allclose(found, expected, rtol=1e-13)


def test_two_variables_match_the_exact_function_with_derivatives_in_the_tails():
    simulated = with_derivatives(
        lambda x: log_mvn_cdf(x[:2], np.eye(2) + x[2] * (1 - np.eye(2)), MIDPOINTS)
    )
    exact = with_derivatives(lambda x: log_bvn_cdf(*x))
    for point in [(0.2, 0.5, 0.4), (-3, -2, -0.8), (-45, -40, 0.3), (-50, 10, -0.6)]:
        found, expected = simulated(np.array(point, float)), exact(np.array(point, float))
        # The midpoint rule's error is of the order of one over the number of draws.
        np.testing.assert_allclose(found[0], expected[0], rtol=0, atol=1e-4)
        np.testing.assert_allclose(found[1], expected[1], rtol=1e-3)
        np.testing.assert_allclose(found[2], expected[2], rtol=1e-2)


def from_vector(x, absent=0.0, kept=(0, 1, 2, 3)):
    kept = np.array(kept)
    cov = covariance(4) + x[4:, None] * x[4:]
    return log_mvn_cdf((x[:4] + absent)[kept], cov[np.ix_(kept, kept)], SOBOL[:16, kept])


POINT = np.array([-0.5, 1, -7, 0.2, 0.3, -0.6, 0.9, 0.5])
of_four = with_derivatives(from_vector)


def test_derivatives_are_those_of_the_simulated_value():
    # Central differences, good to about eight digits.
    absent = np.zeros(4)
    _, gradient, hessian = of_four(POINT, absent)
    for at, step in enumerate(1e-5 * np.eye(8)):
        above, below = of_four(POINT + step, absent), of_four(POINT - step, absent)
        np.testing.assert_allclose(gradient[at], (above[0] - below[0]) / 2e-5, 1e-7, 1e-8)
        np.testing.assert_allclose(hessian[at], (above[1] - below[1]) / 2e-5, 1e-7, 1e-8)


def test_an_infinite_limit_is_the_same_as_leaving_the_variable_out():
    found = of_four(POINT, np.array([0, np.inf, 0, np.inf]))
    expected = with_derivatives(lambda x: from_vector(x, kept=(0, 2)))(POINT)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-11, equal_nan=False)


def test_certain_impossible_and_undefined_events():
    cov, uniforms = covariance(3), SOBOL[:7]
    assert log_mvn_cdf(np.full(3, np.inf), cov, uniforms) == 0
    assert log_mvn_cdf(np.array([0, -np.inf, 1]), cov, uniforms) == -np.inf
    assert np.isnan(log_mvn_cdf(np.array([0, np.nan, 1]), cov, uniforms))
    assert np.isnan(log_mvn_cdf(np.zeros(3), 1.6 * np.eye(3) - 0.6, uniforms))


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match=r"`cov` shape \(d, d\), not \(3,\) and \(2, 2\)"):
        log_mvn_cdf(np.zeros(3), np.eye(2), SOBOL)
    with pytest.raises(ValueError, match="at least 2 columns"):
        log_mvn_cdf(np.zeros(3), np.eye(3), MIDPOINTS)
