"""A latent y* = index + sigma e, with e standard normal, that is seen only in part.

Reference: Greene, Econometric Analysis, 8th ed., chapter 19.
"""

import math
import numbers
from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

import dcjax as dc
from dcjax.special import inverse_mills

from .least_squares import regress_roughly
from .linear import linear

Designs = Mapping[str, np.ndarray]

# A larger fit takes its first steps on a subsample, which costs less than least squares on all.
_MANY_ROWS = 2**18


@dc.register
def tobit(lower: float | None = 0, upper: float | None = None) -> dc.Likelihood:
    """Censored regression: y is y* between the limits, and otherwise the limit that y* passed.

    A value beyond a limit counts as censored at that limit.
    """
    low, high = _limits("tobit", lower, upper)

    @dc.likelihood(outcome=dc.continuous, error_scale="sigma", sigma=dc.Positive())
    def tobit(y: Array, index: Array, sigma: Array) -> Array:
        # By symmetry one call serves both limits.
        limit, side = jnp.where(y >= high, high, y), jnp.where(y >= high, -1, 1)
        z = (jnp.where(y <= low, low, limit) - index) / sigma
        density = dc.special.log_normal_pdf(z) - jnp.log(sigma)
        return jnp.where((y > low) & (y < high), density, dc.special.log_ndtr(side * z))

    @tobit.prediction("mean", lower=low, upper=high)
    def mean(index: Array, sigma: Array) -> Array:
        total = jnp.exp(_log_mass(low, high, index, sigma)) * _mean_within(low, high, index, sigma)
        for limit, side in ((low, 1), (high, -1)):
            if math.isfinite(limit):
                total += limit * dc.special.ndtr(side * (limit - index) / sigma)
        return total

    @tobit.requires(
        f"Every value is censored, so none lies between {low:g} and {high:g} to give `sigma`. "
        'Set the limits with dc.model("tobit", lower=..., upper=...), or use a probit.'
    )
    def some_uncensored(y: np.ndarray) -> np.bool_:
        return ((y > low) & (y < high)).any()

    @tobit.start
    def start(y: np.ndarray, weights: np.ndarray | None, designs: Designs) -> dict[str, Any]:
        y = np.clip(y, low, high)
        if len(y) > _MANY_ROWS:
            return _start(y, weights, designs)
        return _censored_start(low, high, y, weights, designs["index"])

    @tobit.sampler
    def sampler(key: Array, index: Array, sigma: Array) -> Array:
        return jnp.clip(index + sigma * jax.random.normal(key), low, high)

    return _with_predictions(tobit, low, high)


@dc.register
def truncated_regression(lower: float | None = 0, upper: float | None = None) -> dc.Likelihood:
    """Truncated regression: a row is in the sample only if y* lies between the limits."""
    low, high = _limits("truncated_regression", lower, upper)

    @dc.likelihood(outcome=dc.continuous, error_scale="sigma", sigma=dc.Positive())
    def truncated(y: Array, index: Array, sigma: Array) -> Array:
        density = linear(y, index, sigma) - _log_mass(low, high, index, sigma)
        return jnp.where(inside(y), density, -math.inf)

    @truncated.requires(
        f"A truncated outcome lies strictly between its limits, {low:g} and {high:g}. Drop those "
        'rows, set the limits with dc.model("truncated_regression", lower=..., upper=...), or use '
        '"tobit" if the values are censored.'
    )
    def inside(y: Any) -> Any:
        return (y > low) & (y < high)

    @truncated.prediction("mean", lower=low, upper=high)
    def mean(index: Array, sigma: Array) -> Array:
        return _mean_within(low, high, index, sigma)

    @truncated.sampler
    def sampler(key: Array, index: Array, sigma: Array) -> Array:
        return index + sigma * _draw_between(key, (low - index) / sigma, (high - index) / sigma)

    truncated.start(_start)
    return _with_predictions(truncated, low, high)


@dc.register
@dc.likelihood(outcome=(dc.lower_limit, dc.upper_limit), error_scale="sigma", sigma=dc.Positive())
def interval_regression(y: tuple[Array, Array], index: Array, sigma: Array) -> Array:
    """y* is known to lie between two limits. A missing one is open, and equal ones are y*."""
    low, high = y
    point = low == high
    # An interval of no width has no mass, so the unused branch gets an open one.
    limits = (low, jnp.where(point, math.inf, high))
    mass = dc.special.log_ndtr_diff(*(_standardised(limit, index, sigma) for limit in limits))
    return jnp.where(point, linear(jnp.where(point, low, 0), index, sigma), mass)


@interval_regression.prediction("latent_mean")
@interval_regression.prediction("mean")
def latent_mean(index: Array) -> Array:
    return index


