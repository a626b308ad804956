"""Counts.

Reference: Cameron and Trivedi, Regression Analysis of Count Data, 2nd ed., chapter 3.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import dcjax as dc


@dc.register
@dc.likelihood(outcome=dc.count)
def poisson(y: Array, index: Array) -> Array:
    """Poisson regression with mean exp(index).

    It is consistent whenever that mean is right, so the outcome need not be a whole number.
    """
    return y * index - jnp.exp(index) - dc.special.log_factorial(y)


@poisson.prediction("mean", lower=0)
def poisson_mean(index: Array) -> Array:
    return jnp.exp(index)


@poisson.start
def poisson_start(y: np.ndarray, weights: np.ndarray | None) -> dict[str, float]:
    return {"index": np.log(np.average(y, weights=weights))}


@poisson.quadrature
def poisson_quadrature(index: Array) -> tuple[Array, float]:
    # The Hessian does not depend on y, so any one outcome gives its expectation.
    return jnp.exp(index), 1.0


@poisson.sampler
def poisson_sampler(key: Array, index: Array) -> Array:
    return jax.random.poisson(key, jnp.exp(index))
