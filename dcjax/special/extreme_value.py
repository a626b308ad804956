"""The extreme value distribution."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dcjax.special._rules import as_float, differentiable, polynomial

# (1 - u / (exp(u) - 1) - u / 2) / u^2 in powers of u^2, from the Bernoulli numbers.
_BERNOULLI = (-1 / 12, 1 / 720, -1 / 30240, 1 / 1209600, -1 / 47900160)


@differentiable
def _log_inverse_cloglog(x: Array) -> tuple[Array, ...]:
    # From 7 on every term below underflows to 0, so stopping there changes none of them.
    hazard = jnp.exp(jnp.minimum(x, 7))
    small = hazard < 0.1
    survival = jnp.exp(-hazard)
    event = jnp.where(small, 1, 1 - survival)
    series = hazard / 2 + hazard**2 * polynomial(_BERNOULLI, hazard**2)
    first = jnp.where(small, 1 - series, hazard * survival / event)
    bend = jnp.where(small, series, 1 - first) - hazard
    second = first * bend
    # Where the hazard is small, 1 - exp(-u) = u exp(-u) / first.
    logarithm = jnp.log1p(-jnp.where(small, series, survival))
    value = jnp.where(small, x - hazard - logarithm, logarithm)
    return value, first, second, second * bend - first * (hazard + second)


@jax.jit
def log_inverse_cloglog(x: ArrayLike) -> Array:
    """log(1 - exp(-exp(x))): the log probability of an event whose integrated hazard is exp(x)."""
    return _log_inverse_cloglog(as_float(x), 0)[0]
