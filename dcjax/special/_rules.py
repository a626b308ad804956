"""Turn closed forms for a function's derivatives into a function JAX can differentiate."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

Terms = Callable[[Array], tuple[Array, ...]]


def differentiable(terms: Terms) -> Callable[[Array, int], tuple[Array, ...]]:
    """`terms(x)` gives a value and its first three derivatives; the result gives those to `order`.

    Differentiating a formula that is accurate in value loses the tails to cancellation. Here each
    differentiation just shifts to the next closed form, and the formula is evaluated only once.
    """
    terms = jax.jit(terms, inline=True)

    @partial(jax.custom_jvp, nondiff_argnums=(1,))
    def up_to(x: Array, order: int) -> tuple[Array, ...]:
        return terms(x)[: order + 1]

    @up_to.defjvp
    def _(order: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
        higher = up_to(primals[0], order + 1) if order < 2 else terms(primals[0])
        return higher[:-1], tuple(derivative * tangents[0] for derivative in higher[1:])

    return up_to


def as_float(x: ArrayLike) -> Array:
    return jnp.asarray(x, jnp.result_type(x, float))


def finite_limit(x: ArrayLike) -> Array:
    """Stand in for an infinite limit, where every distribution function is already 0 or 1.

    Infinity itself would make derivatives NaN, as 0 times infinity.
    """
    x = as_float(x)
    return jnp.where(jnp.isinf(x), jnp.sign(x) * 1e18, x)


def polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """Horner's rule, lowest power first. Unrolled, so that XLA fuses it."""
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total
