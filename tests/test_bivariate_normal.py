"""Expected values come from mpmath by another formula, closed forms, or the reference table."""

import itertools

import jax
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from conftest import REFERENCE, needs_reference
from mpmath.calculus.quadrature import GaussLegendre
from scipy import special

from dcjax.special.bivariate import log_bvn_cdf

RULE = GaussLegendre(mp.mp).calc_nodes(3, 100)
JOINT_TAIL = (-6, -4, -0.7)


def probability(a, b, rho):
    """Plackett's identity: the value at rho = -1, and the density integrated from there.

    In u = atanh(rho) the integrand is log-concave, so panels can march out from its mode.
    """
    left, right, top = (a + b) ** 2 / 8, (a - b) ** 2 / 8, mp.atanh(rho)

    def height(u):
        odds = mp.exp(2 * u)
        return mp.exp(u - left * (1 + 1 / odds) - right * (1 + odds)) / (1 + odds) / mp.pi

    def slope(u, left=float(left), right=float(right)):
        falling, rising = 2 * left * np.exp(-2 * float(u)), 2 * right * np.exp(2 * float(u))
        return falling - rising - np.tanh(float(u)), np.sqrt(2 * (falling + rising) + 1)

    low, mode = top - 90, top
    for _ in range(60):
        middle = (low + mode) / 2
        low, mode = (middle, mode) if slope(middle)[0] > 0 else (low, middle)
    total, least = 0, height(mode) * 1e-17
    for direction in (-1, 1):
        u = mode
        while height(u) > least and (direction < 0 or u < top):
            first, second = slope(u)
            half = (min(u + direction / (abs(first) / 6 + second / 2 + 0.5), top) - u) / 2
            total += abs(half) * sum(weight * height(u + half * (1 + x)) for x, weight in RULE)
            u += 2 * half
    between = mp.ncdf(min(a, b)) - mp.ncdf(-max(a, b)) if a + b > 0 else 0
    return total + between, mp.ncdf(-a) + mp.ncdf(-b) - total if a + b > 0 else 1 - total


def partials(a, b, rho):
    """The textbook derivatives of the probability."""
    sigma = mp.sqrt(1 - rho**2)
    given_a, given_b = (b - rho * a) / sigma, (a - rho * b) / sigma
    density = mp.npdf(a) * mp.npdf(given_a) / sigma
    return mp.npdf(a) * mp.ncdf(given_a), mp.npdf(b) * mp.ncdf(given_b), density


def exact(point):
    with mp.workdps(35):
        point = [mp.mpf(float(x)) for x in point]
        p, complement = probability(*point)
        value = mp.log(p) if p < 0.5 else mp.log1p(-complement)
        return [float(value), *(float(slope / p) for slope in partials(*point))]


def of_vector(point):
    return log_bvn_cdf(*point)


@jax.jit
@jax.vmap
def _both(point):
    def slopes(point):
        value, gradient = jax.value_and_grad(of_vector)(point)
        return gradient, jax.numpy.append(value, gradient)

    return jax.jacfwd(slopes, has_aux=True)(point)[::-1]


def evaluate(points):
    """Value and slopes, then Hessians. Padded to one shape, so that it compiles once."""
    with jax.enable_x64(True):
        results = _both(np.resize(np.array(points, dtype=float), (256, 3)))
    return [np.asarray(result)[: len(points)] for result in results]


def assert_exact(points, rtol):
    expected = [exact(point) for point in points]
    np.testing.assert_allclose(evaluate(points)[0], expected, rtol=rtol, atol=1e-300)


@needs_reference
def test_reference_table():
    table = pd.read_csv(REFERENCE / "hard-cases/special-functions.csv", dtype=str)
    rows = table.set_index("function").loc["log_bvn_cdf"].map(float)
    found = evaluate(rows[["a", "b", "c"]])[0]
    np.testing.assert_allclose(found, rows[["value", "d1", "d2", "d3"]], rtol=1e-12, atol=1e-307)


def test_value_and_slopes_on_a_grid():
    pairs = itertools.combinations_with_replacement([-37, -6, 0, 0.4, 6], 2)
    correlations = [-1 + 1e-12, -0.95, 0, 0.6, 1 - 1e-9]
    assert_exact([(a, b, rho) for a, b in pairs for rho in correlations], 1e-12)


def test_value_and_slopes_at_random_and_where_the_method_changes():
    random, points = np.random.default_rng(0), []
    for scale, _ in itertools.product([0.01, 1, 5, 30], range(8)):
        a, b, z = random.normal(size=3) * [scale, scale, 0.3]
        rho = np.tanh(random.normal() * random.choice([1, 5]))
        points += [(a, b, rho), (a, rho * a + z * np.sqrt(1 - rho**2), rho)]
    assert_exact(points, 1e-12)


def test_limits_in_the_hundreds():
    assert_exact([(-700, -700, 0.9999), (-300, 150, -0.5), (-900, -1, 0), (400, -500, -0.8)], 1e-10)


