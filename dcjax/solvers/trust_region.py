"""Newton's method in a trust region, indifferent to the units of the parameters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from dcjax.engine.objective import Derivatives
from dcjax.solvers.progress import Log

# These apply to eigenvalues of minus the Hessian scaled to a unit diagonal.
_ROUNDING = 1e-12  # cannot be told from zero
SINGULAR = 1e-9  # too small to invert accurately
_CONVEX = -1e-7  # curves upward beyond doubt

_MOST_REJECTIONS = 60

Status = Literal["converged", "stalled", "exhausted", "singular", "vanished"]


def tolerance(magnitude: float) -> float:
    """The g'H^-1 g at which to stop. Its root is the distance left, in standard errors."""
    return min(max(1e-16 * magnitude, 1e-30), 1e-8)


def _noise_tolerance(magnitude: float) -> float:
    """What is accepted instead when rounding error stops all progress."""
    return max(min(1e-10 * magnitude, 1e-6), 1e-20 * magnitude)


class Quadratic:
    """The second-order model at a point, in coordinates divided by `scale`."""

    def __init__(self, at: Derivatives, scale: np.ndarray | None = None) -> None:
        self.at = at
        self.scale = _natural_scale(at) if scale is None else scale
        self.curvatures, self.axes = np.linalg.eigh(-at.hessian / self.scale / self.scale[:, None])
        self.slopes = self.axes.T @ (at.gradient / self.scale)
        self.least = self.curvatures.min(initial=1.0)
        self._safe = np.maximum(np.abs(self.curvatures), _ROUNDING)
        gains = self.slopes**2 / self._safe
        self.decrement = float(gains.sum())
        # Along a flat direction the slope is rounding error. Following it would only wander.
        self.slopes[(self._safe == _ROUNDING) & (gains < tolerance(at.magnitude))] = 0

    @property
    def concave(self) -> bool:
        return self.least > _CONVEX

    @property
    def singular(self) -> bool:
        return bool(np.abs(self.curvatures).min(initial=1.0) < SINGULAR)

    def newton_step(self) -> np.ndarray:
        return self.axes @ (self.slopes / self._safe) / self.scale

    def step_within(self, radius: float) -> np.ndarray:
        """The step of scaled length at most `radius` that gains the most."""
        shifted = self._safe if self.concave else self.curvatures - self.least - 1e-10 * self.least
        step, damping = self.slopes / shifted, 0.0
        if not self.concave and np.linalg.norm(step) < radius:
            # At or near a saddle the slope says nothing, so leave by the axis that curves upward.
            step[0] = np.copysign(np.sqrt(radius**2 - step[1:] @ step[1:]), step[0])
        for _ in range(50):
            length = np.linalg.norm(step)
            if length <= 1.01 * radius:
                break
            # Newton's method on 1 / length, which is almost linear in the damping.
            damping += (length / radius - 1) / ((step / length) ** 2 / (shifted + damping)).sum()
            step = self.slopes / (shifted + damping)
        return self.axes @ step / self.scale

    def drift(
        self, other: np.ndarray, among: np.ndarray | slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """Relative changes from this Hessian to another, and their directions (scaled)."""
        whiten = (self.axes / np.sqrt(self._safe))[:, among]
        change = (other - self.at.hessian) / self.scale / self.scale[:, None]
        sizes, directions = np.linalg.eigh(whiten.T @ change @ whiten)
        return np.abs(sizes), whiten @ directions


def _reach(at: Derivatives) -> float:
    """The scaled length of a step that could change the objective by about its own size."""
    return np.sqrt(max(at.magnitude, 1.0))


def _natural_scale(at: Derivatives) -> np.ndarray:
    """One over a sensible step for each parameter: the root of its curvature, where it has any."""
    scale = np.sqrt(np.abs(at.hessian.diagonal()))
    scale = np.maximum(scale, np.abs(at.gradient) / _reach(at))
    unknown = scale == 0
    if unknown.any():
        # A scale equation does nothing while the mean is 0. Cross derivatives give its units.
        cross = np.abs(at.hessian[unknown])
        guess = (cross[:, ~unknown] / scale[~unknown]).max(axis=1, initial=0)
        guess = np.where(guess > 0, guess, np.sqrt(cross.max(axis=1)))
        scale[unknown] = np.where(guess > 0, guess, 1)
    return scale


class Point(NamedTuple):
    x: np.ndarray
    value: float
    decrement: float


@dataclass
class Solution:
    """Where the solver stopped, and why."""

    x: np.ndarray
    model: Quadratic
    status: Status
    # Whether the Hessian has stopped changing. It never does where a parameter runs to infinity.
    settled: bool = False
    path: list[Point] = field(default_factory=list)
    undefined_at: np.ndarray | None = None  # a point that the last step could not go to

    @property
    def regular(self) -> bool:
        return self.status == "converged" and self.settled and not self.model.singular


def maximise(
    evaluate: Callable[[np.ndarray], Derivatives],
    x: np.ndarray,
    at: Derivatives,
    log: Log,
    *,
    method: str = "Newton",
    handover: float = 0.0,
    negligible: float = 0.0,
    stop_if_singular: bool = False,
    earlier_hessian: np.ndarray | None = None,
    radius: float | None = None,
    accuracy: float = 1e-9,
) -> Solution:
    """Climb from `x`, where the derivatives are `at`.

    Args:
        handover: Stop when g'H^-1 g is below this share of the objective's magnitude.
        negligible: Stop if the objective's magnitude falls below this.
        stop_if_singular: Hand back a badly conditioned problem, for a change of basis.
        earlier_hessian: An approximation near `x`, which may show that the Hessian has settled.
        radius: For a first step that is not Newton's own, if the maximum is known to be near.
        accuracy: Of the last Hessian, so that errors do not depend on the route to the maximum.
    """
    model = Quadratic(at)
    metric, radius = model.scale, radius or _reach(at) / 2
    if model.concave and model.decrement < 4 * at.magnitude:
        radius = max(radius, float(np.linalg.norm(metric * model.newton_step())))
    path, undefined_at = [Point(x, at.value, model.decrement)], None
    previous, singular_steps, region = np.inf, 0, None

    def stop(status: Status) -> Solution:
        return Solution(x, model, status, settled(), path, undefined_at)

    def drift() -> float:
        return np.inf if earlier_hessian is None else model.drift(earlier_hessian)[0].max(initial=0)

    def settled() -> bool:
        return drift() < 0.3

    def finished() -> bool:
        if model.decrement > tolerance(at.magnitude):
            return False
        # Another step would change the Hessian in proportion to its length. Where the change is
        # large, the maximum is not regular, and more steps would not help.
        change = drift() * (model.decrement / previous) ** 0.5 if 0 < previous < np.inf else 0.0
        return not accuracy < change < 1e-6

    while True:
        log.record(method, at.value, model.decrement)
        crawling = model.decrement > 0.9 * previous
        near = model.concave and model.decrement <= _noise_tolerance(at.magnitude)
        if near and (crawling or finished()) and (len(path) > 1 or settled()):
            return stop("converged")
        if model.decrement < handover * at.magnitude:
            return stop("converged")
        if at.magnitude < negligible:
            return stop("vanished")
        if log.exhausted:
            return stop("exhausted")
        singular_steps = singular_steps + 1 if model.singular and crawling and region is None else 0
        if stop_if_singular and singular_steps == 3:
            return stop("singular")

        # The metric remembers larger curvature for a while, or a flat spot would allow any step.
        metric = np.maximum(model.scale, metric / 2)
        region, undefined_at = None, None
        for _ in range(_MOST_REJECTIONS):
            step = model.newton_step()
            if not model.concave or np.linalg.norm(metric * step) > 1.01 * radius:
                region = region or Quadratic(at, metric)
                step = region.step_within(radius)
            length = float(np.linalg.norm(metric * step))
            trial = evaluate(x + step)
            ratio = _gain_ratio(at, trial, step)
            if not trial.finite:
                undefined_at = x + step
            if ratio > 0.01 or (near and not step.any()):
                break
            if near:
                return stop("converged")
            radius = length / (4 if ratio > -100 else 10)
            if radius**2 < 1e-3 * tolerance(at.magnitude):
                return stop("stalled")
        else:
            return stop("stalled")

        if ratio < 0.25:
            radius = length / 3
        elif ratio > 0.75:
            radius = max(radius, 2 * length)
        earlier_hessian, previous = at.hessian, model.decrement
        x, at, model = x + step, trial, Quadratic(trial)
        path.append(Point(x, at.value, model.decrement))


def _gain_ratio(at: Derivatives, trial: Derivatives, step: np.ndarray) -> float:
    """The gain from a step over the gain that was predicted."""
    predicted = at.gradient @ step + step @ at.hessian @ step / 2
    if not trial.finite or not predicted > 0:
        return -np.inf
    gain = trial.value - at.value
    if gain < predicted / 4 and max(predicted, -gain) < 1e-7 * at.magnitude:
        # So small a difference of values may be rounding error. The slopes still measure it.
        gain = (at.gradient + trial.gradient) @ step / 2
    with np.errstate(over="ignore"):
        return float(gain / predicted)
