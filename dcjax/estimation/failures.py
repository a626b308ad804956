"""The errors for a fit that cannot be returned. Each carries the last iterate."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dcjax.diagnosis import nonfinite, separation
from dcjax.errors import (
    BoundaryError,
    ConvergenceError,
    NotFiniteError,
    SeparationError,
    counted,
    listing,
    quoted,
)
from dcjax.estimation.problem import Problem
from dcjax.solvers.climb import Climb, Subspace, newton
from dcjax.solvers.progress import Log
from dcjax.solvers.trust_region import Quadratic


def _iterate(problem: Problem, working: np.ndarray) -> pd.Series:
    return pd.Series(problem.natural(working), problem.layout.names)[~problem.omitted]


def values_at(problem: Problem, working: np.ndarray) -> str:
    params = _iterate(problem, working)
    return listing([f"{name} = {value:.6g}" for name, value in params.items()], 10)


def not_finite(problem: Problem, working: np.ndarray, when: str) -> NotFiniteError:
    def finding(share: Problem) -> tuple[bool, str, str]:
        what, failing = nonfinite.failing_units(share.objective, working, ~problem.held)
        traced, arguments = share.call_on(share.objective, int(failing.argmax()), working)
        cause = nonfinite.cause(traced, arguments, value_failed=what == "The log-likelihood")
        where = f" on {share.describe(failing)}" if failing.any() else ""
        return bool(failing.any()), f"{what} is not finite{where}", cause

    _, what, cause = problem.merged(finding, lambda first, second: first if first[0] else second)
    at = values_at(problem, working)
    return NotFiniteError(f"{what}, {when}: {at}.\n{cause}", _iterate(problem, working))


def not_converged(
    problem: Problem, working: np.ndarray, loglik: float, log: Log, detail: str = ""
) -> ConvergenceError:
    if log.exhausted:
        reason = f"in {counted(log.most, 'iteration')}"
        remedy = "To go on, pass this error's `params` as `start`, or raise `max_iterations`."
    else:
        reason = "because no step raises the likelihood"
        remedy = (
            "Newton's method needs a smooth likelihood: look for abs, max, clipping or a jump, "
            "and for a formula that loses precision. This error's `params` has the last values."
        )
    return ConvergenceError(
        f"`{problem.title}` did not converge {reason}. The log-likelihood is {loglik:.10g} and "
        f"g'H^-1 g is {log.iterations[-1].decrement:.2g}. {detail}{remedy}",
        _iterate(problem, working),
        loglik,
    )


def on_boundary(problem: Problem, working: np.ndarray, loglik: float) -> BoundaryError | None:
    """For a search that ended without a maximum, if it has all but reached an edge."""
    layout = problem.layout
    edges = np.array([layout.each("lower"), layout.each("upper")])
    room = np.abs(layout.each("start") - edges)
    reached = (np.abs(problem.natural(working) - edges) < 1e-4 * room) & ~problem.held
    if not reached.any():
        return None
    limits = [
        f"`{layout.names[at]}` goes to {edges[side, at]:g}" for side, at in np.argwhere(reached)
    ]
    return BoundaryError(
        f"No maximum exists: the likelihood keeps rising as {listing(limits)}, the boundary of "
        "its range, where no standard errors are valid. The model then fits some rows exactly. "
        "Check whether a regressor was made from the outcome, simplify the model, or use "
        "`fixed=`.",
        _iterate(problem, working),
        loglik,
    )


def stopped(problem: Problem, climb: Climb, log: Log) -> ConvergenceError:
    """The most specific reason that can be found for the solver's stopping short."""
    solution, names = climb.solution, problem.layout.names
    if climb.value > 1e9 * max(abs(log.iterations[0].loglik), 1):
        return ConvergenceError(
            f"`{problem.title}` grows without limit, and has reached {climb.value:.3g}. It must "
            "return the log-likelihood, not its negative or a loss.",
            _iterate(problem, climb.working),
            climb.value,
        )
    if error := on_boundary(problem, climb.working, climb.value):
        return error
    if solution.status == "stalled" and solution.undefined_at is not None:
        working = climb.space.working(solution.undefined_at)
        return not_finite(problem, working, "just beyond the highest point reached")
    model = solution.model
    spread = np.linalg.norm(climb.space.basis / model.scale, axis=1)
    moving = np.abs(climb.space.basis @ model.newton_step()) / np.where(spread > 0, spread, 1)
    most = [names[at] for at in np.argsort(-moving)[:4] if moving[at] > moving.max() / 3]
    detail = f"Furthest from settling: {quoted(most)}. " if most else ""
    return not_converged(problem, climb.working, climb.value, log, detail)


def complete_separation(problem: Problem, climb: Climb, least_weight: float) -> SeparationError:
    names, start = problem.layout.names, problem.starts[0]
    constant = np.array([problem.sources.get(at) == () for at in range(len(names))])
    candidates = ~(problem.held | problem.layout.each("constrained") | constant)
    # Rank them by how far they have run, in standard errors at the start.
    space = Subspace(problem.objective, start, problem.basis(problem.held))
    at = space.derivatives(space.zero)
    spread = np.ones(len(names))
    if at.finite:
        model = Quadratic(at)
        whiten = model.axes / np.sqrt(np.maximum(np.abs(model.curvatures), 1e-12))
        spread = np.linalg.norm((space.basis / model.scale) @ whiten, axis=1)
    strength = np.abs(climb.working - start)[candidates] / spread[candidates]
    ranked = np.flatnonzero(candidates)[np.argsort(-strength)].tolist()

    def separates(chosen: Sequence[int]) -> bool:
        dropped = candidates.copy()
        dropped[list(chosen)] = False
        fewer = Subspace(problem.objective, start, problem.basis(problem.held | dropped))
        # Below this, every unit's outcome is more likely than not.
        result = newton(fewer, Log(100), negligible=0.5 * least_weight, handover=1e-6)
        return result is not None and result.solution.status == "vanished"

    chosen = [names[at] for at in separation.sufficient(ranked, separates)] or names
    units = counted(problem.objective.units, problem.unit)
    message = separation.complete_message(chosen, units)
    return SeparationError(message, _iterate(problem, climb.working), climb.value)
