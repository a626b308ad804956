"""Hausman and McFadden's (1984) test of the independence of irrelevant alternatives."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dcjax.engine.objective import Objective, each_unit
from dcjax.engine.tracing import Bound
from dcjax.errors import ConvergenceError, SpecificationError, quoted, suggestion
from dcjax.estimation.signature import OUTCOME
from dcjax.inference import sandwich
from dcjax.inference.estimated import Estimated
from dcjax.inference.menus import Menus, as_labels
from dcjax.inference.test_result import Test
from dcjax.solvers.climb import Subspace, newton
from dcjax.solvers.progress import Log


def _among(density: Any, kept: tuple[float, ...], working: Any, unit: Any) -> Any:
    """The log probability of a row's outcome, given that it is one of those kept."""
    logliks = jax.nn.log_softmax(density(np.array(kept)[:, None], working, unit))
    return jnp.where(np.array(kept) == unit[OUTCOME], logliks, 0).sum()


def _restricted(estimated: Estimated, dropped: list[Hashable]) -> tuple[Objective, np.ndarray]:
    """The likelihood without those alternatives, and the units that it has."""
    problem, form = estimated.problem, estimated.problem.formulas()
    levels = form.levels or ()
    for label in set(dropped) - set(levels):
        raise SpecificationError(f"There is no alternative `{label}`. {suggestion(label, levels)}")
    if not dropped or len(set(levels) - set(dropped)) < 2:
        raise SpecificationError("Drop at least one alternative, and keep at least two.")
    if problem.sets is None or problem.groups is None:
        kept = tuple(float(at) for at, level in enumerate(levels) if level not in dropped)
        function = Bound(each_unit, Bound(_among, form.density(), kept))
        parts = [part._replace(contributions=function) for part in problem.objective.parts]
        return Objective(parts, problem.objective.weights), np.arange(problem.objective.units)
    menus = Menus(problem.sets, problem.sample, form.padded)
    rows = ~np.isin(menus.codes, [menus.position(label) for label in dropped])
    sets = problem.groups.any(rows & (problem.outcomes[0].values == 1))
    return problem.on_rows(rows & sets[problem.groups.codes]).objective, np.flatnonzero(sets)


def hausman_mcfadden(
    estimated: Estimated, drop: Hashable | Sequence[Hashable], robust: bool | None
) -> Test:
    problem, working = estimated.problem, estimated.optimum.working
    if not problem.formulas().model.iia:
        raise SpecificationError(
            f"`{problem.title}` does not assume the independence of irrelevant alternatives."
        )
    robust = bool(estimated.misspecified) if robust is None else robust
    if not robust:
        estimated.require_likelihood("The classical Hausman-McFadden test", "Pass robust=True.")
    dropped = as_labels(drop)
    objective, units = _restricted(estimated, dropped)

    # Along these axes the full fit's covariance is the identity. They span what the smaller
    # choice still identifies, whichever alternative was the base.
    root = estimated.require_regular("The Hausman-McFadden test")
    information = -problem.objective.derivatives(working, root).hessian
    root = np.linalg.solve(np.linalg.cholesky(information), root.T).T
    shares, axes = np.linalg.eigh(-objective.derivatives(working, root).hessian)
    basis = root @ axes[:, shares > 1e-8]
    with np.errstate(all="ignore"):
        climb = newton(Subspace(objective, working, basis), Log(100))
    if climb is None or not climb.solution.regular:
        raise ConvergenceError(
            f"The model has no finite estimates without {quoted(dropped)}. Drop another."
        )
    # Differences of near numbers magnify the solver's tolerance, so all is taken at the very top.
    gaps = climb.solution.x + climb.solution.model.newton_step()
    reached = working + basis @ gaps
    inverse = np.linalg.inv(-objective.derivatives(reached, basis).hessian)
    if robust:
        terms = -sandwich.collected(problem, sandwich.scores_along(problem, working, basis))
        for at, _, scores in objective.scores(reached, basis):
            terms[:, units[at]] += inverse @ scores
        variance = sandwich.meat(problem, estimated.clustering, sandwich.in_memory(terms))
    else:
        variance = inverse - np.eye(len(gaps))
    sizes, axes = np.linalg.eigh(variance)
    if (gaps @ axes) ** 2 @ (1 / sizes) < 0:
        raise SpecificationError(
            "The Hausman-McFadden statistic is negative, so it says nothing. Pass robust=True, "
            "whose covariance is always valid."
        )
    notes = ["The difference of the covariances is not positive definite; robust=True avoids that."]
    return Test.chi_squared(
        f"{'Robust ' * robust}Hausman-McFadden test, without {quoted(dropped)}",
        (gaps @ axes) ** 2 @ (1 / sizes),
        len(gaps),
        *notes * bool(sizes[0] < 0),
    )
