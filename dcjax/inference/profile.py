"""Profile likelihood intervals, for a parameter or any smooth function of the parameters.

A point is on the profile when no move that keeps the function fixed raises the likelihood. The
profile is followed outward from the maximum until the likelihood has fallen far enough.
"""

from __future__ import annotations

from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from dcjax.errors import ConvergenceError
from dcjax.inference.estimated import Estimated
from dcjax.inference.intervals import check_level
from dcjax.inference.quantities import Quantities
from dcjax.solvers.climb import Subspace, newton
from dcjax.solvers.progress import Log, Progress


class Point(NamedTuple):
    working: np.ndarray
    value: float  # of the function
    depth: float  # the root of the likelihood ratio statistic


class Profile:
    def __init__(self, estimated: Estimated, found: Quantities, position: int) -> None:
        estimated.require_likelihood("A profile likelihood", "Use dc.bootstrap(...) for intervals.")
        self.root = estimated.require_regular("A profile likelihood")
        self.estimated, self.name = estimated, found.target.index[position]
        self.top = Point(estimated.optimum.working, found.values[position], 0.0)
        self.function: Callable[[np.ndarray], tuple[float, np.ndarray]]
        self.function = lambda working: tuple(part[position] for part in found.target.at(working))
        bounds = found.target.lower, found.target.upper
        self.bounds = [np.broadcast_to(bound, len(found.values))[position] for bound in bounds]
        slope = found.gradients[position] @ self.root
        self.direction = self.root @ slope / np.linalg.norm(slope)  # one standard error up

    def _settle(self, working: np.ndarray) -> Point | None:
        """The nearby point of the profile, or None if the likelihood is not defined here."""
        for _ in range(30):
            value, gradient = self.function(working)
            slope = gradient @ self.root
            if not np.isfinite(slope).all():
                return None
            level = np.linalg.qr(slope[:, None], mode="complete")[0][:, 1:]
            space = Subspace(self.estimated.problem.objective, working, self.root @ level)
            climb = newton(space, Log(100), handover=1e-14)
            if climb is None:
                return None
            if climb.value - climb.solution.path[0].value < 1e-10:
                fall = max(self.estimated.optimum.loglik - climb.value, 0)
                return Point(working, value, np.sqrt(2 * fall))
            working = climb.working
        return None

    def trace(self, side: int, depth: float) -> tuple[list[Point], float]:
        """Points on one side, and the function's value where they reach `depth`."""
        inside, outside = self.top, None
        points, step = [inside], side * depth * self.direction / 2
        for _ in range(60):
            point = self._settle(inside.working + step)
            if point is None:
                step = step / 2
                continue
            if side * (point.value - inside.value) < 0 and outside is None:
                # A ratio has passed through infinity, and it matters whether that is in reach.
                if point.depth < depth:
                    return points, self.bounds[side > 0]
                step = step / 2
                continue
            points.append(point)
            if abs(point.depth - depth) < 1e-7:
                return points, point.value
            previous = inside
            inside, outside = (point, outside) if point.depth < depth else (inside, point)
            if outside is not None:
                share = (depth - inside.depth) / (outside.depth - inside.depth)
                if len(points) > 12:  # where the secant creeps, bisect
                    share = 0.5 if len(points) % 2 else share
                step = share * (outside.working - inside.working)
                continue
            gain = inside.depth - previous.depth
            if gain < 1e-6 and len(points) > 4:
                return points, self.bounds[side > 0]  # level for ever, or at the edge of its range
            step = min(1.02 * (depth - inside.depth) / max(gain, 1e-9), 3) * (
                inside.working - previous.working
            )
        raise ConvergenceError(f"The profile likelihood of `{self.name}` could not be followed.")

    def curve(self, depth: float, count: int = 12) -> tuple[np.ndarray, np.ndarray]:
        """Values of the function and the profile log-likelihood, out to `depth` on both sides."""
        points = [self.top]
        for side in (-1, 1):
            traced = sorted(self.trace(side, depth)[0], key=lambda point: side * point.value)
            traced = [point for point in traced if point.depth <= depth + 1e-6]
            path, depths = np.array([p.working for p in traced]), [p.depth for p in traced]
            for wanted in np.linspace(0, max(depths), count + 1)[1:]:
                guess = np.array([np.interp(wanted, depths, column) for column in path.T])
                points += filter(None, [self._settle(guess)])
        values, depths = np.array(sorted((point.value, point.depth) for point in points)).T
        return values, self.estimated.optimum.loglik - np.square(depths) / 2


def depth_for(level: float) -> float:
    check_level(level)
    return NormalDist().inv_cdf((1 + level) / 2)


def profile_intervals(estimated: Estimated, found: Quantities, level: float) -> np.ndarray:
    limits = np.full((2, len(found.values)), np.nan)
    with Progress("Profiles", None, len(found.values)) as progress:
        for position, error in enumerate(np.linalg.norm(found.root, axis=1)):
            if error > 0:
                profile = Profile(estimated, found, position)
                limits[:, position] = [profile.trace(side, depth_for(level))[1] for side in (-1, 1)]
            progress.advance()
    return limits
