"""The standard normal distribution."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dcjax.special._rules import as_float, differentiable, finite_limit, polynomial
from dcjax.special.elementary import LOG_SQRT_2PI, log1mexp

# Laplace's continued fraction gives the hazard phi(z) / Phi(-z) as z + r1, with r_k = k / (z +
# r_{k+1}). These approximate r3 / t in t = 4 / (z + 4) to 7e-16 for all z >= 0: a least squares
# fit of the relative error at 160 Chebyshev points, in 60-digit arithmetic.
# fmt: off
_NUMERATOR = (
    0.7499999999999996, -1.6773472292580558, 4.725787011824878, -5.22665050996446,
    7.506373459639522, -3.9604901385488454, 4.140091117821434, -0.4096427922412858,
    0.9382375703233709, 0.18241098334469633, 0.047459521151663284,
)
_DENOMINATOR = (
    1.0, -3.236462972344612, 8.787512321522296, -13.579032443311926, 18.165387023289203,
    -15.824875530222167, 12.443721573706451, -5.877507582789791, 2.8514096362788064,
    -0.5141679190078643, 0.18078538734938365,
)
# fmt: on


def log_normal_pdf(x: ArrayLike) -> Array:
    """log phi(x), the log density of the standard normal."""
    return -0.5 * jnp.square(x) - LOG_SQRT_2PI


def _convergents(z: Array) -> tuple[Array, ...]:
    """Positive a0 to a3, with r_k = k a_k / a_{k-1}, so that a tail costs one division."""
    t = 4 / (z + 4)
    a3, a2 = t * polynomial(_NUMERATOR, t) * (1 / 3), polynomial(_DENOMINATOR, t)
    a1 = z * a2 + 3 * a3
    return z * a1 + 2 * a2, a1, a2, a3


def _mills(x: Array) -> tuple[Array, ...]:
    """|x|, the hazard there, and the first three tails of its continued fraction."""
    z = jnp.where(x > 0, jnp.minimum(x, 40), -x)  # beyond 40, phi has underflowed to 0
    most = float(jnp.finfo(z.dtype).max) ** 0.5 / 2  # so that its square is finite
    a0, a1, a2, a3 = _convergents(jnp.where(z > most, most, z))
    r1 = a1 / a0
    return z, z + r1, r1, 2 * a2 / a1, 3 * a3 / a2


def _log_ndtr_terms(x: Array) -> tuple[Array, ...]:
    """log Phi(x) + min(x, 0)^2 / 2, then three derivatives of log Phi."""
    z, hazard, r1, r2, r3 = _mills(x)
    density = jnp.exp(log_normal_pdf(z))
    tail = density / hazard
    positive = x > 0
    logarithm = jnp.log1p(jnp.where(positive, -tail, hazard - 1))
    scaled = jnp.where(positive, logarithm, -logarithm - LOG_SQRT_2PI)
    first = jnp.where(positive, density / (1 - tail), hazard)
    # On the left, x + first and the factor in the third derivative would cancel to nothing. The
    # tails of the continued fraction give both directly.
    excess = jnp.where(positive, z + first, r1)
    bend = jnp.where(positive, excess * (excess + first) - 1, r1**2 * r2 * (r3 - r2))
    return scaled, first, -first * excess, first * bend


@differentiable
def _log_ndtr(x: Array) -> tuple[Array, ...]:
    scaled, *derivatives = _log_ndtr_terms(x)
    return scaled - jnp.where(x > 0, 0, x) ** 2 / 2, *derivatives


@jax.jit
def log_ndtr(x: ArrayLike) -> Array:
    """log Phi(x), the log of the standard normal distribution function."""
    return _log_ndtr(as_float(x), 0)[0]


@jax.jit
def inverse_mills(x: ArrayLike) -> Array:
    """phi(x) / Phi(x), with the digits that the quotient would lose in the left tail."""
    return _log_ndtr(as_float(x), 1)[1]


@differentiable
def _ndtr(x: Array) -> tuple[Array, ...]:
    z = jnp.where(jnp.abs(x) > 40, 40, jnp.abs(x))
    (a0, a1, *_), density = _convergents(z), jnp.exp(log_normal_pdf(z))
    tail = density * a0 / (z * a0 + a1)
    return jnp.where(x > 0, 1 - tail, tail), density, -x * density, (x**2 - 1) * density


@jax.jit
def ndtr(x: ArrayLike) -> Array:
    """Phi(x), the standard normal distribution function."""
    return _ndtr(finite_limit(x), 0)[0]


@jax.custom_jvp
def _log_ndtr_ratio(a: Array, b: Array) -> Array:
    """log(Phi(a) / Phi(b)), keeping its relative accuracy as b approaches a."""
    at_a, at_b = _log_ndtr_terms(a), _log_ndtr_terms(b)
    left_a, left_b = jnp.minimum(a, 0), jnp.minimum(b, 0)
    wide = at_a[0] - at_b[0] + (left_b - left_a) * (left_a + left_b) / 2
    # Over a narrow interval, integrate the derivative by the two-point Hermite rule.
    width = b - a
    correction = (at_a[2] - at_b[2]) / 10 + width * (at_a[3] + at_b[3]) / 120
    narrow = -width * ((at_a[1] + at_b[1]) / 2 + width * correction)
    return jnp.where(width < 0.03, narrow, wide)


_log_ndtr_ratio.defjvps(
    lambda tangent, _, a, b: _log_ndtr(a, 1)[1] * tangent,
    lambda tangent, _, a, b: -_log_ndtr(b, 1)[1] * tangent,
)


@jax.jit
def log_ndtr_diff(a: ArrayLike, b: ArrayLike) -> Array:
    """log(Phi(b) - Phi(a)) for a <= b. Either limit may be infinite."""
    a, b = jnp.broadcast_arrays(finite_limit(a), finite_limit(b))
    # By symmetry, work in the left tail, where Phi keeps its relative accuracy.
    right = a + b > 0
    a, b = jnp.where(right, -b, a), jnp.where(right, -a, b)
    return log_ndtr(b) + log1mexp(_log_ndtr_ratio(a, b))
