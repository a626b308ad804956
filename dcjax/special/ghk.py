"""The multivariate normal distribution function, by simulation."""

from __future__ import annotations

import math
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dcjax.special._rules import as_float, differentiable, polynomial
from dcjax.special.normal import _log_ndtr, _mills, log_normal_pdf

# Abramowitz and Stegun, Handbook of Mathematical Functions, 26.2.23: good to 4.5e-4.
_NUMERATOR = (2.515517, 0.802853, 0.010328)
_DENOMINATOR = (1.0, 1.432788, 0.189269, 0.001308)


@differentiable
def _ndtri_exp(y: Array) -> tuple[Array, ...]:
    # By symmetry, find the z >= 0 that leaves the smaller of the two probabilities in its tail.
    positive = y > -math.log(2)
    complement = -jnp.expm1(y)
    log_tail = jnp.where(positive, jnp.log(complement), y)
    root = jnp.sqrt(-2 * log_tail)
    guess = jnp.abs(root - polynomial(_NUMERATOR, root) / polynomial(_DENOMINATOR, root))
    # Reverting three terms of the Taylor series of log Phi raises the error to its fourth power.
    _, hazard, r1, r2, r3 = _mills(-guess)
    newton = (log_normal_pdf(guess) - jnp.log(hazard) - log_tail) / hazard
    z = guess + newton * (1 - newton * r1 * (1 / 2 - newton * r1 * (3 - r2 * (r3 - r2)) / 6))

    _, hazard, r1, r2, _ = _mills(-jnp.abs(z))
    slope = jnp.where(positive, (1 - complement) / complement, 1) / hazard
    # On the left, z - 1 / slope and the factor in the third derivative would cancel to nothing.
    excess = jnp.where(positive, z + 1 / slope, r1)
    bend = jnp.where(positive, 1 - excess / slope, r1 * (r2 - r1))
    x = jnp.where(y == 0, jnp.inf, jnp.where(y == -jnp.inf, y, jnp.where(positive, z, -z)))
    return x, slope, slope**2 * excess, slope**3 * (2 * excess**2 + bend)


@jax.jit
def ndtri_exp(y: ArrayLike) -> Array:
    """The x at which log Phi(x) = y, for y <= 0: the inverse of `log_ndtr`."""
    return _ndtri_exp(as_float(y), 0)[0]


@jax.jit
def _simulate(system: Array, log_uniforms: Array) -> tuple[Array, Array, Array]:
    """The log of the simulated probability, with its gradient and Hessian in `system`.

    The standardised bounds are `system @ inputs`, where the inputs are minus the truncated draws
    and then 1. Each bound depends on earlier draws only. Draws run along the last axis.
    """
    size, draws = log_uniforms.shape
    units = jnp.eye(size, dtype=system.dtype)

    # `responses[j, i]` is the change in bound j when bound i is shifted, and `moves[j, i]` that
    # in draw j. Closed forms in these compile and run far faster than differentiating the loop.
    def step(state: tuple[Array, Array], variable: tuple[Array, ...]) -> tuple[tuple, tuple]:
        (inputs, moves), (at, row, log_uniform) = state, variable
        log_share, hazard, curvature = _log_ndtr((row[:, None] * inputs).sum(axis=0), 2)
        error, first, second = _ndtri_exp(log_uniform + log_share, 2)
        response = units[at][:, None] - jnp.tensordot(row, moves, 1)
        drawn = at < size - 1
        inputs = inputs.at[at].set(jnp.where(drawn, -error, 1))
        moves = moves.at[at].set(jnp.where(drawn, first * hazard, 0) * response)
        bend = jnp.where(drawn, second * hazard**2 + first * curvature, 0)
        return (inputs, moves), (log_share, hazard, curvature, bend, response)

    start = jnp.ones_like(log_uniforms), jnp.zeros((size, size, draws), system.dtype)
    (inputs, moves), (log_shares, hazards, curvatures, bends, responses) = jax.lax.scan(
        step, start, (jnp.arange(size), system, log_uniforms)
    )
    log_weights = log_shares.sum(axis=0)
    largest = jax.lax.stop_gradient(log_weights.max())
    value = largest + jnp.log1p(jnp.expm1(log_weights - largest).mean())
    weights = jnp.exp(log_weights - largest)
    weights = weights / weights.sum()

    scores: Array = reduce(jnp.add, (hazards[j] * responses[j] for j in range(size)))
    gradient = (weights * scores) @ inputs.T
    curvatures = curvatures - bends * (system.T @ scores)
    moments = sum(curvatures[j] * responses[j] * responses[j][:, None] for j in range(size))
    moments = moments + scores * scores[:, None]
    weighted = weights * inputs
    direct = jnp.einsum("ijn,kln->ikjl", moments, weighted[:, None] * inputs)
    through_draws = jnp.einsum("iln,kjn->ikjl", scores[:, None] * weighted, moves)
    hessian = direct - through_draws - through_draws.transpose(2, 3, 0, 1)
    return value, gradient, hessian - gradient[:, :, None, None] * gradient


