"""How far other draws would move a simulated maximum.

It takes one pass with a second set of draws. Groups have independent errors, so the differences
between the two sets, group by group, give the variance of their sum.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dcjax.solvers.climb import Climb

_ENOUGH_GROUPS = 1_000
_FLAT = 1e-6


class Error(NamedTuple):
    estimates: float  # the largest in an estimate or in its standard error, as a share of that
    loglik: float


def simulation_error(found: Climb, loadings: list[int]) -> Error:
    objective: Any = found.space.objective
    model, basis, working = found.solution.model, found.space.basis, found.working
    firm = model.curvatures > _FLAT
    whiten = model.axes[:, firm] / model.scale[:, None] / np.sqrt(model.curvatures[firm])
    root = basis @ whiten
    errors = np.linalg.norm(root, axis=1)
    # Near 0 the likelihood is far from quadratic in a spread, and its error means little.
    near = np.abs(working) < 2 * errors * np.sqrt(objective.unit)
    vague = np.isin(np.arange(len(errors)), loadings) & near
    counted = (errors > 0) & ~vague
    # Each row gives a parameter's movement, in standard errors, from a change in the gradient.
    moves = (root[counted] / errors[counted, None]) @ whiten.T

    part = objective.part_of(_ENOUGH_GROUPS)
    first = objective.sweep(working, basis)
    second = part.using(objective.rule.independent(objective.units)).sweep(working, basis)
    done, weights = second.done, objective.lane_weights(second)
    factor = objective.units / done.sum()
    changes = (first.logliks - second.logliks)[done]
    gaps = moves @ (first.scores - second.scores)[:, done] * weights
    # Pooling the two sets would halve the bias, which is of the order of one over the draws.
    excess = np.tanh(changes / 2) * factor
    squares = (gaps**2).sum(axis=1) / 2 * factor + (gaps @ excess) ** 2
    worst = np.sqrt(squares.max(initial=0) / objective.unit)
    if part is objective:  # in a sample large enough to thin, the errors' own error is the less
        variances = np.einsum("ij,jk,ik->i", moves, second.hessian - first.hessian, moves)
        worst = max(worst, np.abs(variances).max(initial=0) / np.sqrt(8))
    changes = changes * weights
    return Error(
        float(worst), float(np.hypot(np.sqrt(changes @ changes / 2 * factor), changes @ excess / 2))
    )
