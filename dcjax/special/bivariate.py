"""The standard bivariate normal distribution.

In coordinates that make the two variables independent, the lines x = a and y = b cut the plane
into four wedges about a vertex at distance R from the origin. One of them opens away from the
origin. Integrating along each ray from the vertex leaves its probability as

    exp(-R^2 / 2) / (2 pi)  times the integral of  g(R cos(angle))  over the wedge's angles,

where angles are measured from the outward direction and g(z) = 1 - z Phi(-z) / phi(z). The
integrand is positive and free of exponentials, so one rule keeps its relative accuracy in every
tail. The other wedges follow from that one and the margins.
"""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dcjax.special._rules import as_float, finite_limit, polynomial
from dcjax.special.normal import _log_ndtr, _log_ndtr_ratio, _mills, log_normal_pdf

# These approximate g(z) / t^2 in t = 4 / (z + 4) to 9e-16 for all z >= -0.25: a least squares
# fit of the relative error at 100 Chebyshev points, in 60-digit arithmetic.
# fmt: off
_NUMERATOR = (
    0.06250000000000006, -0.052890070943611915, 0.1862109763109227, -0.03683815394110113,
    0.17260717993885089, 0.06068986854881086, 0.09946866229681535, 0.06727833807223227,
    0.04659499408137068, 0.02439921089101385, 0.009457978159416527,
)
_DENOMINATOR = (
    1.0, -2.8462411350971415, 5.859357891082282, -7.553073048175673, 7.455106718613901,
    -5.279355623377106, 2.8387114382014342, -1.0809678854348792, 0.2888545138342717,
    -0.046579280389936265, 0.0036653941575680916,
)
# fmt: on
_NODES = 20
_OFFSET = 8.0  # the width in z that the nodes allow for the peak of g


def _arc(radius: Array, gap: Array, length: Array) -> Array:
    """The integral of g(radius cos(angle)) as 1 - tan(angle / 2) goes from `gap` on by `length`."""
    # Far from the origin the integrand has a narrow peak at a right angle, where the gap is 0.
    # Nodes evenly spread in the inverse fourth root of the distance from it resolve every scale.
    distance = gap + _OFFSET / (radius + 1)
    square = jnp.sqrt(1 + length / distance)
    fourth = jnp.sqrt(square)
    span = length / (distance * (square + 1) * (fourth + 1) * fourth)  # 1 - 1 / fourth

    def add(total: Array, rule: Array) -> tuple[Array, None]:
        inverse = 1 / (1 - span * rule[0])
        stretch = inverse**4
        here = gap + distance * (stretch - 1)
        secant = 1 + (1 - here) ** 2  # squared, of half the angle
        ratio = 4 / (radius * here * (2 - here) + 4 * secant)
        t = ratio * secant
        term = t * ratio * polynomial(_NUMERATOR, t) / polynomial(_DENOMINATOR, t)
        return total + rule[1] * stretch * inverse * term, None

    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    rules = jnp.asarray(np.column_stack([(nodes + 1) / 2, weights / 2]), span.dtype)
    return 8 * distance * span * jax.lax.scan(add, jnp.zeros_like(span), rules)[0]


def _wedge(limits: Array, depths: Array, opening: Array) -> Array:
    """The integral of g over a wedge, for which `opening` is the tangent of half the angle.

    Each edge is at the signed distance `limits` from the origin, and the vertex is `depths`
    beyond the edge's nearest point. Both have the two edges on their first axis.
    """
    distances = jnp.abs(limits)
    radius = jnp.hypot(limits[0], depths[0])
    tangents = distances / (radius + depths)
    gaps = depths * (1 + depths / (radius + distances)) / (radius + depths)
    # If both edges are on one side of the outward direction, a single arc runs from the first to
    # the second. The difference of their tangents would lose a thin wedge.
    one_side = (limits[0] < 0) != (limits[1] < 0)
    between = opening * (1 + tangents[0] * tangents[1])
    first = tangents[0] > tangents[1]
    single = jnp.where(jnp.stack([first, ~first]), between, 0)
    arcs = _arc(radius, gaps, jnp.where(one_side, single, tangents))
    return arcs[0] + arcs[1]


def _conditional(a: Array, b: Array, rho: Array) -> tuple[Array, Array, Array]:
    """sqrt(1 - rho^2), then the standardised limit of Y given X = a and of X given Y = b."""
    perfect = jnp.abs(rho) == 1  # taken as the limit from 5e-37 inside
    sigma = jnp.sqrt(jnp.where(perfect, 1e-36, (1 - rho) * (1 + rho)))
    # Written so that b - rho a keeps its digits where it nearly cancels, with |rho| near 1.
    whole = jnp.round(rho)
    rest = jnp.where(perfect, 5e-37 * rho, whole - rho)
    return sigma, (b - whole * a + rest * a) / sigma, (a - whole * b + rest * b) / sigma


