"""Directions in which the likelihood has no maximum: it is flat there, or rises for ever.

Nothing here knows a model. At a true maximum the Hessian can be inverted and a further Newton step
leaves it unchanged. Where that fails, the likelihood itself is probed along the failing directions.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dcjax.solvers.climb import Climb
from dcjax.solvers.trust_region import SINGULAR, Quadratic

_DRIFT = 0.3
LOADING = 1e-6


@dataclass(frozen=True)
class Split:
    """The solver's coordinates, times `scale`, as orthonormal weak and firm directions."""

    weak: np.ndarray
    firm: np.ndarray
    scale: np.ndarray

    def onto_weak(self, step: np.ndarray, weak: np.ndarray | None = None) -> np.ndarray:
        weak = self.weak if weak is None else weak
        return weak @ (weak.T @ (step * self.scale)) / self.scale


def split(climb: Climb) -> Split:
    model = climb.solution.model
    at = model.at
    later = climb.space.derivatives(climb.solution.x + model.newton_step())
    later_hessian = later.hessian if later.finite else at.hessian
    # A coordinate that has lost all its curvature is taken out first: scaling would hide it.
    diagonal = at.hessian.diagonal()
    dead = (diagonal == 0) | (
        np.abs(later_hessian.diagonal() - diagonal) > _DRIFT * np.abs(diagonal)
    )
    live = np.ix_(~dead, ~dead)
    rest = Quadratic(at._replace(gradient=at.gradient[~dead], hessian=at.hessian[live]))
    null = rest.curvatures < SINGULAR
    changes, directions = rest.drift(later_hessian[live], among=~null)
    suspects = np.column_stack([rest.axes[:, null], directions[:, changes > _DRIFT]])
    axes = np.zeros((len(dead), len(rest.scale)))
    axes[~dead] = np.linalg.qr(suspects, mode="complete")[0]
    scale = np.full(len(dead), np.median(rest.scale) if len(rest.scale) else 1.0)
    scale[~dead] = rest.scale
    weak = np.column_stack([np.eye(len(dead))[:, dead], axes[:, : suspects.shape[1]]])
    return Split(weak, axes[:, suspects.shape[1] :], scale)


def loads_on(gradients: np.ndarray, weak: np.ndarray, firm: np.ndarray) -> np.ndarray:
    """Which quantities, given by their gradients, change along the weak directions."""
    return np.linalg.norm(gradients @ weak, axis=1) > LOADING * np.linalg.norm(
        gradients @ firm, axis=1
    )


def noticeable(climb: Climb) -> float:
    """A change in the log-likelihood that is small, but is surely not rounding error."""
    objective = climb.space.objective
    magnitude = climb.solution.model.at.magnitude
    return max(1e-4 * min(objective.least_weight, magnitude / objective.units), 1e-11 * magnitude)


def runaway(climb: Climb, parts: Split) -> tuple[np.ndarray | None, np.ndarray | None]:
    """A step along which the likelihood only rises, or else a better point found on the way.

    The solver has been following such a direction, so the path it took points along it.
    """
    x, small = climb.solution.x, noticeable(climb)
    lower = [point.x for point in climb.solution.path if point.value < climb.value - small]
    for earlier in [climb.solution.path[0].x, *lower[-1:]]:
        for multiple in (0.5, 1, 4, 16, 64):
            step = multiple * parts.onto_weak(x - earlier)
            behind = climb.space.value(x - step) - climb.value
            if behind > small:
                return None, x - step
            if behind < -small:
                if climb.space.value(x + step) > climb.value - small / 10:
                    return step, None
                break
    return None, None


def must_diverge(climb: Climb, parts: Split, step: np.ndarray, gradient: np.ndarray) -> bool:
    """Whether the limit is out of reach while the quantity with this gradient stays finite."""
    loadings = gradient @ (climb.space.basis / parts.scale) @ parts.weak
    others = parts.weak @ np.linalg.qr(loadings[:, None], mode="complete")[0][:, 1:]
    without = parts.onto_weak(step, others)
    reached = climb.space.value(climb.solution.x - step + 30 * without)
    return reached < climb.value - noticeable(climb) / 2
