"""Binary choice: P(y = 1 | x) = F(index).

Reference: Greene, Econometric Analysis, 8th ed., chapter 17.
"""

import math

import jax.numpy as jnp
from jax import Array

import dcjax as dc


@dc.register
@dc.likelihood(outcome=dc.binary, latent_variance=1.0)
def probit(y: Array, index: Array) -> Array:
    """Binary probit: P(y = 1) = Phi(index), with the error variance fixed at one."""
    # By symmetry one call serves both outcomes, and 1 - Phi is never formed.
    return dc.special.log_ndtr((2 * y - 1) * index)


@dc.register
@dc.likelihood(outcome=dc.binary, latent_variance=math.pi**2 / 3)
def logit(y: Array, index: Array) -> Array:
    """Binary logit: the index is the log of the odds that y = 1."""
    return dc.special.log_expit((2 * y - 1) * index)


@dc.register
@dc.likelihood(outcome=dc.binary, latent_variance=math.pi**2 / 6)
def cloglog(y: Array, index: Array) -> Array:
    """Complementary log-log: P(y = 1) = 1 - exp(-exp(index))."""
    # The hazard may overflow on a row with an event, where it is not needed.
    hazard = jnp.exp(jnp.where(y == 1, 0, index))
    return jnp.where(y == 1, dc.special.log_inverse_cloglog(index), -hazard)


@dc.register
@dc.likelihood(outcome=dc.binary, latent_variance=math.pi**2 / 6)
def gompertz(y: Array, index: Array) -> Array:
    """Gompertz, or extreme value: P(y = 1) = exp(-exp(-index)), the mirror image of cloglog."""
    return cloglog(1 - y, -index)


@dc.register
@dc.likelihood(outcome=dc.binary, scale=dc.Index(intercept=False))
def heteroscedastic_probit(y: Array, mean: Array, scale: Array) -> Array:
    """Probit whose error has standard deviation exp(scale): P(y = 1) = Phi(mean / exp(scale)).

    A constant in `scale` could not be told apart from the size of the other coefficients.
    """
    return probit(y, mean * jnp.exp(-scale))


# Predictions follow from any binary likelihood. These two are declared because resampling
# evaluates them very often, and this saves taking a logarithm only to undo it.


@probit.prediction("probability", lower=0, upper=1)
def probit_probability(index: Array) -> Array:
    return dc.special.ndtr(index)


@logit.prediction("probability", lower=0, upper=1)
def logit_probability(index: Array) -> Array:
    return dc.special.expit(index)
