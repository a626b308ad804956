"""Binary choice with no distribution assumed for the error.

References: Manski (1975), "Maximum score estimation of the stochastic utility model of choice";
Klein and Spady (1993), "An efficient semiparametric estimator for binary response models".
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import dcjax as dc

from .least_squares import regress

_STARTS = 20


def _best_along(index: np.ndarray, slope: np.ndarray, gains: np.ndarray) -> tuple[float, float]:
    """The best angle t for cos(t) index + sin(t) slope, and the total gain where that is positive.

    Each row is positive over half the circle, so one sort finds the exact maximum.
    """
    enters = (np.arctan2(slope, index) - np.pi / 2) % (2 * np.pi)
    leaves = (enters + np.pi) % (2 * np.pi)
    angles = np.concatenate([enters, leaves])
    order = np.argsort(angles)
    angles, totals = (
        angles[order],
        gains @ (leaves < enters) + np.concatenate([gains, -gains])[order].cumsum(),
    )
    widths = np.diff(angles, append=angles[0] + 2 * np.pi)
    # The middle of the widest best arc, where no row is on the edge.
    best = np.lexsort((widths, np.where(widths > 1e-9, totals.round(9), -np.inf)))[-1]
    return angles[best] + widths[best] / 2, totals[best]


@dc.register
@dc.estimator(outcome=dc.binary, index=dc.Index())
def maximum_score(rows: dc.Rows) -> dc.Solution:
    """The coefficients, of length one, under which index > 0 predicts the most outcomes.

    The search is exact along each great circle, and tries many from several starts.
    """
    x, weights = rows.x["index"], rows.weights / rows.weights.mean()
    start, root = regress(x, 2 * rows.y - 1, weights)
    # Identical rows are merged and sorted, so that their order cannot change the answer.
    distinct, copies = np.unique(x, axis=0, return_inverse=True)
    z, gains = distinct @ root, np.bincount(copies.ravel(), weights * (2 * rows.y - 1))
    z, gains = z[z.any(axis=1)], gains[z.any(axis=1)]
    random, size = np.random.default_rng(rows.seed), x.shape[1]
    centre = np.linalg.solve(root, start)
    best, top = centre, -np.inf
    for attempt in range(_STARTS if len(z) < 20_000 else 3):
        point = centre / np.linalg.norm(centre) + bool(attempt) * random.normal(size=size) / (
            3 * size**0.5
        )
        score, idle = gains @ (z @ point > 0), 0
        while idle < 6 * (size - 1):
            point, towards = np.linalg.qr(np.column_stack([point, random.normal(size=size)]))[0].T
            angle, total = _best_along(z @ point, z @ towards, gains)
            point = np.cos(angle) * point + np.sin(angle) * towards
            score, idle = total, 0 if total > score + 1e-9 else idle + 1
        best, top = (point, score) if score > top + 1e-9 else (best, top)
    beta = root @ best / np.linalg.norm(root @ best)
    note = (
        "Maximum score converges at the cube root of n to a limit that is not normal, so neither "
        "a formula nor the bootstrap gives valid errors. Only ratios of coefficients have a "
        "meaning, and nearby values may score as well."
    )
    share = np.average((x @ beta > 0) == rows.y, weights=weights)
    return dc.Solution({"index": beta}, measures={"score": share}, notes=[note])


# Sums of a normal kernel over all pairs of rows go through a grid, so they cost time and memory
# in proportion to the rows. Cubic splines carry rows to and from it, which keeps five digits.
_GRID, _PER_BANDWIDTH = 4_096, 8
# A hundredth of a row at the mean outcome keeps an isolated row's probability off 0 and 1.
_PRIOR = 0.01


def _nodes(position: Array) -> tuple[Array, Array]:
    """The four grid points around positions in bandwidths, and their cubic spline weights."""
    place = jnp.clip(position * _PER_BANDWIDTH + _GRID / 2, 2, _GRID - 3)
    t = (place - jnp.floor(place))[..., None]
    parts = [(1 - t) ** 3, 3 * t**3 - 6 * t**2 + 4, -3 * t**3 + 3 * t**2 + 3 * t + 1, t**3]
    return jnp.floor(place).astype(int)[..., None] + np.arange(-1, 3), jnp.concatenate(
        parts, -1
    ) / 6


def _smoothed(position: Array, masses: Array) -> Array:
    nodes, shares = _nodes(position)
    grid = jnp.zeros(_GRID).at[nodes].add(shares * masses[:, None])
    # The two splines add a variance of 2/3, which the kernel here leaves out.
    steps, variance = np.arange(-56, 57), _PER_BANDWIDTH**2 - 2 / 3
    kernel = np.exp(-(steps**2) / (2 * variance)) * _PER_BANDWIDTH / variance**0.5
    return jnp.convolve(grid, kernel, mode="same")


def _read(grid: Array | np.ndarray, position: Array) -> Array:
    nodes, shares = _nodes(position)
    return (jnp.asarray(grid)[nodes] * shares).sum(axis=-1)


def _leave_one_out(free: Array, data: Any) -> Array:
    """Each row's log-likelihood under the kernel regression of the other rows on the index."""
    position, y, weights = data["first"] + data["others"] @ free, data["y"], data["w"]
    counts = [
        # Rounding can leave an isolated row slightly less than no neighbours.
        jnp.maximum(_read(_smoothed(position, weights * side), position) - data["own"] * side, 0)
        + _PRIOR * jnp.average(side, weights=weights)
        for side in (1 - y, y)
    ]
    return jnp.log(jnp.where(y == 1, counts[1], counts[0]) / (counts[0] + counts[1]))


