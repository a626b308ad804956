"""Stochastic frontiers: y = index + v - u for production, and index + v + u for cost.

The noise v is normal with standard deviation sigma_v, and the inefficiency u is positive.
Reference: Kumbhakar and Lovell, Stochastic Frontier Analysis (2000), chapters 3 and 4.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import dcjax as dc
from dcjax.special import inverse_mills

from .censored import Designs, mean_above
from .least_squares import regress_roughly

# Each distribution gives, at a residual v - u, the log density and then the mean and standard
# deviation of the normal that, cut off at 0, is the distribution of u given that residual.


def _half_normal(residual: Array, sigma_v: Array, sigma_u: Array) -> tuple[Array, Array, Array]:
    sigma = jnp.sqrt(sigma_v**2 + sigma_u**2)
    z = residual / sigma
    skew = dc.special.log_ndtr(-z * sigma_u / sigma_v)
    log_density = jnp.log(2 / sigma) + dc.special.log_normal_pdf(z) + skew
    return log_density, -z * sigma_u**2 / sigma, sigma_u * sigma_v / sigma


def _exponential(residual: Array, sigma_v: Array, sigma_u: Array) -> tuple[Array, Array, Array]:
    z, ratio = residual / sigma_v, sigma_v / sigma_u
    x = -z - ratio
    usual = dc.special.log_ndtr(x) + ratio * (z + ratio / 2)
    # Those two terms cancel as sigma_u goes to 0. Completing the square removes both.
    stable = dc.special.log_normal_pdf(z) - jnp.log(inverse_mills(jnp.where(x > 0, 0.0, x)))
    return jnp.where(x > 0, usual, stable) - jnp.log(sigma_u), x * sigma_v, sigma_v


# With the mean, variance and third central moment of u / sigma_u.
_ROOT = math.sqrt(2 / math.pi)
_DISTRIBUTIONS = {
    "half_normal": (_half_normal, _ROOT, 1 - _ROOT**2, _ROOT * (2 * _ROOT**2 - 1)),
    "exponential": (_exponential, 1.0, 1.0, 2.0),
}


@dc.register
def stochastic_frontier(distribution: str = "half_normal", cost: bool = False) -> dc.Likelihood:
    """The frontier of Aigner, Lovell and Schmidt (1977).

    Args:
        distribution: "half_normal", with u = sigma_u |e| for a standard normal e, or
            "exponential", where u has mean sigma_u.
        cost: Whether inefficiency raises the outcome.
    """
    if not isinstance(distribution, str) or distribution not in _DISTRIBUTIONS:
        raise dc.SpecificationError(
            f'`distribution` must be "half_normal" or "exponential", not {distribution!r}.'
        )
    if not isinstance(cost, bool | np.bool_):
        raise dc.SpecificationError(
            f"`cost` must be True for a cost frontier or False for production, not {cost!r}."
        )
    composed, mean_u, variance_u, third_u = _DISTRIBUTIONS[distribution]
    side = -1 if cost else 1

    def parts(y: Array, index: Array, sigma_v: Array, sigma_u: Array) -> tuple[Array, Array, Array]:
        # Where sigma_u is fixed at 0, this stand-in gives the limit to rounding error.
        sigma_u = jnp.where(sigma_u == 0, 1e-18 * sigma_v, sigma_u)
        return composed(side * (y - index), sigma_v, sigma_u)

    @dc.likelihood(outcome=dc.continuous, sigma_v=dc.Positive(), sigma_u=dc.Positive())
    def model(y: Array, index: Array, sigma_v: Array, sigma_u: Array) -> Array:
        return parts(y, index, sigma_v, sigma_u)[0]

    @model.prediction("frontier")
    def frontier(index: Array) -> Array:
        return index

    @model.prediction("mean")
    def mean(index: Array, sigma_u: Array) -> Array:
        return index - side * mean_u * sigma_u

    @model.prediction("inefficiency", lower=0)
    def inefficiency(y: Array, index: Array, sigma_v: Array, sigma_u: Array) -> Array:
        """E[u | y], from Jondrow, Lovell, Materov and Schmidt (1982)."""
        return mean_above(0.0, *parts(y, index, sigma_v, sigma_u)[1:])

    @model.prediction("efficiency", lower=0, upper=1)
    def efficiency(y: Array, index: Array, sigma_v: Array, sigma_u: Array) -> Array:
        """E[exp(-u) | y], from Battese and Coelli (1988)."""
        _, centre, spread = parts(y, index, sigma_v, sigma_u)
        x = centre / spread
        right, left = jnp.where(x > 0, x, 0.0), jnp.where(x > 0, 0.0, x)
        log_ratio = dc.special.log_ndtr(right - spread) - dc.special.log_ndtr(right)
        usual = jnp.exp(log_ratio - spread * (right - spread / 2))
        # The same quantity, in a form that does not cancel far beyond the frontier.
        return jnp.where(x > 0, usual, inverse_mills(left) / inverse_mills(left - spread))

    @model.start
    def start(y: np.ndarray, weights: np.ndarray | None, designs: Designs) -> dict[str, Any]:
        """Least squares, corrected by the second and third moments of its residuals."""
        design = designs["index"]
        residuals = side * (y - design @ regress_roughly(design, y, weights))
        second = np.average(residuals**2, weights=weights)
        third = np.average(residuals**2 * residuals, weights=weights)
        variance = variance_u * np.cbrt(third / third_u) ** 2
        share = min(max(variance / second, 0.05), 0.9) if third < 0 else 0.05
        variance = share * second
        sigma_u = math.sqrt(variance / variance_u)
        return {
            "index": regress_roughly(design, y + side * mean_u * sigma_u, weights),
            "sigma_v": math.sqrt(second - variance),
            "sigma_u": sigma_u,
        }

    @model.sampler
    def sampler(key: Array, index: Array, sigma_v: Array, sigma_u: Array) -> Array:
        noise, shortfall = jax.random.split(key)
        draw = jax.random.exponential if distribution == "exponential" else jax.random.normal
        return (
            index + sigma_v * jax.random.normal(noise) - side * sigma_u * jnp.abs(draw(shortfall))
        )

    return model
