"""Nonlinear least squares, for a problem whose objective gives each row's residual."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dcjax.diagnosis import rank
from dcjax.engine.objective import Objective
from dcjax.engine.tracing import Bound
from dcjax.errors import DataError
from dcjax.estimation import failures
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.problem import Problem
from dcjax.estimation.search import Solver, unidentified
from dcjax.solvers.least_squares import minimise
from dcjax.solvers.progress import Log, Progress

_ITERATIONS = 5_000


def _half_square(residuals: Any, working: Any, block: Any) -> Any:
    return -(residuals(working, block) ** 2) / 2


def solve(problem: Problem, solver: Solver) -> Optimum:
    """Afterwards the objective is minus half the squares, whose scores are the normal equations."""
    residuals, start, basis = problem.objective, problem.starts[0], problem.basis(problem.held)
    size, weights = basis.shape[1], residuals.weights
    if problem.nobs <= size:
        raise DataError(f"Least squares needs more than {size} rows for {size} parameters.")

    def pieces(x: np.ndarray) -> Iterator[np.ndarray]:
        for units, values, slopes in residuals.scores(start + basis @ x, basis):
            stacked: np.ndarray = np.vstack([-slopes, values])
            roots: Any = 1 if weights is None else np.sqrt(weights[units])
            yield stacked * roots

    def linearise(x: np.ndarray) -> np.ndarray:
        return rank.triangular_root(pieces(x - origin))

    def squares(x: np.ndarray) -> float:
        values = residuals.contributions(start + basis @ (x - origin)) ** 2
        return float(values.sum() if weights is None else values @ weights)

    origin = start @ basis  # the solver sizes its first step by the parameters themselves
    with Progress("Fitting", solver.progress) as progress, np.errstate(all="ignore"):
        most = _ITERATIONS if solver.max_iterations is None else solver.max_iterations
        log = Log(most, solver.verbose, progress)
        found = minimise(linearise, squares, origin, log)
    working = start + basis @ (found.x - origin)
    if found.status == "undefined":
        raise failures.not_finite(problem, working, "at the starting values")
    rss = float(found.root[:, -1] @ found.root[:, -1])
    if not found.converged:
        raise failures.not_converged(problem, working, -rss / 2, log)

    parts = [
        part._replace(contributions=Bound(_half_square, part.contributions))
        for part in residuals.parts
    ]
    problem.objective = Objective(parts, weights)
    whiten, relations = rank.independent(found.root[:-1, :-1], noise=1e-12)
    root, df = basis @ whiten, problem.nobs - whiten.shape[1]
    optimum = Optimum(
        working,
        math.nan,
        log.iterations[-1].decrement,
        log.iterations,
        root,
        np.zeros(len(working), dtype=bool),
        classical=root * math.sqrt(rss / df),
        df=df,
        measures={"rss": rss, "sigma": math.sqrt(rss / df)},
    )
    if not relations:
        return optimum
    norms = np.linalg.norm(found.root[:-1, :-1], axis=0)
    norms, flat = np.where(norms > 0, norms, 1), np.array(list(relations.values()))
    weak = basis @ flat.T / np.linalg.norm(flat * norms, axis=1), basis / norms
    return unidentified(problem, replace(optimum, weak=weak))