def _equations(params: Any, row: Any) -> dict[str, Array]:
    # The scores, made linear around the estimates.
    gap, score = row["at"] - params["index"], row["score"]
    return {"index": score * (1 + score @ gap)}


@dc.register
def klein_spady(bandwidth: float | None = None) -> dc.Likelihood:
    """P(y = 1) = G(index), with G estimated by a kernel and the first coefficient at 1 or -1.

    `bandwidth` is in standard deviations of the index, and is by default n^(-1/5).
    """
    if bandwidth is not None and not bandwidth > 0:
        raise dc.SpecificationError("`bandwidth` must be above 0.")

    @dc.estimator(outcome=dc.binary, index=dc.Index(intercept=False))
    def estimator(rows: dc.Rows) -> dc.Solution:
        return _klein_spady(rows, bandwidth or rows.nobs**-0.2)

    return estimator


def _klein_spady(rows: dc.Rows, bandwidth: float) -> dc.Solution:
    x, y = rows.x["index"], rows.y
    weights = rows.weights * rows.nobs / rows.weights.sum()
    if x.shape[1] < 2 or len(np.unique(x[:, 0])) < 10:
        raise dc.SpecificationError(
            "Klein-Spady needs two regressors or more. The first sets the scale, so it must be "
            "continuous and surely matter."
        )
    means = np.average(x, axis=0, weights=weights)
    start = regress(x - means, y, weights)[0]
    start /= abs(start[0])
    width = bandwidth * np.sqrt(np.average(((x - means) @ start) ** 2, weights=weights))
    scaled = (x - means) / width
    # A row that stands for copies of itself leaves out only one of them.
    own = weights if rows.sampled else np.ones(len(y))
    data = {
        "first": start[0] * scaled[:, 0],
        "others": scaled[:, 1:],
        "y": y,
        "w": weights,
        "own": own,
    }
    fit = dc.mle(
        lambda free, data: data["w"] * _leave_one_out(free, data),
        start[1:],
        data,
        whole_sample=True,
    )
    beta = np.r_[start[0], fit.params]
    if not np.isfinite(beta).all():
        raise dc.DataError("The data do not identify the coefficients of the index.")
    with jax.enable_x64(True):
        scores = np.asarray(jax.jit(jax.jacfwd(_leave_one_out))(beta[1:], data))
        events, everyone = (
            np.asarray(jax.jit(_smoothed)(scaled @ beta, weights * side)) for side in (y, 1)
        )
    centre, share = float(means @ beta), float(np.average(y, weights=weights))

    def probability(index: Array) -> Array:
        position = (index - centre) / width
        return (_read(events, position) + _PRIOR * share) / (_read(everyone, position) + _PRIOR)

    # The outer product stands in for the Hessian, which is rough at this bandwidth.
    arrays = {
        "score": np.column_stack([np.zeros(len(y)), scores]),
        "at": np.broadcast_to(beta, x.shape),
    }
    return dc.Solution(
        {"index": beta},
        _equations,
        arrays,
        np.vstack([np.zeros(len(beta) - 1), regress(scores, y, rows.weights)[1]]),
        normalised={"index": 0},
        measures={"loglik": fit.loglik, "bandwidth": width},
        predictions={"probability": probability},
        notes=[f"The first coefficient is normalised to {beta[0]:g}."],
    )