@jax.custom_jvp
def _with_gradient(system: Array, log_uniforms: Array) -> tuple[Array, Array]:
    return _simulate(system, log_uniforms)[:2]


@_with_gradient.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[tuple, tuple]:
    value, gradient, hessian = _simulate(*primals)
    return (value, gradient), (jnp.vdot(gradient, tangents[0]), jnp.tensordot(hessian, tangents[0]))


@jax.custom_jvp
def _log_probability(system: Array, log_uniforms: Array) -> Array:
    return _simulate(system, log_uniforms)[0]


@_log_probability.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    value, gradient = _with_gradient(*primals)
    return value, jnp.vdot(gradient, tangents[0])


@jax.jit
def log_mvn_cdf(upper: ArrayLike, cov: ArrayLike, uniforms: ArrayLike) -> Array:
    """log P(Z <= upper) for Z ~ N(0, cov), by the Geweke-Hajivassiliou-Keane simulator.

    The simulated probability is unbiased, and smooth in `upper` and `cov` for fixed `uniforms`.
    The result is NaN unless `cov` is positive definite.

    Reference: Train, Discrete Choice Methods with Simulation, 2nd ed., chapter 5.

    Args:
        upper: Shape (d,). A limit of +inf leaves its variable out, at no cost in precision.
        cov: Shape (d, d).
        uniforms: Shape (draws, at least d - 1), strictly between 0 and 1. Column j serves
            variable j, and the last variable needs none. They are constants to differentiation.
    """
    upper, cov, uniforms = as_float(upper), as_float(cov), as_float(uniforms)
    size = upper.size
    if upper.shape != (size,) or cov.shape != (size, size) or not size:
        raise ValueError(
            f"`upper` must have shape (d,) and `cov` shape (d, d), not {upper.shape} and "
            f"{cov.shape}."
        )
    if uniforms.ndim != 2 or not len(uniforms) or uniforms.shape[1] < size - 1:
        raise ValueError(
            f"`uniforms` must have a row for each draw and at least {size - 1} columns, not "
            f"shape {uniforms.shape}."
        )
    # A variable with no limit becomes an independent one whose limit is too far out to matter.
    present = ~jnp.isinf(upper)
    limits = jnp.where(present, upper, 40)
    cov = jnp.where(present & present[:, None], cov, jnp.eye(size, dtype=cov.dtype))
    factor = jnp.linalg.cholesky(cov)
    system = jnp.column_stack([jnp.tril(factor, -1)[:, :-1], limits]) / factor.diagonal()[:, None]
    # The last variable's draw is never used, so any value serves.
    uniforms = jnp.pad(uniforms[:, : size - 1].T, ((0, 1), (0, 0)), constant_values=0.5)
    value = _log_probability(system, jax.lax.stop_gradient(jnp.log(uniforms).astype(system.dtype)))
    return jnp.where((upper == -jnp.inf).any(), -jnp.inf, value)
