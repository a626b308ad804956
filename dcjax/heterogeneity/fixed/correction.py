"""Choose a correction for the bias of fixed effects, and move the estimates by it."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dcjax.errors import ConvergenceError, Note, SpecificationError, counted
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.search import Solver
from dcjax.heterogeneity.fixed.bias import SHORT, Bias, analytical
from dcjax.heterogeneity.fixed.jackknife import jackknife
from dcjax.heterogeneity.fixed.periods import Clock, clock_of

if TYPE_CHECKING:
    from dcjax.heterogeneity.fixed.problem import FixedProblem

METHODS = {
    "analytical": "analytical",
    "iterated": "analytical, iterated",
    "jackknife": "split-panel jackknife",
}
_CONDITIONAL = (
    "A conditional estimator has no such bias: see conditional_fe_logit, fe_ordered_logit, "
    "conditional_fe_poisson and conditional_fe_exponential."
)
_MOST_STEPS = 60


def _ask(reason: str, more: str = "") -> SpecificationError:
    return SpecificationError(
        f"{reason} {_CONDITIONAL} Or choose for yourself, with bias_correction=None for plain "
        f"maximum likelihood{more}."
    )


def _bias_at(
    problem: FixedProblem, optimum: Optimum, clock: Clock, step: np.ndarray
) -> Bias | None:
    """At the estimates less `step`, which is along the optimum's root. None if it is not finite."""
    assert optimum.root is not None
    with np.errstate(all="ignore"), contextlib.suppress(ConvergenceError, np.linalg.LinAlgError):
        working = optimum.working - optimum.root @ step
        if problem.objective.derivatives(working, optimum.root).finite:
            bias = analytical(problem, working, optimum.root, clock)
            return bias if np.isfinite(bias.step).all() else None
    return None


def _overshoots(before: Bias, after: Bias | None) -> bool:
    """Whether the bias at the corrected estimates is far from the bias that was taken off.

    With strong regressors the plain estimates are so inflated that the formula, evaluated there,
    can carry a slope past zero.
    """
    return after is None or not 0.5 < after.step @ before.step / (before.step @ before.step) < 2


def _iterated(problem: FixedProblem, optimum: Optimum, clock: Clock, first: Bias) -> np.ndarray:
    """The step that equals the bias at its own end (Hahn and Newey 2004), by Broyden's method."""
    step, gap, slopes = 0 * first.step, first.step, -np.eye(len(first.step))
    move = gap / 20  # a cautious start, from which the slope is learnt
    for _ in range(_MOST_STEPS):
        bias = _bias_at(problem, optimum, clock, step + move)
        if bias is None:
            move = move / 4
            continue
        step, change = step + move, bias.step - step - move - gap
        gap, slopes = gap + change, slopes + np.outer(change - slopes @ move, move) / (move @ move)
        if np.linalg.norm(gap) < 1e-7 * np.linalg.norm(step):
            return step
        move = -np.linalg.solve(slopes, gap)
    raise _ask("The bias of these fixed effects is too large to be corrected.")


def corrected(problem: FixedProblem, optimum: Optimum, solver: Solver) -> tuple[Optimum, str]:
    """The estimates less their bias, and what the summary says of that."""
    method, root = problem.settings.bias_correction, optimum.root
    if method is None:
        return optimum, "none"
    # The bias itself can push a dispersion to zero, and it is then of no known size.
    if root is None or (optimum.on_edge.any() and method == "auto"):
        raise _ask("A parameter is on its boundary, where fixed effects have no bias correction.")
    clock, notes = clock_of(problem), list(optimum.notes)
    bias = analytical(problem, optimum.working, root, clock)
    if bias.negligible and method != "jackknife":
        problem.form.state.update(bias.effects)
        return optimum, "none is needed for this likelihood"
    if len(problem.form.absorbed) > 2:
        raise _ask("With more than two ways, fixed effects have no bias correction.")
    if bias.short_share > 0.5:
        short = f"{bias.short_share:.0%} of the information comes from groups of {SHORT} rows or "
        short += "fewer" + " (or twice that in both ways)" * (len(problem.form.absorbed) - 1)
        if method == "auto":
            raise _ask(
                f"{short}. Fixed effects are then badly biased (a logit slope doubles with two "
                "rows), and the correction fails too.",
                ', or with bias_correction="analytical"',
            )
        notes.append(Note(f"{short}, where the correction is unreliable. {_CONDITIONAL}"))

    after, shift = None, root @ bias.step
    if method == "jackknife":
        shift = jackknife(problem, optimum, clock, solver)
        if clock.column is None:
            notes.append(Note("With no `time`, each group was halved in the order of its rows."))
    elif method != "iterated":
        after = _bias_at(problem, optimum, clock, bias.step)
        if not _overshoots(bias, after):
            method = "analytical"
        elif method == "auto":
            method = "iterated"
        else:
            notes.append(Note('The correction overshoots. Try bias_correction="iterated".'))
    if method == "iterated":
        after, shift = None, root @ _iterated(problem, optimum, clock, bias)

    at = problem.objective.derivatives(optimum.working - shift, root)
    if not at.finite or np.linalg.eigvalsh(-at.hessian).min(initial=1) <= 0:
        raise _ask("The bias of these fixed effects is too large to be corrected.")
    root = root @ np.linalg.inv(np.linalg.cholesky(-at.hessian)).T
    optimum = replace(
        optimum, working=optimum.working - shift, root=root, notes=notes, corrected=True
    )
    settle_on(problem, optimum, after)
    lags = f", with {counted(clock.lags, 'lag')}" * (clock.lags > 0 and method != "jackknife")
    return optimum, METHODS[method] + lags


def settle_on(problem: FixedProblem, optimum: Optimum, bias: Bias | None = None) -> None:
    """Keep the effects' bias at the corrected estimates, and move the objective's maximum there.

    Sandwiches and resampling then treat those estimates as they do any others.
    """
    objective, working = problem.objective, optimum.working
    assert optimum.root is not None
    bias = bias or analytical(problem, working, optimum.root, clock_of(problem))
    problem.form.state.update(bias.effects)
    problem.form.lagged = None if bias.lagged is None else (problem.sample, bias.lagged)
    at = objective.gradient(working)
    objective.tilt = np.where(problem.held, 0, at.gradient) / objective.weight
    objective.level = (at.value - optimum.loglik) / objective.weight - objective.tilt @ working
