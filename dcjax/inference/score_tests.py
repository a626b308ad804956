"""Tests that need only the restricted fit: Lagrange multiplier, and the information matrix."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from dcjax.diagnosis.rank import independent, triangular_root
from dcjax.engine import run
from dcjax.engine.tracing import Bound
from dcjax.errors import DcjaxError, LimitError, SpecificationError, require_choice
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.problem import Problem
from dcjax.estimation.search import Solver, estimate
from dcjax.inference import sandwich
from dcjax.inference.cov_kinds import MODEL_BASED, require_expected
from dcjax.inference.estimated import Estimated
from dcjax.inference.nesting import embed
from dcjax.inference.scenario import Scenario
from dcjax.inference.simulation import draw
from dcjax.inference.test_result import Test
from dcjax.inference.wald import edge_aware
from dcjax.solvers.progress import Progress

# The working distance at which scores are taken for a null on a boundary: close enough for five
# digits, and short of where a textbook formula loses its own.
_NEAR_EDGE = 12.0
_MOST_PARAMETERS = 60


def lagrange_multiplier(restricted: Estimated, wider: Problem, information: str | None) -> Test:
    restricted.require_regular("The Lagrange multiplier test")
    if not restricted.problem.maximises:
        raise SpecificationError("The Lagrange multiplier test needs a likelihood. Use fit.wald.")
    if restricted.optimum.corrected:  # the scores of the restrictions keep their bias
        restricted.require_likelihood("The Lagrange multiplier test", "Use fit.wald.")
    found = embed(restricted, wider)
    if found is None or found.vanishes or not found.extra.any():
        raise SpecificationError(
            "The alternative must add parameters to the fit, and keep the terms that it has. Give "
            "a wider formula or model, or fit with `fixed=` and pass that fit alone."
        )
    edges = int(np.count_nonzero(found.sides))
    # On a boundary the Hessian in the working parameter vanishes faster than the score.
    information = information or ("opg" if edges else "observed")
    require_choice("information", information, ("opg", "expected") if edges else MODEL_BASED)
    if information == "expected":
        require_expected(wider)
    working = wider.layout.near_edges(found.sides, _NEAR_EDGE, found.working)
    # A basis whose first columns move only what was estimated.
    whole, inner = wider.basis(wider.held), wider.basis(wider.held | found.extra)
    free, kept = wider.layout.free(wider.held), inner.shape[1]
    basis = whole @ np.linalg.qr(np.linalg.solve(whole[free], inner[free]), mode="complete")[0]
    at = wider.objective.outer_product(working, basis)
    scale = np.sqrt(-at.hessian.diagonal())
    basis, gradient = (
        basis / np.where(scale > 0, scale, 1),
        at.gradient / np.where(scale > 0, scale, 1),
    )
    matrix = sandwich.information(wider, working, basis, information)
    # The scores of the restrictions, less what the estimated parameters absorb of them.
    partial = np.hstack(
        [-np.linalg.solve(matrix[:kept, :kept], matrix[:kept, kept:]).T, np.eye(len(matrix) - kept)]
    )
    if restricted.misspecified:
        scores = sandwich.scores_along(wider, working, basis @ partial.T)
        variance, name = sandwich.meat(wider, restricted.clustering, scores), "Robust"
    else:
        variance, name = (
            partial @ matrix @ partial.T,
            information.replace("opg", "outer product").capitalize(),
        )
    gaps = partial @ gradient
    root, negative = sandwich.square_root(variance)
    if negative and not restricted.misspecified:
        raise SpecificationError(
            "The observed information is not positive definite at the restricted estimates. Use "
            'information="expected" or "opg".'
        )
    if edges == 1:
        # A score that points out of the range is no evidence against the null.
        tested = (basis @ partial.T)[found.sides != 0][0] * found.sides.sum()
        step = np.linalg.lstsq(variance, gaps)[0]
        if tested @ step > 0:
            gaps = gaps - tested * (tested @ step) / (tested @ np.linalg.lstsq(variance, tested)[0])
    statistic = sandwich.quadratic_form(gaps, root, "The Lagrange multiplier test")
    return edge_aware(f"Lagrange multiplier test ({name.lower()})", statistic, len(gaps), edges)


def _indicators(contributions: Any, working: Any, tangents: Any, block: Any) -> Any:
    """Each unit's scores, then the distinct entries of its Hessian plus their outer product."""

    def along(function: Any) -> Any:
        return lambda w: jax.vmap(lambda t: jax.jvp(function, (w,), (t,))[1])(tangents)

    scores = along(lambda w: contributions(w, block))
    first, rows, columns = scores(working), *np.triu_indices(len(tangents))
    gaps = along(scores)(working)[rows, columns] + first[rows] * first[columns]
    return jax.numpy.concatenate([first, gaps, jax.numpy.ones_like(first[:1])])


