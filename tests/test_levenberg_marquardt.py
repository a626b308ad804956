"""Expected values are NIST's certified ones, SciPy's, or those that generated exact data."""

import tomllib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import REFERENCE, needs_reference
from scipy.optimize import least_squares

import dcjax as dc
from dcjax.solvers.least_squares import minimise
from dcjax.solvers.progress import Log

NIST = tomllib.loads((REFERENCE / "nist/problems.toml").read_text()) if REFERENCE else {}
X = np.linspace(0.1, 4, 40)
Y = 2.5 * np.exp(-0.7 * X) + 0.05 * np.random.default_rng(0).normal(size=40)


def solver(fitted, y):
    """From a start to the result and its log, for a model of `y`."""
    both = jax.jit(lambda b: jnp.column_stack([jax.jacfwd(fitted)(b), y - fitted(b)]))

    def solve(start, most=300):
        log = Log(most)
        with jax.enable_x64(True):
            result = minimise(
                lambda b: np.linalg.qr(np.asarray(both(b)), mode="r"),
                lambda b: float(np.sum(np.asarray(both(b))[:, -1] ** 2)),
                np.array(start, dtype=float),
                log,
            )
        return result, log.iterations

    return solve


def by_scipy(residuals, start):
    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
    return least_squares(residuals, start, jac="cs", **tight)


def decay(b):
    return b[0] * jnp.exp(b[1] * X)


@pytest.fixture(scope="module")
def expected():
    return by_scipy(lambda b: b[0] * np.exp(b[1] * X) - Y, [2.0, -1.0])


@needs_reference
@pytest.mark.parametrize("name", NIST)
def test_certified_values_to_eight_digits_from_both_starts(name):
    problem = NIST[name]
    table = np.loadtxt(REFERENCE / "nist" / problem["file"], skiprows=problem["skip_rows"])
    data = dict(zip(problem["columns"], table.T, strict=True))
    for start in ("start1", "start2"):
        values = {f"b{at + 1}": float(value) for at, value in enumerate(problem[start])}
        fit = dc.nls(f"{problem['response']} ~ {problem['model']}", data, start=values)
        np.testing.assert_allclose(fit.params, problem["certified"], rtol=1e-8)


@pytest.mark.parametrize("start", [[1, 0], [0, 0], [100, 2], [1, 10], [1e-9, -1e-9]])
def test_minimum_factor_and_log_agree_with_scipy(start, expected):
    result, iterations = solver(decay, Y)(start)
    assert result.converged
    np.testing.assert_allclose(result.x, expected.x, rtol=1e-8)
    factor = result.root[:-1, :-1]
    np.testing.assert_allclose(factor.T @ factor, expected.jac.T @ expected.jac, rtol=1e-7)
    assert iterations[-1].method == "Levenberg-Marquardt"
    assert iterations[-1].loglik == pytest.approx(-expected.cost, rel=1e-12)


@pytest.mark.parametrize("outcome", [2.0**-200, 2.0**200])
def test_units_change_nothing_on_the_path(outcome):
    # Powers of two rescale without rounding, so the same problem in plain units is the oracle.
    units = np.array([2.0**70, 2.0**-90])
    plain, path = solver(decay, Y)([30, 1])
    scaled, other = solver(lambda b: outcome * decay(b / units), outcome * Y)(units * [30, 1])
    np.testing.assert_allclose(scaled.x / units, plain.x, rtol=1e-12)
    np.testing.assert_allclose([i.decrement for i in other], [i.decrement for i in path], atol=1e-9)


def test_a_redundant_parameter_does_not_wander(expected):
    result, iterations = solver(lambda b: b[0] * jnp.exp(b[1] + b[2] * X), Y)([1, 0, 0])
    a, b, c = result.x
    assert result.converged and len(iterations) < 20
    np.testing.assert_allclose([a * np.exp(b), c], expected.x, rtol=1e-8)
    # The shortest path shares the factor of 2.5 between the two, so neither has to fall.
    assert 1 < a < 2.5 and 0 < b < np.log(2.5)


def test_a_parameter_with_no_effect_stays_where_it_was(expected):
    result, _ = solver(decay, Y)([1, 0, 7])
    np.testing.assert_allclose(result.x, [*expected.x, 7], rtol=1e-8)


@pytest.mark.parametrize("truth", [[2.5, -0.7], [1, 0]])
def test_exact_data_give_back_their_parameters(truth):
    result, _ = solver(decay, truth[0] * np.exp(truth[1] * X))([3, 0.5])
    assert result.converged
    np.testing.assert_allclose(result.x, truth, atol=1e-14, rtol=0)


def test_rounding_error_from_a_large_known_constant_is_not_failure(expected):
    # The outcome is now held to 1e-8, which limits the agreement.
    result, _ = solver(lambda b: 1e8 + decay(b), 1e8 + Y)([1, 0])
    assert result.converged
    np.testing.assert_allclose(result.x, expected.x, rtol=1e-5)


def test_large_residuals_where_undamped_steps_diverge():
    # Brown and Dennis's function. SciPy stops on the sum of squares, so has half the digits.
    t = np.arange(1, 21) / 5

    def fitted(b):
        return (b[0] + t * b[1] - np.exp(t)) ** 2 + (b[2] + b[3] * np.sin(t) - np.cos(t)) ** 2

    start = [25.0, 5, -5, -1]
    result, _ = solver(fitted, np.zeros(20))(start)
    assert result.converged
    np.testing.assert_allclose(result.x, by_scipy(fitted, start).x, rtol=1e-6)


def test_steps_back_from_where_the_model_is_undefined():
    solve = solver(lambda b: b[0] * jnp.log(X - b[1]), 2 * np.log(X - 0.099))
    result, _ = solve([1, -3])
    assert result.converged
    np.testing.assert_allclose(result.x, [2, 0.099], rtol=1e-12)
    assert solve([1, 3])[0].status == "undefined"


def test_running_out_of_iterations_is_not_convergence():
    result, iterations = solver(decay, Y)([100, 2], most=3)
    assert (result.status, result.converged, len(iterations)) == ("exhausted", False, 4)


def test_a_minimum_at_the_edge_of_the_domain_is_not_convergence():
    result, _ = solver(lambda b: jnp.where(b[0] < 1, jnp.nan, b[0] * X), X / 2)([3])
    assert result.status == "stalled"
    assert result.x == pytest.approx([1])
