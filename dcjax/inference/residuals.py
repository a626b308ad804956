"""Residuals and leverage, from derivatives of each row's likelihood in its index."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from dcjax.engine import run
from dcjax.engine.objective import each_unit
from dcjax.engine.tracing import Bound
from dcjax.errors import SpecificationError, require_choice
from dcjax.estimation.signature import shift_of
from dcjax.inference import sandwich
from dcjax.inference.estimated import Estimated
from dcjax.inference.predictions import aligned, fitted

KINDS = ("response", "generalized", "pearson", "deviance")


def _by_row(estimated: Estimated, function: Any, *shared: np.ndarray) -> np.ndarray:
    blocks = estimated.problem.row_blocks
    if blocks is None:
        raise SpecificationError("Residuals need a model with one row for each observation.")
    arguments = (estimated.optimum.working, *shared) if shared else estimated.optimum.working
    return np.atleast_2d(run.gathered(Bound(each_unit, function), (arguments,), blocks)[0])


def _shifted(loglik: Any, index: str, working: Any, unit: Any) -> Any:
    return lambda shift: loglik(working, {**unit, shift_of(index): shift})


def _slope(loglik: Any, index: str, shape: tuple[int, ...], working: Any, unit: Any) -> Any:
    return jax.grad(_shifted(loglik, index, working, unit))(jnp.zeros(shape))


def index_score(estimated: Estimated, index: str | None) -> Bound:
    """A row's generalised residual, as a function of the working parameters and its inputs."""
    problem, form = estimated.problem, estimated.problem.formulas()
    if not problem.maximises or problem.groups is not None or problem.row_blocks is None:
        raise SpecificationError(
            'That residual needs a likelihood for each row, with no mixing. Ask for "response".'
        )
    index = index or next(iter(form.model.indices))
    return Bound(_slope, form.loglik(), index, form.signature.examples(())[1][index].shape)


def _shortfall(loglik: Any, index: str, working: Any, unit: Any) -> Any:
    """How much higher the row's likelihood would be with an index of its own."""
    function = _shifted(loglik, index, working, unit)

    def improve(_: Any, state: Any) -> Any:
        shift, value, length = state
        slope, curvature = jax.jvp(jax.grad(function), (shift,), (1.0,))
        trial = shift + length * slope / jnp.maximum(jnp.abs(curvature), 1e-300)
        reached = function(trial)
        better = reached > value
        return (
            jnp.where(better, trial, shift),
            jnp.where(better, reached, value),
            jnp.where(better, jnp.minimum(4 * length, 1), length / 4),
        )

    # A zero count approaches its limit by a factor of e a step, hence so many.
    start = function(0.0)
    return jax.lax.fori_loop(0, 60, improve, (0.0, start, 1.0))[1] - start


def _mean_and_variance(estimated: Estimated, needs_variance: bool) -> tuple[np.ndarray, np.ndarray]:
    problem = estimated.problem
    levels = problem.outcomes[0].levels
    if levels and len(levels) > 2:
        raise SpecificationError(
            'Levels have no mean. Ask for "generalized" or "deviance" residuals.'
        )
    if levels:
        mean = fitted(estimated, "probability")[-1]
        return mean, mean * (1 - mean)
    names = ["mean", "variance"][: 1 + needs_variance]
    if absent := [name for name in names if name not in problem.predictors]:
        raise SpecificationError(f'`{problem.title}` has no prediction called "{absent[0]}".')
    moments = [fitted(estimated, name)[0] for name in names]
    return moments[0], moments[-1]


def _residuals(estimated: Estimated, kind: str, index: str) -> np.ndarray:
    problem, form = estimated.problem, estimated.problem.formulas()
    if kind in ("response", "pearson"):
        mean, variance = _mean_and_variance(estimated, kind == "pearson")
        gaps = problem.outcomes[0].values - mean
        with np.errstate(all="ignore"):
            return np.atleast_2d(
                gaps if kind == "response" else np.where(gaps == 0, 0, gaps / np.sqrt(variance))
            )
    slopes = _by_row(estimated, index_score(estimated, index))
    if kind == "generalized":
        return slopes
    if problem.discrete:  # a saturated model gives the observed outcome a probability of 1
        shortfall = -problem.objective.contributions(estimated.optimum.working)
    else:
        shortfall = _by_row(estimated, Bound(_shortfall, form.loglik(), index))[0]
    return np.atleast_2d(
        np.sqrt(2 * np.abs(shortfall)) * (1 if len(slopes) > 1 else np.sign(slopes[0]))
    )


def residuals(
    estimated: Estimated, kind: str | None, index: str | None
) -> pd.Series | pd.DataFrame:
    problem = estimated.problem
    if problem.form is None and not problem.maximises and kind in (None, "response"):
        residual = problem.recipe.bind(problem.sample.table).objective  # of least squares
        values = residual.contributions(estimated.optimum.working)
        return aligned(problem.sample, values[None], ["response"])["response"]
    by_row = problem.maximises and problem.row_blocks is not None
    kind = (kind or ("generalized" if by_row else "response")).replace("generalised", "generalized")
    require_choice("kind", kind, KINDS)
    problem = estimated.problem
    index = problem.formulas().model.index_named(index)
    if len(problem.outcomes) > 1 and kind != "generalized":
        raise SpecificationError('With several outcomes, ask for "generalized" residuals.')
    values = _residuals(estimated, kind, index)
    if len(values) == 1:
        return aligned(problem.sample, values, [kind])[kind]
    labels = problem.formulas().model.indices[index].labels or problem.outcomes[0].levels
    return aligned(problem.sample, values, labels or ())


def _curvature(function: Any, shared: Any, unit: Any) -> Any:
    working, tangents = shared

    def along(tangent: Any) -> Any:
        def slope(at: Any) -> Any:
            return jax.jvp(lambda w: function(w, unit), (at,), (tangent,))[1]

        return jax.jvp(slope, (working,), (tangent,))[1]

    return -jax.vmap(along)(tangents).sum()


def leverage(estimated: Estimated) -> np.ndarray:
    """Each row's share of the information on the coefficients: the hat value of a GLM."""
    problem, form = estimated.problem, estimated.problem.formulas()
    if not problem.maximises:
        raise SpecificationError("Leverage needs a likelihood. Use fit.influence().")
    estimated.require_no_effects("Leverage", "Use fit.influence().")
    if problem.groups is not None:
        raise SpecificationError("Leverage needs a likelihood for each row. Use fit.influence().")
    estimated.require_regular("Leverage")
    others = ~np.isin(np.arange(len(problem.fixed)), list(problem.sources))
    basis, expected = problem.basis(problem.held | others), form.expected()
    matrix = sandwich.information(
        problem, estimated.optimum.working, basis, "expected" if expected else "observed"
    )
    tangents = np.linalg.solve(np.linalg.cholesky(matrix), basis.T)
    values = _by_row(estimated, Bound(_curvature, expected or form.loglik()), tangents)[0]
    # With frequency weights it is that of one of the repeated rows.
    return values * problem.weights.values if problem.sampled and problem.weights else values


def diagnostics(estimated: Estimated) -> pd.DataFrame:
    problem = estimated.problem
    index, hat = next(iter(problem.formulas().model.indices)), leverage(estimated)
    deviance = _residuals(estimated, "deviance", index)[0]
    with np.errstate(all="ignore"):
        table = np.array([hat, deviance, deviance**2 / (1 - hat)])
    return aligned(problem.sample, table, ["leverage", "deviance_residual", "delta_deviance"])
