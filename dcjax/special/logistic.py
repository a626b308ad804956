"""The logistic distribution."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dcjax.special._rules import as_float, differentiable, finite_limit
from dcjax.special.elementary import log1mexp


@differentiable
def _log_expit(x: Array) -> tuple[Array, ...]:
    positive = x > 0
    tail_odds = jnp.exp(jnp.where(positive, -x, x))
    larger = 1 / (1 + tail_odds)
    smaller = tail_odds * larger
    density = smaller * larger
    value = jnp.where(positive, 0, x) - jnp.log1p(tail_odds)
    return value, jnp.where(positive, smaller, larger), -density, density * jnp.tanh(x / 2)


@jax.jit
def log_expit(x: ArrayLike) -> Array:
    """log Lambda(x), where Lambda(x) = 1 / (1 + exp(-x))."""
    return _log_expit(as_float(x), 0)[0]


@jax.jit
def expit(x: ArrayLike) -> Array:
    """Lambda(x), the logistic distribution function."""
    return _log_expit(-as_float(x), 1)[1]


@jax.jit
def log_expit_diff(a: ArrayLike, b: ArrayLike) -> Array:
    """log(Lambda(b) - Lambda(a)) for a <= b. Either limit may be infinite."""
    a, b = finite_limit(a), finite_limit(b)
    # Lambda(b) - Lambda(a) = Lambda(b) Lambda(-a) (1 - exp(a - b)), and no factor cancels.
    return log_expit(b) + log_expit(-a) + log1mexp(a - b)