@jax.jit
def _terms(x: Array, y: Array, rho: Array) -> tuple[Array, ...]:
    """log Phi2 and its three first derivatives. Probabilities here are relative to Phi(a)."""
    swap = x > y
    a, b = jnp.where(swap, y, x), jnp.where(swap, x, y)
    # At the origin no direction is outward. Any point too near to be told from it will do.
    tiny = math.sqrt(jnp.finfo(a.dtype).tiny)
    origin = jnp.maximum(-a, b) < tiny
    a, b = jnp.where(origin, -tiny, a), jnp.where(origin, -tiny, b)
    sigma, given_a, given_b = _conditional(a, b, rho)  # given_a >= given_b, as a <= b

    # The outward wedge is above b if `above_b`, and above a as well if `above_a`. A thin wedge
    # that only just faces inward is integrated as it is: its complement would cancel.
    above_a = given_b > 0
    above_b = above_a | (given_a > jnp.where(rho < -0.9, 0.2, 0))
    sign_a, sign_b = jnp.where(above_a, -1, 1), jnp.where(above_b, -1, 1)
    turned = sign_a * sign_b * rho
    integral = _wedge(
        jnp.stack([sign_a * a, sign_b * b]),
        jnp.stack([-sign_b * given_a, -sign_a * given_b]),
        jnp.where(turned == 1, 2, 1 + turned) / sigma,
    )

    margin, hazard = _log_ndtr(a, 1)
    density_a, density_b = jnp.exp(log_normal_pdf(given_a)), jnp.exp(log_normal_pdf(given_b))
    wedge = sign_a * sign_b * hazard * density_a * integral
    log_excluded = jnp.where(above_a, _log_ndtr_ratio(-b, a), -jnp.inf)
    share = jnp.where(above_b, wedge - jnp.expm1(log_excluded), hazard * integral)
    log_share = jnp.where(
        above_b & (share > 0.5), jnp.log1p(wedge - jnp.exp(log_excluded)), jnp.log(share)
    )
    value = margin + log_share + jnp.where(above_b, 0, log_normal_pdf(given_a))

    # The derivatives of Phi2 are phi(a) Phi(given_a), its mirror image, and the density. Their
    # exponentials are cancelled against that of Phi2 by hand, since all may underflow.
    joint = jnp.where(above_b, hazard * density_a, 1)
    mills_a, mills_b = 1 / _mills(-jnp.abs(given_a))[1], 1 / _mills(-jnp.abs(given_b))[1]
    inward_a = jnp.where(above_b, hazard, 1 / density_a) * (1 - density_a * mills_a)
    inward_b = hazard * jnp.exp((a - b) * (a + b) / 2) * (1 - density_b * mills_b)
    edge_a = jnp.where(given_a > 0, inward_a, joint * mills_a)
    edge_b = jnp.where(above_a, inward_b, joint * mills_b)
    # XLA stores a quotient. Ending with anything cheaper has it redo the work for every tangent.
    total = jnp.where(above_b, share, integral)
    edge_x, edge_y = jnp.where(swap, edge_b, edge_a), jnp.where(swap, edge_a, edge_b)
    return value, edge_x / total, edge_y / total, joint / (total * sigma)


@jax.custom_jvp
def _with_slopes(a: Array, b: Array, rho: Array) -> tuple[Array, ...]:
    return _terms(a, b, rho)


@_with_slopes.defjvp
def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[tuple, tuple]:
    # Second derivatives are polynomials in the first, so no order needs another quadrature.
    (a, b, rho), (da, db, drho) = primals, tangents
    results = _, slope_a, slope_b, slope_rho = _with_slopes(a, b, rho)
    sigma, given_a, given_b = _conditional(a, b, rho)
    aa = -slope_a * (a + slope_a) - rho * slope_rho
    bb = -slope_b * (b + slope_b) - rho * slope_rho
    ab = slope_rho - slope_a * slope_b
    ar = -slope_rho * (given_b / sigma + slope_a)
    br = -slope_rho * (given_a / sigma + slope_b)
    rr = (slope_rho * rho + slope_rho * given_a * given_b) / sigma**2 - slope_rho**2
    rows = (slope_a, slope_b, slope_rho), (aa, ab, ar), (ab, bb, br), (ar, br, rr)
    return results, tuple(by_a * da + by_b * db + by_rho * drho for by_a, by_b, by_rho in rows)


@jax.custom_jvp
def _log_bvn_cdf(a: Array, b: Array, rho: Array) -> Array:
    return _terms(a, b, rho)[0]


@_log_bvn_cdf.defjvp
def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    value, slope_a, slope_b, slope_rho = _with_slopes(*primals)
    return value, slope_a * tangents[0] + slope_b * tangents[1] + slope_rho * tangents[2]


@jax.jit
def log_bvn_cdf(a: ArrayLike, b: ArrayLike, rho: ArrayLike) -> Array:
    """log P(X <= a, Y <= b) for standard normal X and Y with correlation rho.

    Either limit may be infinite. At rho = -1 or 1 the value is its limit, and beyond them NaN.
    """
    dtype = jnp.result_type(a, b, rho, float)
    a, b, rho = jnp.broadcast_arrays(*(as_float(x).astype(dtype) for x in (a, b, rho)))
    impossible = (a == -jnp.inf) | (b == -jnp.inf) | ((rho == -1) & (a <= -b))
    return jnp.where(impossible, -jnp.inf, _log_bvn_cdf(finite_limit(a), finite_limit(b), rho))
