"""The normal linear model.

Reference: Greene, Econometric Analysis, 8th ed., chapter 14.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import dcjax as dc


@dc.register
@dc.likelihood(outcome=dc.continuous, error_scale="sigma", sigma=dc.Positive())
def linear(y: Array, index: Array, sigma: Array) -> Array:
    """y = index + sigma e, with e standard normal.

    The coefficients are those of least squares, and sigma^2 is the mean squared residual.
    """
    return dc.special.log_normal_pdf((y - index) / sigma) - jnp.log(sigma)


@linear.prediction("mean")
def linear_mean(index: Array) -> Array:
    return index


@linear.prediction("variance", lower=0)
def linear_variance(sigma: Array) -> Array:
    return sigma**2


@linear.start
def linear_start(y: np.ndarray, weights: np.ndarray | None) -> dict[str, float]:
    return {"index": y.mean(), "sigma": y.std()}


@linear.quadrature
def linear_quadrature(index: Array, sigma: Array) -> tuple[Array, Array]:
    # The Hessian is quadratic in y, so matching the mean and variance is exact.
    return jnp.stack([index - sigma, index + sigma]), jnp.full(2, 0.5)


@linear.sampler
def linear_sampler(key: Array, index: Array, sigma: Array) -> Array:
    return index + sigma * jax.random.normal(key)
