"""The negative binomial distribution.

With r = 1 / alpha, its log probability holds log Gamma(y + r) - log Gamma(r) - log y!. Each
argument is stepped up until Stirling's series is exact, and the large parts are cancelled on
paper. What remains never divides by alpha, and takes one exponential and three logarithms.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from dcjax.special._rules import as_float, polynomial
from dcjax.special.elementary import _STIRLING, LOG_SQRT_2PI

_STEPS = 8
_STIRLING_FIRST = tuple((2 * k + 1) * c for k, c in enumerate(_STIRLING))
_STIRLING_SECOND = tuple(2 * k * c for k, c in enumerate(_STIRLING_FIRST))[1:]
# (log(1 + x) - x + x^2 / 2) / x^3 in powers of x, exact to rounding for |x| < _NEAR.
_LOG1P = tuple((-1) ** k / (k + 3) for k in range(16))
_NEAR = 0.125


class _Terms(NamedTuple):
    """The log probability, and its derivatives by the log of the mean and by alpha."""

    value: Array
    mean: Array
    alpha: Array
    mean_mean: Array
    mean_alpha: Array
    alpha_alpha: Array


def _stirling(x: Array) -> tuple[Array, Array, Array]:
    """What Stirling's formula leaves out of log Gamma(1 / x), and two derivatives by x."""
    return (
        x * polynomial(_STIRLING, x**2),
        polynomial(_STIRLING_FIRST, x**2),
        x * polynomial(_STIRLING_SECOND, x**2),
    )


def _log1p_ratios(x: Array, one_plus: Array) -> tuple[Array, Array, Array]:
    """log(1 + x) / x, then (x - log(1 + x)) / x^2 and its derivative."""
    near = jnp.abs(x) < _NEAR
    small, inverse = jnp.where(near, x, 0), 1 / jnp.where(near, 1, x)
    series = polynomial(_LOG1P, small)
    ratio = jnp.where(near, 1 - small * (0.5 - small * series), jnp.log(one_plus) * inverse)
    gap = jnp.where(near, 0.5 - small * series, (1 - ratio) * inverse)
    slope = jnp.where(near, 2 * series - 1 / one_plus, (1 / one_plus - 2 * gap) * inverse)
    return ratio, gap, slope


@jax.custom_jvp
def _vanishing(y: Array, term: Array) -> Array:
    """A term that is 0 at y = 0, without the rounding error that would swamp a tiny mean."""
    return jnp.where(y == 0, 0, term)


_vanishing.defjvps(None, lambda tangent, *_: tangent)


@partial(jax.jit, inline=True)
def _terms(y: Array, log_mean: Array, alpha: Array) -> _Terms:
    mean = jnp.exp(log_mean)
    p = 1 / (1 + alpha * mean)
    damped, residual = mean * p, (y - mean) * p
    shrink = 1 / (1 + _STEPS * alpha)
    stepped = alpha * shrink  # 1 / (r + steps)
    growth, top = 1 + y * stepped, y + 1 + _STEPS
    decay = 1 / growth

    # r log(growth p), which is the whole log probability at y = 0.
    excess = (y * shrink - mean) * p
    ratio, gap, gap_slope = _log1p_ratios(alpha * excess, growth * p)
    lag = _STEPS * y * shrink
    excess_slope = -lag * shrink * p - excess * damped
    bend = 2 * excess_slope * gap + excess * gap_slope * p * (excess - stepped * lag)

    # The logarithm that y multiplies. For a large count it is close to 0, and needs the series.
    x = (mean * (1 - alpha) - top) * p / top
    near = jnp.abs(x) < _NEAR
    x = jnp.where(near, x, 0)
    series = x - x**2 * (0.5 - x * polynomial(_LOG1P, x))
    by_count = jnp.where(near, series, log_mean + jnp.log((1 + (y + _STEPS) * alpha) * p / top))

    # Undo the steps, by Gamma(z + 1) = z Gamma(z).
    product, first, second = jnp.sqrt(decay / top), lag * p, -lag * p * (_STEPS * shrink + damped)
    per_top = growth / top
    for step in range(_STEPS):
        low, high = 1 / (1 + step * alpha), 1 / (1 + (y + step) * alpha)
        product *= (y + 1 + step) * per_top * high * (1 + step * alpha)
        first -= y * low * high
        second += y * low * high * (step * low + (y + step) * high)

    upper, lower = _stirling(stepped * decay), _stirling(stepped)
    remainder = upper[0] - lower[0] - _stirling(1 / top)[0] + _STEPS + 1 - LOG_SQRT_2PI
    slope = decay**2 * upper[1] - lower[1] - y * decay / 2
    curve = decay**2 * (y**2 / 2 - 2 * y * decay * upper[1] + decay**2 * upper[2]) - lower[2]
    first += shrink**2 * slope
    second += shrink**3 * (shrink * curve - 2 * _STEPS * slope)

    return _Terms(
        value=excess * ratio + _vanishing(y, y * by_count + jnp.log(product) + remainder),
        mean=residual,
        alpha=excess**2 * gap + _vanishing(y, first),
        mean_mean=-damped * p * (1 + alpha * y),
        mean_alpha=-damped * residual,
        alpha_alpha=excess * bend + _vanishing(y, second),
    )


def _change(entries: slice, primals: tuple, tangents: tuple, by_mean: Any, by_alpha: Any) -> Any:
    """The chain rule for some entries of `_terms`, given their slopes."""
    y, *rest = primals
    slopes: list[Any] = [None, by_mean, by_alpha]
    if not isinstance(tangents[0], SymbolicZero):  # rare, so it has no closed form
        slopes[0] = jax.jvp(lambda y: _terms(y, *rest)[entries], (y,), (jnp.ones_like(y),))[1]
    moving = [
        [slope * tangent for slope in each]
        for each, tangent in zip(slopes, tangents, strict=True)
        if not isinstance(tangent, SymbolicZero)
    ]
    return tuple(sum(parts[1:], parts[0]) for parts in zip(*moving, strict=True))


# As in `differentiable`, each differentiation shifts to the next closed forms. A Hessian then
# carries its many tangents through a few products, and not through the whole formula.


@jax.custom_jvp
def _with_scores(y: Array, log_mean: Array, alpha: Array) -> tuple[Array, ...]:
    return _terms(y, log_mean, alpha)[:3]


def _with_scores_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    # Without the barrier XLA repeats the formula for each tangent, at up to four times the cost.
    at = jax.lax.optimization_barrier(_terms(*primals))
    by_mean = at.mean, at.mean_mean, at.mean_alpha
    by_alpha = at.alpha, at.mean_alpha, at.alpha_alpha
    return at[:3], _change(slice(3), primals, tangents, by_mean, by_alpha)


@jax.custom_jvp
def _log_negbin(y: Array, log_mean: Array, alpha: Array) -> Array:
    return _terms(y, log_mean, alpha).value


def _log_negbin_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, by_mean, by_alpha = _with_scores(*primals)
    return value, _change(slice(1), primals, tangents, [by_mean], [by_alpha])[0]


_with_scores.defjvp(_with_scores_jvp, symbolic_zeros=True)
_log_negbin.defjvp(_log_negbin_jvp, symbolic_zeros=True)


@jax.jit
def log_negbin(y: ArrayLike, log_mean: ArrayLike, alpha: ArrayLike) -> Array:
    """log P(y) for a count with mean m = exp(log_mean) and variance m + alpha m^2.

    It holds for any y >= 0 and alpha >= 0. At alpha = 0 it is the Poisson log probability.
    """
    return _log_negbin(as_float(y), as_float(log_mean), as_float(alpha))