@pytest.fixture(scope="module")
def higher():
    """At each point, the second and third derivatives as found and as expected."""
    points = [(0.3, -1.1, 0.5), (0, 0, 0), JOINT_TAIL, (2, -2, -0.99), (3, 3.1, 0.98)]
    results = []
    with jax.enable_x64(True):
        third = jax.jit(jax.vmap(jax.jacfwd(jax.hessian(of_vector))))(np.array(points))
    for point, *found in zip(points, evaluate(points)[1], third, strict=True):
        with mp.workdps(35):
            at = [mp.mpf(x) for x in point]
            p = probability(*at)[0]

            def relative(order, at=at, p=p):
                """Derivatives of the probability over itself, by differencing `partials`."""
                values = [
                    mp.diff(lambda *z, i=i: partials(*z)[i], at, [*map(rest.count, range(3))])
                    for i, *rest in itertools.product(range(3), repeat=order)
                ]
                return np.reshape(values, (3,) * order) / p

            one, two, three = np.array(partials(*at)) / p, relative(2), relative(3)
            square = np.multiply.outer(one, one)
            mixed = sum(np.moveaxis(np.multiply.outer(one, two), 0, axis) for axis in range(3))
            expected = two - square, three - mixed + 2 * np.multiply.outer(one, square)
        results.append([(x, y.astype(float)) for x, y in zip(found, expected, strict=True)])
    return results


def test_second_derivatives(higher):
    for second, _ in higher:
        np.testing.assert_allclose(*second, rtol=1e-11, atol=1e-15)


@pytest.mark.parametrize("at", [0, 1, 3, 4])
def test_third_derivatives(higher, at):
    np.testing.assert_allclose(*higher[at][1], rtol=1e-9, atol=1e-14)


def test_third_derivatives_in_the_joint_tail_lose_only_what_cancels(higher):
    # Each is a sum of six products of three slopes, here millions of times its own size, and
    # each product carries the rounding error of its three factors.
    slopes = exact(JOINT_TAIL)[1:]
    products = np.einsum("i,j,k->ijk", slopes, slopes, slopes)
    found, expected = higher[2][1]
    errors = np.abs(np.asarray(found) - expected)
    np.testing.assert_array_less(errors, 6 * 3 * np.finfo(float).eps * products)


def test_an_infinite_limit_leaves_the_other_margin():
    x, rho = np.array(list(itertools.product([-30, -1, 0, 4], [-0.999, 0, 0.7]))).T
    value = special.log_ndtr(x)
    hazard = np.exp(-(x**2) / 2 - value) / np.sqrt(2 * np.pi)
    for at in (0, 1):
        points = np.column_stack([np.full((len(x), 2), np.inf), rho])
        first, second = np.zeros((len(x), 4)), np.zeros((len(x), 3, 3))
        points[:, at], first[:, 0], first[:, 1 + at] = x, value, hazard
        second[:, at, at] = -hazard * (x + hazard)
        found = evaluate(points)
        np.testing.assert_allclose(found[0], first, rtol=1e-12)
        np.testing.assert_allclose(found[1], second, rtol=1e-9)  # x + hazard cancels


def test_certain_and_impossible_events():
    first, second = evaluate([(np.inf, np.inf, 0.3), (-np.inf, 1, 0.3), (np.inf, -np.inf, -0.5)])
    np.testing.assert_array_equal(first[:, 0], [0, -np.inf, -np.inf])
    np.testing.assert_array_equal(first[:, 1:], 0)
    np.testing.assert_array_equal(second, 0)


def test_perfect_correlation_gives_the_frechet_bounds():
    a, b = np.array([(-2, 1), (1, -0.5), (0, 0), (-3, -3), (2, 2), (-1, 1)]).T
    first, second = special.ndtr(a), special.ndtr(b)
    for rho, bound in [(1, np.minimum(first, second)), (-1, (first - special.ndtr(-b)).clip(0))]:
        found = evaluate(np.column_stack([a, b, np.full(6, rho)]))[0][:, 0]
        np.testing.assert_allclose(np.exp(found), bound, rtol=1e-14)


def test_undefined_arguments_give_nan():
    points = [(0, 1, 1.01), (0, 1, -1.01), (np.nan, 1, 0), (1, np.nan, 0), (1, 2, np.nan)]
    assert np.isnan(evaluate(points)[0][:, 0]).all()


@pytest.mark.parametrize(("double", "rtol"), [(True, 1e-14), (False, 1e-5)])
def test_arguments_broadcast_in_either_precision(double, rtol):
    # Sheppard's formula for the orthant.
    rho = np.array([-0.75, 0, 0.5])
    with jax.enable_x64(double):
        found = log_bvn_cdf(np.zeros((2, 1), dtype=int), 0, rho)
    expected = np.log(np.arccos(-rho) / (2 * np.pi))
    np.testing.assert_allclose(found, [expected, expected], rtol=rtol)