def _lancaster(problem: Problem, optimum: Optimum) -> tuple[float, int]:
    """n R^2 from regressing ones on the scores and the indicators (Lancaster 1984), and its df."""
    assert optimum.root is not None
    objective, size = problem.objective, optimum.root.shape[1]
    tangents = optimum.root.T * np.sqrt(problem.observations)

    def pieces() -> Any:
        for part in objective.parts:
            kernel = Bound(_indicators, part.contributions)
            for span, (values,) in run.mapped(kernel, (optimum.working, tangents), part.blocks):
                units = span if part.units is None else part.units[span]
                yield (
                    values
                    if objective.weights is None
                    else values * np.sqrt(objective.weights[units])
                )

    root = triangular_root(pieces())
    # An indicator that is zero in theory holds only rounding error.
    informative = np.linalg.norm(root[:, :-1], axis=0) > 1e-7 * np.sqrt(problem.observations)
    basis = independent(root[:, :-1][:, informative], noise=1e-8).basis
    explained = root[:, -1] @ root[:, :-1][:, informative] @ basis
    return float(explained @ explained), basis.shape[1] - size


def information_matrix(estimated: Estimated, replicates: int | None, seed: int) -> Test:
    problem, what = estimated.problem, "The information matrix test"
    estimated.require_no_effects(what)
    size = estimated.require_regular(what).shape[1]
    if problem.sampled or problem.pseudo or estimated.clustering or not problem.maximises:
        estimated.require_likelihood(what, "Those already assume that the equality fails.")
    if problem.form and problem.form.model.wrapper:
        raise SpecificationError(f"{what} is for models without a wrapper.")
    if size > _MOST_PARAMETERS:
        raise LimitError(
            f"{what} takes at most {_MOST_PARAMETERS} parameters, and there are {size}."
        )
    statistic, df = _lancaster(problem, estimated.optimum)
    if df < 1:
        raise SpecificationError(f"{what} has nothing to test in a saturated model.")
    test = Test.chi_squared("Information matrix test", statistic, df)
    test = replace(test, details={"asymptotic_p_value": test.p_value})
    sampler = problem.form and problem.form.sampler()
    if replicates is None:
        replicates = 199 if problem.sample.size * df < 2e6 else 0
    if not replicates or not sampler or problem.row_blocks is None or problem.weights is not None:
        note = "The p-value is asymptotic, and is far too small unless the sample is very large."
        return replace(test, notes=(note,))
    random, simulated, rows = np.random.default_rng(seed), [], Scenario.of(problem, sampler)
    with Progress("Simulating", None, replicates) as progress:
        for _ in range(replicates):
            outcomes = draw(rows, estimated.optimum.working, problem.formulas().model, random)
            other = problem.with_outcomes(outcomes).starting_at(estimated.optimum.working)
            try:
                optimum = estimate(other, Solver(progress=False))
            except DcjaxError:
                continue
            if optimum.weak is None and optimum.root is not None:
                simulated.append(_lancaster(other, optimum)[0])
            progress.advance()
    p_value = (1 + sum(each >= statistic for each in simulated)) / (1 + len(simulated))
    note = f"The p-value is from {len(simulated)} of {replicates} samples simulated from the fit."
    return replace(test, p_value=p_value, notes=(note,))