@interval_regression.requires(
    "The lower limit comes first, as in `low + high ~ x`, and may not exceed the upper."
)
def _in_order(y: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return y[0] <= y[1]


@interval_regression.requires("A row with no finite limit says nothing. Drop those rows.")
def _bounded(y: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return np.isfinite(y[0]) | np.isfinite(y[1])


@interval_regression.start
def _interval_start(
    y: tuple[np.ndarray, np.ndarray], weights: np.ndarray | None, designs: Designs
) -> dict[str, Any]:
    ends = np.array(y)
    low, high = np.where(np.isfinite(ends), ends, ends[::-1])
    return _start((low + high) / 2, weights, designs)


def _limits(name: str, lower: Any, upper: Any) -> tuple[float, float]:
    """The settings as numbers, infinite where there is no limit."""
    for setting, value in (("lower", lower), ("upper", upper)):
        number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if value is not None and (not number or math.isnan(value)):
            raise dc.SpecificationError(
                f"`{setting}` of `{name}` must be a number, or None for no limit, not {value!r}. "
                'For censoring limits that vary by row, use "interval_regression".'
            )
    low = -math.inf if lower is None else float(lower)
    high = math.inf if upper is None else float(upper)
    if low >= high:
        raise dc.SpecificationError(
            f"`{name}` needs lower < upper, but has {low:g} and {high:g}. `lower` is 0 unless it "
            "is set: pass lower=None for an upper limit alone."
        )
    if math.isinf(low) and math.isinf(high):
        raise dc.SpecificationError(f'`{name}` has no limit. Set one, or use the model "linear".')
    return low, high


def _with_predictions(model: dc.Likelihood, low: float, high: float) -> dc.Likelihood:
    model.prediction("latent_mean")(latent_mean)

    @model.prediction("conditional_mean", lower=low, upper=high)
    def conditional_mean(index: Array, sigma: Array) -> Array:
        return _mean_within(low, high, index, sigma)

    @model.prediction("probability", lower=0, upper=1)
    def probability(index: Array, sigma: Array) -> Array:
        return jnp.exp(_log_mass(low, high, index, sigma))

    return model


def _start(y: np.ndarray, weights: np.ndarray | None, designs: Designs) -> dict[str, Any]:
    if len(y) > _MANY_ROWS:
        return {"index": y.mean(), "sigma": y.std()}
    design = designs["index"]
    coefficients = regress_roughly(design, y, weights)
    variance = np.average((y - design @ coefficients) ** 2, weights=weights)
    return {"index": coefficients, "sigma": math.sqrt(variance)}


def _censored_start(
    low: float, high: float, y: np.ndarray, weights: np.ndarray | None, design: np.ndarray
) -> dict[str, Any]:
    """Least squares over the uncensored share, which is consistent for normal regressors.

    Reference: Greene, Econometrica 49 (1981).
    """

    def average(values: np.ndarray) -> float:
        return float(np.average(values, weights=weights))

    normal = NormalDist()
    below, above = average(y == low), average(y == high)
    inside = 1 - below - above
    # Match y to a censored normal with the same shares at the limits, for the moments of y*.
    a, b = normal.inv_cdf(below) if below else -40, -normal.inv_cdf(above) if above else 40
    first = a * below + b * above + normal.pdf(a) - normal.pdf(b)
    second = a**2 * below + b**2 * above + inside + a * normal.pdf(a) - b * normal.pdf(b)
    deviations = y - (level := average(y))
    variance = average(deviations**2) / (second - first**2)
    level -= first * math.sqrt(variance)
    coefficients = regress_roughly(design, level + deviations / inside, weights)
    explained = design @ coefficients - level
    # With other regressors the difference can be negative, so the residuals give it a floor.
    floor = average((deviations - inside * explained) ** 2)
    sigma = math.sqrt(max(variance - average(explained**2), floor))
    return {"index": coefficients, "sigma": sigma}


# The normal distribution between limits.


def mean_above(limit: Array | float, index: Array, sigma: Array) -> Array:
    """E[y* | y* > limit]."""
    x = (index - limit) / sigma
    # Far below the limit, x + ratio cancels to nothing. It equals -ratio' / ratio, which does not.
    left = jnp.where(x > 0, 0.0, x)
    ratio, slope = jax.jvp(inverse_mills, (left,), (jnp.ones_like(left),))
    return jnp.where(x > 0, index + sigma * inverse_mills(x), limit - sigma * slope / ratio)


def _standardised(limit: Array, index: Array, sigma: Array) -> Array:
    # Dividing an open end by sigma would make the derivatives NaN.
    is_open = jnp.isinf(limit)
    return jnp.where(is_open, limit, (jnp.where(is_open, 0, limit) - index) / sigma)


def _log_mass(low: float, high: float, index: Array, sigma: Array) -> Array:
    """log P(low < y* < high)."""
    if math.isinf(low) or math.isinf(high):
        return dc.special.log_ndtr((index - low if math.isinf(high) else high - index) / sigma)
    return dc.special.log_ndtr_diff((low - index) / sigma, (high - index) / sigma)


def _mean_within(low: float, high: float, index: Array, sigma: Array) -> Array:
    """E[y* | low < y* < high]."""
    if math.isinf(high):
        return mean_above(low, index, sigma)
    if math.isinf(low):
        return -mean_above(-high, -index, sigma)
    # By symmetry, make the lower limit the one that is nearer to the index.
    side = jnp.where(2 * index < low + high, 1, -1)
    near, far = jnp.where(side > 0, low, -high), jnp.where(side > 0, high, -low)
    # The mean above `near` is a mixture of the one that is wanted and the mean above `far`.
    log_odds = dc.special.log_ndtr((side * index - far) / sigma)
    log_odds -= _log_mass(low, high, index, sigma)
    above, beyond = mean_above(near, side * index, sigma), mean_above(far, side * index, sigma)
    return side * (above - jnp.exp(log_odds) * (beyond - above))


def _draw_between(key: Array, a: Array, b: Array) -> Array:
    """A standard normal between a and b, by inverting log Phi so that no tail is too far."""
    side = jnp.where(a + b > 0, -1, 1)
    a, b = jnp.where(side > 0, a, -b), jnp.where(side > 0, b, -a)
    share = jnp.log(jax.random.uniform(key)) + dc.special.log_ndtr_diff(a, b)
    target = jnp.logaddexp(dc.special.log_ndtr(a), share)
    z = jnp.where(target > -700, ndtri(jnp.exp(target)), -jnp.sqrt(-2 * target))
    for _ in range(3):  # Newton's method finishes the rough inverse that is used past underflow
        z -= (dc.special.log_ndtr(z) - target) / inverse_mills(z)
    return side * z
