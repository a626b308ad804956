"""Look for another maximum along one parameter."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dcjax.engine.objective import Objective
from dcjax.errors import SpecificationError
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.problem import Problem
from dcjax.estimation.split import SplitProblem
from dcjax.solvers.climb import Subspace, newton
from dcjax.solvers.progress import Log
from dcjax.solvers.trust_region import Quadratic, maximise

_SHARES = (0.01, 0.05, 0.15, 0.325, 0.5, 0.675, 0.85, 0.95, 0.99)
_ROWS = 8_192  # enough to show the shape of the profile


def _profile(
    problem: Problem, objective: Objective, working: np.ndarray, at: int, values: Sequence[float]
) -> tuple[list[np.ndarray], list[float]]:
    """Points on the profile and their heights, exact enough to tell where it rises."""
    natural = problem.natural(working)
    scanned = np.arange(len(natural)) == at
    others, slope, last = problem.basis(problem.held | scanned), 0 * working, natural[at]
    points, heights = [working], [objective.value(working)]
    for value in values:
        held = problem.layout.unconstrain(np.where(scanned, value, natural))
        start = np.where(scanned, held, points[-1] + slope * (value - last))
        space = Subspace(objective, start, others)
        derivatives = space.derivatives(space.zero)
        if not derivatives.finite:
            continue
        x, model = space.zero, Quadratic(derivatives)
        # Most points lie below the last, even with twice the gain that a Newton step promises.
        if not (model.concave and derivatives.value + model.decrement < heights[-1]):
            found = maximise(space.derivatives, x, derivatives, Log(15), handover=1e-4)
            x, model = found.x, found.model
        point = space.working(x + model.newton_step() if model.concave else x)
        slope, last = (point - points[-1]) / (value - last), value
        points.append(point)
        heights.append(model.at.value + model.concave * model.decrement / 2)
    return points, heights


def higher_maximum(
    problem: Problem, optimum: Optimum, name: str, values: Sequence[float] | None
) -> pd.Series | None:
    if not problem.maximises:
        raise SpecificationError(f"`{problem.title}` has no likelihood to scan.")
    layout, at = problem.layout, problem.layout.position(name)
    if problem.held[at]:
        return None
    if values is None:
        lower, upper = layout.each("lower")[at], layout.each("upper")[at]
        if np.isinf(upper - lower):
            raise SpecificationError(f"The range of `{name}` has no end, so give `values`.")
        values = [lower + share * (upper - lower) for share in _SHARES]
    natural, objective = problem.natural(optimum.working), problem.objective
    rough, size = objective.pilot or objective, problem.census.used
    by_row = objective.units == size and not isinstance(problem, SplitProblem)
    if size > 2 * _ROWS and by_row and not problem.generated:
        # At random, since data are often sorted by an outcome.
        rows = np.zeros(size, dtype=bool)
        rows[np.random.default_rng(0).choice(size, _ROWS, replace=False)] = True
        rough = problem.on_rows(rows).objective
    best, top = None, optimum.loglik + 1e-3
    with np.errstate(all="ignore"):
        for side in (-1, 1):
            beyond = [value for value in sorted(values)[::side] if side * (value - natural[at]) > 0]
            points, heights = _profile(problem, rough, optimum.working, at, beyond)
            # Another peak shows as a point of the profile that is higher than the one before it.
            padded = np.array([np.inf, *heights[1:], -np.inf])
            for peak in np.flatnonzero((padded[1:-1] > padded[:-2]) & (padded[1:-1] >= padded[2:])):
                climb = newton(
                    Subspace(objective, points[peak + 1], problem.basis(problem.held)), Log(100)
                )
                if climb is not None and climb.value > top:
                    best, top = climb.working, climb.value
    if best is None:
        return None
    found = pd.Series(problem.natural(best), layout.names)[~problem.omitted]
    found.attrs["loglik"] = top
    return found
