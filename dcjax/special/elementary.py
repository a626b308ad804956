"""Logarithms that the distribution functions are built from."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import digamma
from jax.typing import ArrayLike

from dcjax.special._rules import as_float, differentiable, polynomial

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


@differentiable
def _log1mexp(x: Array) -> tuple[Array, ...]:
    event, complement = jnp.exp(x), -jnp.expm1(x)
    odds = event / complement
    second = -odds * (1 + odds)
    value = jnp.where(event > 0.5, jnp.log(complement), jnp.log1p(-event))
    return value, -odds, second, second * (1 + 2 * odds)


@jax.jit
def log1mexp(x: ArrayLike) -> Array:
    """log(1 - exp(x)) for x <= 0: the log probability of the complement of an event."""
    return _log1mexp(as_float(x), 0)[0]


@jax.custom_jvp
def _log_factorial(y: Array) -> Array:
    # Stirling's series is exact to rounding from 9 on, and smaller arguments are stepped up to
    # it. This is three times as fast as `gammaln`, which a count likelihood calls on every pass.
    small = y < 8
    z = jnp.where(small, y + 9, y + 1)
    steps = jnp.where(small, math.prod(y + step for step in range(1, 9)), 1)
    series = polynomial(_STIRLING, 1 / z**2) / z
    return (z - 0.5) * jnp.log(z) - z + LOG_SQRT_2PI + series - jnp.log(steps)


_log_factorial.defjvps(lambda tangent, _, y: digamma(y + 1) * tangent)


@jax.jit
def log_factorial(y: ArrayLike) -> Array:
    """log(y!) = log Gamma(y + 1), for any y > -1."""
    return _log_factorial(as_float(y))
