"""A second likelihood whose regressors come from a first fit.

The error of the first estimates moves the generated columns, and through them the second scores.
Each row's share in that is added to its score, so that every sandwich, cluster sum and bootstrap
made from the scores allows for the first step (Murphy and Topel 1985).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from dcjax.engine import run
from dcjax.engine.blocks import Source
from dcjax.engine.objective import Objective, each_unit
from dcjax.engine.tracing import Bound
from dcjax.errors import DataError, Note, SpecificationError
from dcjax.estimation.from_formulas import FormulaRecipe
from dcjax.estimation.predictor import Predictor
from dcjax.estimation.problem import Problem
from dcjax.estimation.search import Solver, estimate
from dcjax.estimation.signature import OUTCOME
from dcjax.inference.contrasts import Batch, Contrast
from dcjax.inference.estimated import Estimated
from dcjax.inference.residuals import index_score
from dcjax.inference.scenario import Scenario, choose_predictor

_CARRIED = "(carried)"


def _with_gradient(function: Any, working: Any, row: Any) -> Any:
    return jax.value_and_grad(lambda w: function(w, row).reshape(()))(working)


def _generate(first: Estimated, what: str) -> tuple[np.ndarray, np.ndarray]:
    """A column, and its gradients in the first fit's working parameters."""
    problem = first.problem
    function: Callable[..., Any]
    if what == "generalized_residual":
        function, blocks = index_score(first, None), problem.row_blocks
    else:
        default = "probability" if problem.discrete else "mean"
        predictor = choose_predictor(problem, default if what == "residual" else what)
        if predictor.labels is not None or not predictor.has_errors:
            raise SpecificationError(
                f"`{what}` must be one number a row that parameters determine."
            )
        function, blocks = predictor.function, Scenario.of(problem, predictor).blocks
    if blocks is None or blocks.units != problem.objective.units:
        raise DataError(f"The first fit must give `{what}` on each of its rows.")
    kernel = Bound(each_unit, Bound(_with_gradient, function))
    values, gradients = run.gathered(kernel, (first.optimum.working,), blocks)
    return (
        (problem.outcomes[0].values - values, -gradients)
        if what == "residual"
        else (values, gradients)
    )


def _score(loglik: Any, working: Any, row: Any) -> Any:
    return jax.grad(loglik)(working, row)


def _carrying(contributions: Any, working: Any, block: Any) -> Any:
    """The same values and Hessian, with the carried part added to each score."""
    return (
        contributions(working, block) + (working - jax.lax.stop_gradient(working)) @ block[_CARRIED]
    )


def second_step(first: Estimated, generated: Mapping[str, str], recipe: FormulaRecipe) -> Problem:
    first.require_regular("A second step")
    before = first.problem
    if before.generated or not recipe.model.maximises or recipe.model.group is not None:
        raise SpecificationError(
            "The second step must be a likelihood by row, after one first step."
        )
    if taken := [name for name in generated if name in before.sample.table]:
        raise DataError(f"The data already have a column `{taken[0]}`. Choose another name.")
    columns, full = {name: _generate(first, what) for name, what in generated.items()}, {}
    for name, (values, _) in columns.items():
        full[name] = np.full(len(before.sample.table), np.nan)
        full[name][before.sample.positions] = values
    problem = recipe.bind(before.sample.table.adding(full))
    if problem.sample.size < before.sample.size:
        raise DataError(
            "Both steps must use the same rows, and the second has missing values on some. Drop "
            "those rows before the first step."
        )
    if any(
        name in factor.variables
        for name in generated
        for factor in problem.formulas().designs[OUTCOME].factors.values()
    ):
        raise SpecificationError("A generated column may be a regressor, but not the outcome.")
    weights = 1.0 if before.weights is None else before.weights.values

    def carrier(gradients: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return lambda slopes: first.influence((slopes * weights) @ gradients.T)

    problem.generated = {name: carrier(gradients) for name, (_, gradients) in columns.items()}
    optimum, form = estimate(problem, Solver()), problem.formulas()
    designs = {**form.inputs, OUTCOME: form.designs[OUTCOME]}
    scores = Predictor("score", Bound(_score, form.loglik()), designs)
    scenario = Scenario(scores, problem.sample, problem.values, None, problem.row_blocks)
    carried = np.zeros((len(optimum.working), problem.sample.size))
    for name, carry in problem.generated.items():
        batch = Batch(scenario, Contrast(((1.0, scenario),), (name,)), 0)
        carried += carry(batch.by_row(optimum.working)[0])
    problem.notes.append(Note(f"The errors allow for the first step, `{before.title}`."))
    return _with_carried(problem.starting_at(optimum.working), carried)


def _with_carried(problem: Problem, carried: np.ndarray) -> Problem:
    (part,) = problem.objective.parts
    blocks = part.blocks.adding({_CARRIED: Source.of(carried)})
    objective = Objective(
        [part._replace(contributions=Bound(_carrying, part.contributions), blocks=blocks)],
        problem.objective.weights,
    )

    def on_rows(rows: np.ndarray) -> Problem:
        raise SpecificationError("A second step cannot be fitted again on a part of its rows.")

    return replace(problem, objective=objective, on_rows=on_rows, cov="robust", pseudo=True)
