"""Counts: the Poisson and negative binomial models.

Reference: Cameron and Trivedi, Regression Analysis of Count Data, 2nd ed., chapter 3.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import dcjax as dc

# The base count, which `two_part` builds on too. Its mean is exp(index). It is negative binomial
# with variance m + alpha m^2, or Poisson if alpha is None.


def log_probability(y: Array | float, index: Array, alpha: Array | None) -> Array:
    if alpha is None:
        return y * index - jnp.exp(index) - dc.special.log_factorial(y)
    return dc.special.log_negbin(y, index, alpha)


def mean(index: Array) -> Array:
    return jnp.exp(index)


def dispersion(index: Array, alpha: Array | None) -> Array | float:
    """The variance over the mean."""
    return 1.0 if alpha is None else 1 + alpha * mean(index)


def probability_zero(index: Array, alpha: Array | None) -> Array:
    return jnp.exp(-mean(index) if alpha is None else log_probability(0.0, index, alpha))


def draw(key: Array, index: Array, alpha: Array | None) -> Array:
    if alpha is None:
        return _draw_poisson(key, mean(index))
    key, mixing = jax.random.split(key)
    shape = 1 / jnp.where(alpha > 0, alpha, 1)
    factor = jnp.where(alpha > 0, jax.random.gamma(mixing, shape) / shape, 1)
    return _draw_poisson(key, mean(index) * factor)


def _draw_poisson(key: Array, rate: Array) -> Array:
    """JAX's own sampler works in float32, which distorts large counts.

    From a rate of 10 this is the transformed rejection of Hormann (1993), and below it inversion.
    """
    large = jnp.maximum(rate, 10)
    b = 0.931 + 2.53 * jnp.sqrt(large)
    a, envelope = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4)

    def attempt(state: tuple) -> tuple:
        u, v = jax.random.uniform(jax.random.fold_in(key, state[0]), (2,))
        edge = jnp.minimum(u, 1 - u)
        y = jnp.floor((2 * a / edge + b) * (u - 0.5) + large + 0.43)
        # Unlike y log m - m - log y!, this does not cancel for a large count.
        chance = jnp.exp(dc.special.log_negbin(y, jnp.log(large), 0.0))
        rejected = (rate >= 10) & ((y < 0) | (v * envelope > chance * (a / edge**2 + b)))
        return state[0] + 1, rejected, y, u

    # Most attempts succeed. The limit is for rates so large that rounding exceeds their spread.
    state = 0, True, large, jnp.zeros_like(large)
    *_, y, u = jax.lax.while_loop(lambda state: state[1] & (state[0] < 100), attempt, state)
    chances = jnp.exp(-rate) * jnp.cumprod(jnp.append(1, rate / np.arange(1, 48)))
    return jnp.where(rate < 10, jnp.sum(jnp.cumsum(chances) < u), y)


def moments(y: np.ndarray, weights: np.ndarray | None) -> tuple[float, float]:
    """The mean, and variance / mean - 1, kept positive so that `alpha` can start from it."""
    level = np.average(y, weights=weights)
    return level, max(np.average((y - level) ** 2, weights=weights) / level - 1, 0.1)


def declare_predictions(
    model: dc.Likelihood,
    mean: Callable[..., Array],
    variance: Callable[..., Array],
    zero: Callable[..., Array] | None = None,
) -> None:
    """A count with no `zero` is at least one."""
    model.prediction("mean", lower=1 if zero is None else 0)(mean)
    model.prediction("variance", lower=0)(variance)
    if zero is not None:
        model.prediction("probability_zero", lower=0, upper=1)(zero)


def require_whole(model: dc.Likelihood) -> dc.Likelihood:
    remedy = 'It needs whole numbers. For other outcomes use "poisson", which models only the mean.'
    model.requires(remedy)(lambda y: y == np.rint(y))
    return model


@dc.register
@dc.likelihood(outcome=dc.count)
def poisson(y: Array, index: Array) -> Array:
    """Poisson regression with mean exp(index).

    It is consistent whenever that mean is right, so the outcome need not be a whole number.
    """
    return log_probability(y, index, None)


@dc.register
@dc.likelihood(outcome=dc.count, alpha=dc.Positive())
def negbin2(y: Array, index: Array, alpha: Array) -> Array:
    """Negative binomial with mean m = exp(index) and variance m + alpha m^2.

    As with Poisson, its coefficients are consistent whenever that mean is right.
    """
    return log_probability(y, index, alpha)


@dc.register
@require_whole
@dc.likelihood(outcome=dc.count, alpha=dc.Positive())
def negbin1(y: Array, index: Array, alpha: Array) -> Array:
    """Negative binomial with mean m = exp(index) and variance m (1 + alpha)."""
    return log_probability(y, index, alpha * jnp.exp(-index))


declare_predictions(poisson, mean, variance=mean, zero=lambda index: probability_zero(index, None))
declare_predictions(
    negbin2,
    mean,
    variance=lambda index, alpha: mean(index) * dispersion(index, alpha),
    zero=probability_zero,
)
declare_predictions(
    negbin1,
    mean,
    variance=lambda index, alpha: mean(index) * (1 + alpha),
    zero=lambda index, alpha: jnp.exp(negbin1(0.0, index, alpha)),
)
poisson.sampler(lambda key, index: draw(key, index, None))
negbin2.sampler(draw)
negbin1.sampler(lambda key, index, alpha: draw(key, index, alpha / mean(index)))


@poisson.start
def poisson_start(y: np.ndarray, weights: np.ndarray | None) -> dict[str, float]:
    return {"index": np.log(np.average(y, weights=weights))}


@negbin2.start
def negbin2_start(y: np.ndarray, weights: np.ndarray | None) -> dict[str, float]:
    level, excess = moments(y, weights)
    return {"index": np.log(level), "alpha": excess / level}


@negbin1.start
def negbin1_start(y: np.ndarray, weights: np.ndarray | None) -> dict[str, float]:
    level, excess = moments(y, weights)
    return {"index": np.log(level), "alpha": excess}


@poisson.quadrature
def poisson_quadrature(index: Array) -> tuple[Array, float]:
    # The Hessian does not depend on y, so any one outcome gives its expectation.
    return jnp.exp(index), 1.0


@poisson.method
def overdispersion_test(fit: dc.Fit, alternative: str = "negbin2") -> dc.Test:
    """Test that the variance is the mean m, against that of "negbin2" or "negbin1".

    It regresses ((y - m)^2 - y) / m on m, or on a constant, with robust errors. The slope is
    `.alpha`. Reference: Cameron and Trivedi (1990), Journal of Econometrics 46, 347-364.
    """
    if alternative not in ("negbin2", "negbin1"):
        raise dc.SpecificationError(
            'Choose the `alternative` "negbin2", with variance m + alpha m^2, or "negbin1", with '
            f"variance m (1 + alpha), not {alternative!r}."
        )
    # By position, because labels may repeat.
    y, m, weights = fit.outcome.to_numpy(), fit.predict().dropna().to_numpy(), fit.weights
    excess = ((y - m) ** 2 - y) / m
    x = m if alternative == "negbin2" else np.ones(len(y))
    scale = np.average(x**2, weights=weights)
    alpha = float(np.average(x * excess, weights=weights) / scale)
    # These average to the slope, and the error of that average is the slope's robust error.
    test = fit.mean_test(alpha + x * (excess - alpha * x) / scale)
    name = f"Overdispersion test against {alternative}"
    return dc.Test.normal(name, test.statistic, *test.notes, one_sided=True, alpha=alpha)
