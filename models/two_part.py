"""Counts whose zeros are missing, or come from a process of their own.

Each form is written once over the base count, which is Poisson where `alpha` is None.

Reference: Cameron and Trivedi, Regression Analysis of Count Data, 2nd ed., chapter 4.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import dcjax as dc

from .count import (
    declare_predictions,
    dispersion,
    draw,
    log_probability,
    mean,
    moments,
    probability_zero,
    require_whole,
)

# Truncated: the base count, given that it is positive.


def log_positive(index: Array, alpha: Array | None) -> Array:
    if alpha is None:
        return dc.special.log_inverse_cloglog(index)
    return dc.special.log1mexp(log_probability(0.0, index, alpha))


def truncated(y: Array, index: Array, alpha: Array | None) -> Array:
    given_positive = log_probability(y, index, alpha) - log_positive(index, alpha)
    return jnp.where(y == 0, -jnp.inf, given_positive)


def truncated_mean(index: Array, alpha: Array | None) -> Array:
    return jnp.exp(index - log_positive(index, alpha))


def truncated_variance(index: Array, alpha: Array | None) -> Array:
    level = truncated_mean(index, alpha)
    return level * (dispersion(index, alpha) - probability_zero(index, alpha) * level)


def truncated_draw(key: Array, index: Array, alpha: Array | None) -> Array:
    # Rejecting zeros could take for ever. Draw how much of the mean the first event uses up.
    key, first = jax.random.split(key)
    used = -jnp.log1p(-jax.random.uniform(first) * jnp.exp(log_positive(index, alpha)))
    if alpha is None:
        return 1 + draw(key, jnp.log(mean(index) - used), None)
    used = jnp.where(alpha > 0, jnp.expm1(alpha * used) / alpha, used)
    # That event adds one to the shape of the mixing gamma, and the wait adds to its rate.
    left = (mean(index) - used) * (1 + alpha) / (1 + alpha * used)
    return 1 + draw(key, jnp.log(left), alpha / (1 + alpha))


# Hurdle and zero-inflated: with some log odds a count, truncated or not, and otherwise zero.


def mixed_variance(log_odds: Array, level: Array, variance: Array) -> Array:
    return dc.special.expit(log_odds) * (variance + dc.special.expit(-log_odds) * level**2)


def mixed_draw(
    key: Array, log_odds: Array, sampler: Callable[..., Array], count: Array, alpha: Array | None
) -> Array:
    key, regime = jax.random.split(key)
    return jnp.where(jax.random.logistic(regime) < log_odds, sampler(key, count, alpha), 0)


def hurdle(y: Array, count: Array, positive: Array, alpha: Array | None) -> Array:
    # The count index may overflow on a row of zero, where it is not needed.
    amount = jnp.where(y == 0, 0, truncated(y, jnp.where(y == 0, 0, count), alpha))
    return dc.special.log_expit(jnp.where(y == 0, -positive, positive)) + amount


def hurdle_mean(count: Array, positive: Array, alpha: Array | None) -> Array:
    return dc.special.expit(positive) * truncated_mean(count, alpha)


def hurdle_variance(count: Array, positive: Array, alpha: Array | None) -> Array:
    return mixed_variance(positive, truncated_mean(count, alpha), truncated_variance(count, alpha))


def hurdle_zero(positive: Array) -> Array:
    return dc.special.expit(-positive)


def inflated(y: Array, count: Array, zero: Array, alpha: Array | None) -> Array:
    base = log_probability(y, count, alpha)
    # P(y) = P(regime, y) / P(regime | y) for either regime. With the likelier, nothing cancels.
    structural = (y == 0) & (zero > base)
    sign = jnp.where(structural, 1, -1)
    joint = dc.special.log_expit(sign * zero) + jnp.where(structural, 0, base)
    return joint - jnp.where(y == 0, dc.special.log_expit(sign * (zero - base)), 0)


def inflated_mean(count: Array, zero: Array) -> Array:
    return dc.special.expit(-zero) * mean(count)


def inflated_variance(count: Array, zero: Array, alpha: Array | None) -> Array:
    return mixed_variance(-zero, mean(count), mean(count) * dispersion(count, alpha))


def inflated_zero(count: Array, zero: Array, alpha: Array | None) -> Array:
    return dc.special.expit(zero) + dc.special.expit(-zero) * probability_zero(count, alpha)


def require_positive(model: dc.Likelihood) -> dc.Likelihood:
    remedy = "A truncated count is at least 1. Drop the zeros, or keep them in a hurdle model."
    model.requires(remedy)(lambda y: y > 0)
    return require_whole(model)


def with_start(model: dc.Likelihood) -> dc.Likelihood:
    @model.start
    def start(y: np.ndarray, weights: np.ndarray | None) -> dict[str, float]:
        positive = y > 0 if weights is None else (y > 0) * weights
        # With no zeros their equation has no finite estimate, and any start will do.
        zeros = np.average(y == 0, weights=weights) or 0.5
        average, excess = moments(y, positive)
        # A positive Poisson count's mean, less its chance of being 1, is the untruncated mean.
        level = max(average - np.average(y == 1, weights=positive), 0.01)
        structural = max(1 - (1 - zeros) * average / level, zeros / 4)
        starts = {
            "index": np.log(level),
            "count": np.log(level),
            "alpha": excess / average,
            "zero": np.log(structural / (1 - structural)),
            "positive": np.log((1 - zeros) / zeros),
        }
        return {name: starts[name] for name in model.kinds}

    return model


@dc.register
@with_start
@require_positive
@dc.likelihood(outcome=dc.count)
def truncated_poisson(y: Array, index: Array) -> Array:
    """A Poisson count with mean exp(index), observed only when it is positive."""
    return truncated(y, index, None)


@dc.register
@with_start
@require_positive
@dc.likelihood(outcome=dc.count, alpha=dc.Positive())
def truncated_negbin2(y: Array, index: Array, alpha: Array) -> Array:
    """A `negbin2` count with mean exp(index), observed only when it is positive."""
    return truncated(y, index, alpha)


@dc.register
@with_start
@require_whole
@dc.likelihood(outcome=dc.count)
def hurdle_poisson(y: Array, count: Array, positive: Array) -> Array:
    """With probability Lambda(positive) a `truncated_poisson` count, and otherwise zero."""
    return hurdle(y, count, positive, None)


@dc.register
@with_start
@require_whole
@dc.likelihood(outcome=dc.count, alpha=dc.Positive())
def hurdle_negbin2(y: Array, count: Array, positive: Array, alpha: Array) -> Array:
    """With probability Lambda(positive) a `truncated_negbin2` count, and otherwise zero."""
    return hurdle(y, count, positive, alpha)


@dc.register
@with_start
@require_whole
@dc.likelihood(outcome=dc.count)
def zero_inflated_poisson(y: Array, count: Array, zero: Array) -> Array:
    """With probability Lambda(zero) a structural zero, and otherwise a Poisson count."""
    return inflated(y, count, zero, None)


@dc.register
@with_start
@require_whole
@dc.likelihood(outcome=dc.count, alpha=dc.Positive())
def zero_inflated_negbin2(y: Array, count: Array, zero: Array, alpha: Array) -> Array:
    """With probability Lambda(zero) a structural zero, and otherwise a `negbin2` count."""
    return inflated(y, count, zero, alpha)


declare_predictions(truncated_negbin2, truncated_mean, truncated_variance)
declare_predictions(hurdle_negbin2, hurdle_mean, hurdle_variance, hurdle_zero)
declare_predictions(zero_inflated_negbin2, inflated_mean, inflated_variance, inflated_zero)
declare_predictions(
    truncated_poisson,
    lambda index: truncated_mean(index, None),
    lambda index: truncated_variance(index, None),
)
declare_predictions(
    hurdle_poisson,
    lambda count, positive: hurdle_mean(count, positive, None),
    lambda count, positive: hurdle_variance(count, positive, None),
    hurdle_zero,
)
declare_predictions(
    zero_inflated_poisson,
    inflated_mean,
    lambda count, zero: inflated_variance(count, zero, None),
    lambda count, zero: inflated_zero(count, zero, None),
)

truncated_poisson.sampler(lambda key, index: truncated_draw(key, index, None))
truncated_negbin2.sampler(truncated_draw)
hurdle_poisson.sampler(
    lambda key, count, positive: mixed_draw(key, positive, truncated_draw, count, None)
)
hurdle_negbin2.sampler(
    lambda key, count, positive, alpha: mixed_draw(key, positive, truncated_draw, count, alpha)
)
zero_inflated_poisson.sampler(lambda key, count, zero: mixed_draw(key, -zero, draw, count, None))
zero_inflated_negbin2.sampler(
    lambda key, count, zero, alpha: mixed_draw(key, -zero, draw, count, alpha)
)


# With a Poisson base the derivatives are linear in a positive y, so its mean can stand for it.


def zero_or_mean(count: Array, log_zero: Array) -> tuple[Array, Array]:
    outcomes = jnp.array([0, truncated_mean(count, None)])
    return outcomes, jnp.array([jnp.exp(log_zero), -jnp.expm1(log_zero)])


truncated_poisson.quadrature(lambda index: (truncated_mean(index, None), 1.0))
hurdle_poisson.quadrature(
    lambda count, positive: zero_or_mean(count, hurdle_poisson(0.0, count, positive))
)
zero_inflated_poisson.quadrature(
    lambda count, zero: zero_or_mean(count, zero_inflated_poisson(0.0, count, zero))
)
