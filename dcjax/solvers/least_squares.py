"""Levenberg-Marquardt, indifferent to the units of the parameters and of the outcome.

The damping is chosen through a trust region, as in Moré (1978), "The Levenberg-Marquardt
algorithm: implementation and theory".
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from dcjax.solvers.progress import Log

_EPSILON = float(np.finfo(float).eps)
_FLAT = 1e-13  # a singular value of the Jacobian with unit columns that cannot be told from zero
# These apply to the share of the sum of squares that a Gauss-Newton step would remove. Times the
# degrees of freedom, that is the squared distance to the minimum in standard errors.
_TOLERANCE = 1e-20
_NOISE_TOLERANCE = 1e-10  # accepted instead when rounding error stops all progress
_MOST_REJECTIONS = 60

Status = Literal["converged", "stalled", "exhausted", "undefined"]


class Minimum(NamedTuple):
    """Where the solver stopped, the factor of [J, r] there, and why it stopped."""

    x: np.ndarray
    root: np.ndarray
    status: Status

    @property
    def converged(self) -> bool:
        return self.status == "converged"


def _length(vectors: np.ndarray) -> np.ndarray:
    """Euclidean length down the first axis, without the overflow of squaring."""
    return np.hypot.reduce(vectors, axis=0, initial=0.0)


class _Linear:
    """The linear model of the fitted values at `x`, less the directions in which it is flat."""

    def __init__(self, x: np.ndarray, root: np.ndarray) -> None:
        self.x, self.root = x, root
        self.scale = _length(root[:-1, :-1])
        self.residual = _length(root[:, -1])
        left, values, right = np.linalg.svd(root[:-1, :-1] / np.where(self.scale, self.scale, 1))
        # Along a flat direction the slope is rounding error. Following it would only wander.
        kept = values > _FLAT * values.max(initial=0)
        self.jacobian = values[kept, None] * right[kept] * self.scale
        self.target = root[:-1, -1] @ left[:, kept]
        self.removable = _length(self.target)
        self.share = (self.removable / self.residual) ** 2 if self.residual else 0.0
        # How far the fitted values move when the parameters are rounded.
        self.noise = _EPSILON * _length(self.scale * x)

    def gain(self, rss: float) -> float:
        """The share of the sum of squares that is removed by going to `rss`."""
        return float(1 - (np.sqrt(rss) / self.residual) ** 2)

    @property
    def reach(self) -> float:
        """A first step no larger than the parameters is unlikely to land on a plateau."""
        return max(float(_length(self.scale * self.x)), 1e-3 * float(self.residual))

    def step_within(self, radius: float, metric: np.ndarray) -> tuple[np.ndarray, float]:
        """The best step of scaled length at most `radius`, and the share it should remove."""
        left, values, right = np.linalg.svd(self.jacobian / metric, full_matrices=False)
        target, curvatures = self.target @ left, np.maximum(values, _EPSILON**2) ** 2
        step, damping = values * target / curvatures, 0.0
        for _ in range(50):
            length = _length(step)
            if length <= 1.01 * radius:
                break
            # Newton's method on 1 / length, which is almost linear in the damping.
            damping += (length / radius - 1) / ((step / length) ** 2 / (curvatures + damping)).sum()
            step = values * target / (curvatures + damping)
        change = values * step / self.residual
        return step @ right / metric, change @ (2 * target / self.residual - change)


def minimise(
    linearise: Callable[[np.ndarray], np.ndarray],
    rss: Callable[[np.ndarray], float],
    x: np.ndarray,
    log: Log,
) -> Minimum:
    """Descend from `x` to a local minimum of a sum of squares.

    Convergence says nothing of rank: the last factor shows whether the minimum is unique.

    Args:
        linearise: The square upper triangular factor of [J, r], where J is the Jacobian of the
            fitted values and r the residuals. Points where it is not finite are avoided; if the
            start is one, the status is "undefined".
        rss: The sum of squares alone, which need not be finite.
    """

    def linear(x: np.ndarray) -> _Linear | None:
        root = linearise(x)
        return _Linear(x, root) if np.isfinite(root).all() else None

    x = np.array(x, dtype=float)
    root = linearise(x)
    if not np.isfinite(root).all():
        return Minimum(x, root, "undefined")
    with np.errstate(all="ignore"):  # a trial point may overflow, and is then rejected
        at, status = _descend(linear, rss, _Linear(x, root), log)
    return Minimum(at.x, at.root, status)


def _descend(
    linear: Callable[[np.ndarray], _Linear | None],
    rss: Callable[[np.ndarray], float],
    at: _Linear,
    log: Log,
) -> tuple[_Linear, Status]:
    largest, radius = at.scale, at.reach
    while True:
        log.record("Levenberg-Marquardt", float(-(at.residual**2) / 2), float(at.share))
        if at.share <= _TOLERANCE or at.removable <= at.noise:
            return at, "converged"
        if log.exhausted:
            return at, "exhausted"
        near = at.share <= _NOISE_TOLERANCE or at.removable <= 1e3 * at.noise

        # The metric remembers the largest slopes, or a flat spot would allow any step.
        largest = np.maximum(at.scale, largest)
        metric = np.where(largest, largest, 1)
        rounding = 1e-13 + 10 * at.noise / at.residual
        trial = None
        for _ in range(_MOST_REJECTIONS):
            step, predicted = at.step_within(radius, metric)
            length, x = float(_length(metric * step)), at.x + step
            if np.array_equal(x, at.x):
                break
            gain = at.gain(rss(x))
            ratio = gain / predicted
            if near and max(predicted, -gain) < rounding:
                # So small a difference of sums is rounding error. The slopes still show progress.
                trial, ratio = linear(x), 0.5
                if trial is not None and trial.removable >= at.removable:
                    trial = None
            elif ratio > 1e-4 and predicted > _EPSILON:
                trial = linear(x)
            if not near and -np.inf < ratio < 0.75 and (ahead := trial or linear(x)):
                # A straight step runs up the side of a curved valley. A shorter second step
                # comes back down, which allows far longer strides along it.
                x = x + ahead.step_within(length / 2, metric)[0]
                corrected = at.gain(rss(x)) / predicted
                if corrected > max(ratio, 0.25) and (ahead := linear(x)):
                    trial, ratio = ahead, corrected
            if trial is not None or length <= at.noise or predicted < _TOLERANCE:
                break
            radius = length / (2 if ratio > -1 else 4)
        if trial is None and not near and (largest > 10 * at.scale).any():
            # Slopes from a distant start may be all that holds a parameter back.
            largest, radius = at.scale, at.reach
            continue
        if trial is None:
            return at, "converged" if near else "stalled"

        if ratio < 0.25:
            radius = length / 2
        elif ratio > 0.75:
            radius = max(radius, 2 * length)
        at = trial
