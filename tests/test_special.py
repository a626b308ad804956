"""Expected values come from mpmath, here at 60 digits or more, or from the reference table."""

import jax
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import scipy.special
from conftest import REFERENCE, needs_reference

from dcjax import special


def derivatives(function, points, orders):
    with jax.enable_x64(True):
        results = []
        for _ in range(orders + 1):
            results.append(np.asarray(jax.jit(jax.vmap(function))(np.array(points, dtype=float))))
            function = jax.grad(function)
    return np.array(results).T


def both_slopes(function, a, b):
    with jax.enable_x64(True):
        value, slopes = jax.jit(jax.vmap(jax.value_and_grad(function, (0, 1))))(
            np.array(a), np.array(b)
        )
    return np.array([value, *slopes]).T


def log_ncdf(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


WIDE = [-700, -36.5, -12, -3.3, -1, -0.2, 1e-3, 0.7, 2.5, 6.2, 19, 36.5]
FUNCTIONS = {
    "log_ndtr": (log_ncdf, [-3e4, *WIDE, 0]),
    "ndtr": (mp.ncdf, [-36.5, -12, -3.3, -0.2, 0.7, 6.2]),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), [*WIDE, 300]),
    "expit": (lambda x: 1 / (1 + mp.exp(-x)), WIDE),
    "log1mexp": (lambda x: mp.log(-mp.expm1(x)), [-300, -30, -0.7, -0.6, -1e-3, -1e-12]),
    "log_inverse_cloglog": (lambda x: mp.log(-mp.expm1(-mp.exp(x))), [*WIDE[:9], -2.31, -2.29, 5]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_value_and_three_derivatives_keep_their_digits_in_the_tails(name):
    exact, points = FUNCTIONS[name]
    with mp.workdps(400):
        step = mp.mpf(10) ** -30
        expected = [[float(mp.diff(exact, mp.mpf(x), n, h=step)) for n in range(4)] for x in points]
    found = derivatives(getattr(special, name), points, 3)
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_inverse_mills_and_two_derivatives_keep_their_digits_in_the_tails():
    with mp.workdps(400):
        step = mp.mpf(10) ** -30
        expected = [[float(mp.diff(log_ncdf, x, n, h=step)) for n in (1, 2, 3)] for x in WIDE]
    np.testing.assert_allclose(derivatives(special.inverse_mills, WIDE, 2), expected, rtol=1e-12)


def test_log_factorial_and_its_slope():
    points = [-0.9, 0, 0.5, 1, 2, 7.99, 8, 30, 1e4, 1e12, 1e100]
    with mp.workdps(60):
        expected = [
            [float(mp.loggamma(mp.mpf(y) + 1)), float(mp.digamma(mp.mpf(y) + 1))] for y in points
        ]
    np.testing.assert_allclose(
        derivatives(special.log_factorial, points, 1), expected, rtol=1e-14, atol=1e-14
    )


@pytest.mark.parametrize(
    ("function", "cdf", "pdf"),
    [
        (special.log_ndtr_diff, mp.ncdf, mp.npdf),
        (special.log_expit_diff, lambda x: 1 / (1 + mp.exp(-x)), lambda x: mp.sech(x / 2) ** 2 / 4),
    ],
)
def test_interval_probabilities_hold_when_narrow_or_far_out(function, cdf, pdf):
    pairs = [
        (a, a + w) for a in (-35.0, -9.0, -0.01, 0.3, 9.0, 30.0) for w in (1e-10, 0.029, 0.031, 4.0)
    ]
    pairs += [(-np.inf, -30.0), (-np.inf, 7.0), (12.0, np.inf), (-9.0, 9.0)]
    with mp.workdps(400):
        exact = [
            (cdf(mp.mpf(b)) - cdf(mp.mpf(a)), pdf(mp.mpf(a)), pdf(mp.mpf(b))) for a, b in pairs
        ]
        expected = [[float(mp.log(p)), float(-low / p), float(high / p)] for p, low, high in exact]
    np.testing.assert_allclose(
        both_slopes(function, *zip(*pairs, strict=True)), expected, rtol=1e-12
    )


@pytest.mark.parametrize(
    ("interval", "one_sided"),
    [(special.log_ndtr_diff, special.log_ndtr), (special.log_expit_diff, special.log_expit)],
)
def test_an_infinite_limit_leaves_the_hessian_of_the_one_sided_probability(interval, one_sided):
    points = [-50.0, -1.0, 0.0, 3.0]
    expected = derivatives(one_sided, points, 2)
    np.testing.assert_allclose(
        derivatives(lambda x: interval(-np.inf, x), points, 2), expected, rtol=1e-14
    )
    np.testing.assert_allclose(
        derivatives(lambda x: interval(-x, np.inf), points, 2), expected, rtol=1e-14
    )


@needs_reference
def test_reference_table():
    table = pd.read_csv(REFERENCE / "hard-cases/special-functions.csv", dtype=str)
    table = table.set_index("function").map(float).reset_index()
    rows = table[table.function == "log_ndtr"]
    expected = rows[["value", "d1", "d2", "d3"]]
    np.testing.assert_allclose(
        derivatives(special.log_ndtr, rows.a, 3), expected, rtol=1e-13, atol=1e-307
    )
    rows = table[table.function == "log_ndtr_diff"]
    found = both_slopes(special.log_ndtr_diff, rows.a, rows.b)
    np.testing.assert_allclose(found, rows[["value", "d1", "d2"]], rtol=1e-12, atol=1e-307)


def test_the_normal_distribution_agrees_with_scipy_at_infinity_and_nan():
    x = np.array([-np.inf, -1e150, -50.0, 50.0, np.inf, np.nan])
    with jax.enable_x64(True):
        np.testing.assert_allclose(special.ndtr(x), scipy.special.ndtr(x), atol=0)
        np.testing.assert_allclose(special.log_ndtr(x), scipy.special.log_ndtr(x), rtol=1e-15)
