"""Maximise a concentrated likelihood."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dcjax.estimation.optimum import Optimum
from dcjax.estimation.problem import Problem
from dcjax.estimation.search import Solver, estimate
from dcjax.heterogeneity.fixed.objective import SETTLED, Concentrated
from dcjax.solvers.progress import Log
from dcjax.solvers.trust_region import Quadratic

_JOINT_STEPS = 14


def _approach(
    objective: Concentrated, start: np.ndarray, basis: np.ndarray, log: Log
) -> np.ndarray | None:
    """Newton steps in parameters and effects together, at one pass each.

    None unless they lead straight to a regular maximum: all else is for the usual search.
    """
    point, earlier = objective.point(start, objective.start(start), None, 1e-2), None
    for _ in range(_JOINT_STEPS):
        at = objective.derivatives_at(point, basis)
        if not at.finite:
            return None
        model = Quadratic(at)
        left = (model.decrement + point.decrement) / max(at.magnitude, 1e-300)
        if model.concave and model.singular:
            return None
        if left < SETTLED or (earlier is not None and left < 1e-13):
            if earlier is not None and model.drift(earlier)[0].max(initial=0) > 0.01:
                return None
            objective.known = [point, point]
            return point.working
        log.record("Newton", point.value, model.decrement + point.decrement)
        move = basis @ model.newton_step() * model.concave
        effects, follow = point.effects + point.curbed(), objective.following(point, move)
        rough = np.clip(left, 1e-7, 1e-2)
        for length in (1, 0.5, 0.125):
            working = point.working + length * move
            trial = objective.point(working, effects + length * follow, point, rough)
            if trial.improves(point):
                break
        else:
            return None
        point, earlier = trial, at.hessian
    return None


def maximise(problem: Problem, solver: Solver) -> Optimum:
    log, problem, objective = Log(100), replace(problem, search=None), problem.objective
    assert isinstance(objective, Concentrated)
    if solver == solver.quiet:
        with np.errstate(all="ignore"):
            near = _approach(objective, problem.starts[0], problem.basis(problem.held), log)
        if near is not None:
            optimum = estimate(problem.starting_at(near), solver)
            return replace(optimum, iterations=log.iterations + optimum.iterations)
    return estimate(problem, solver)
