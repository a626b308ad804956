"""Look for another maximum along one parameter."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dcjax.errors import SpecificationError
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.problem import Problem
from dcjax.solvers.climb import Subspace, newton
from dcjax.solvers.progress import Log

_SHARES = (0.01, 0.05, 0.15, 0.325, 0.5, 0.675, 0.85, 0.95, 0.99)
_BLOCKS = 16  # enough rows to show the shape of the profile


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
    ratio = objective.blocks // _BLOCKS
    rough = objective.thinned(2 ** int(np.log2(ratio))) if ratio >= 4 else objective
    others = problem.basis(problem.held | (np.arange(len(natural)) == at))
    best, top = None, optimum.loglik + 1e-3
    with np.errstate(all="ignore"):
        for side in (-1, 1):
            beyond = sorted(
                (v for v in values if side * (v - natural[at]) > 0), key=lambda v: side * v
            )
            points, heights = [optimum.working], [np.inf]
            for value in beyond:
                start = points[-1].copy()
                start[at] = layout.unconstrain(
                    np.where(np.arange(len(natural)) == at, value, natural)
                )[at]
                climb = newton(Subspace(rough, start, others), Log(15), handover=1e-4)
                if climb is not None:
                    points.append(climb.working)
                    heights.append(climb.value + climb.solution.model.decrement / 2)
            # Another peak shows as a point of the profile that is higher than the one before it.
            padded = np.array([*heights, -np.inf])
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
