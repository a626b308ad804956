"""`fit`, `mle`, `nls` and `two_step`."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

from dcjax.api.result import Fit, callers_names, finish, inside
from dcjax.data import hosts
from dcjax.data.shares import Shares
from dcjax.data.stream import is_stream
from dcjax.data.table import Table
from dcjax.data.weights import ChoiceBased
from dcjax.definition.likelihood import Likelihood
from dcjax.definition.wrapper import as_model
from dcjax.engine import devices
from dcjax.errors import SpecificationError
from dcjax.estimation import from_shares
from dcjax.estimation.curves import Curve, residual_of
from dcjax.estimation.equations import ByIndex, Formulas
from dcjax.estimation.from_formulas import FormulaRecipe
from dcjax.estimation.from_function import FunctionRecipe, Start
from dcjax.estimation.inputs import Options
from dcjax.estimation.problem import Problem
from dcjax.estimation.search import Solver
from dcjax.inference import cov_kinds
from dcjax.inference.cov_kinds import Kind
from dcjax.inference.two_step import second_step


def fit(
    model: str | Likelihood,
    formula: str | Mapping[str, str],
    data: Any,
    *,
    cov: Kind | None = None,
    weights: Hashable | ChoiceBased | None = None,
    weight_type: str = "sampling",
    offset: ByIndex = None,
    exposure: ByIndex = None,
    time: Hashable | None = None,
    panel: Hashable | None = None,
    start: Mapping[str, Any] | Fit | None = None,
    fixed: Mapping[str, Any] | None = None,
    seed: int | None = None,
    method: Any = None,
    max_iterations: int | None = None,
    verbose: bool = False,
    progress: bool | None = None,
    device: Any = None,
    together: bool = True,
    checkpoint: str | os.PathLike | None = None,
) -> Fit:
    """Fit a model by maximum likelihood.

    Args:
        model: A registered name, or a likelihood.
        formula: A formula, or a dict of them by index name. It may call the caller's functions.
        data: A pandas, polars or Arrow frame, or a Parquet path or dataset to stream. Rows with a
            missing value are left out.
        cov: "observed", "expected", "opg", "robust", `dc.cluster(...)`, `dc.bootstrap(...)` or
            `dc.krinsky_robb(...)`. By default "observed", or "robust" for a pseudo-likelihood and
            for sampling weights.
        weights: A column, or `dc.choice_based(...)`.
        weight_type: "sampling" or "frequency".
        offset: A column added to the first index, or a dict of columns by index name.
        exposure: Likewise, but its logarithm is added.
        time: A column of periods, for `lag(y)` and to order the rows within an observation.
        panel: A column of groups, for `lag(y)` and `group_mean(x)`. By default the model's.
        start: Starting values by parameter name, or another fit.
        fixed: Values at which to hold parameters.
        seed: For resampling, and the random step that tests whether a flat point is a saddle.
        method: "newton" (the default), "bhhh", "lbfgs", or `dc.minibatch(...)`.
        max_iterations: By default 500 for Newton, 2,000 for BHHH and 20,000 for L-BFGS.
        verbose: Print each iteration.
        progress: Show a progress bar. By default it appears on long fits in a terminal or notebook.
        device: "cpu", "gpu", a JAX device or a list of them. By default all of this process's
            accelerators, or else the processor.
        together: Under `jax.distributed`, whether `data` is this process's share of one sample.
        checkpoint: A file in which the search keeps its progress. The same call resumes from it.
    """
    written = Formulas(formula, offset, exposure, callers_names())
    options = Options(weights, weight_type, time, start, fixed, _clusters(cov), seed, panel)
    problem = _bind(FormulaRecipe(as_model(model), written, options), data, device, together)
    return finish(problem, cov, Solver(method, max_iterations, verbose, progress, checkpoint))


def mle(
    loglik: Callable[..., Any],
    start: Any,
    data: Any,
    *,
    group: str | None = None,
    whole_sample: bool = False,
    predict: Callable[..., Any] | None = None,
    cov: Kind | None = None,
    weights: Hashable | None = None,
    weight_type: str = "sampling",
    time: Hashable | None = None,
    start_from: Mapping[str, Any] | Fit | None = None,
    fixed: Mapping[str, Any] | None = None,
    seed: int | None = None,
    method: Any = None,
    max_iterations: int | None = None,
    verbose: bool = False,
    progress: bool | None = None,
    device: Any = None,
    together: bool = True,
    checkpoint: str | os.PathLike | None = None,
) -> Fit:
    """Maximise `loglik(params, row)` summed over the rows, without formulas.

    Args:
        loglik: The log-likelihood of one row. It looks columns up by name.
        start: Any pytree of numbers, arrays and kinds such as `dc.Positive(1.0)`. The function
            gets its parameters in the same form.
        data: A frame, a dict of arrays whose first axis is the rows, or Parquet to stream.
        group: A column. The function then gets all rows of one group, and returns their total.
            If it has a third argument `present`, groups are padded and that marks the real rows.
        whole_sample: The function gets all rows, and returns a vector of contributions.
        predict: `predict(params, row)`, for predictions and partial effects.
        time: A column that orders the rows within a group, or of the whole sample.
        start_from: Values by parameter name, or another fit, that replace those in `start`.

    The other arguments are as for `dc.fit`.
    """
    if isinstance(loglik, Likelihood | str):
        raise SpecificationError("A model made with dc.likelihood is fitted with dc.fit.")
    if isinstance(start, Fit):
        raise SpecificationError(
            "`start` gives the form of the parameters. Pass a fit as `start_from`."
        )
    options = Options(weights, weight_type, time, start_from, fixed, _clusters(cov), seed)
    recipe = FunctionRecipe(loglik, Start.read(start), options, group, whole_sample, predict)
    problem = _bind(recipe, data, device, together)
    return finish(problem, cov, Solver(method, max_iterations, verbose, progress, checkpoint))


def nls(
    model: str | Callable[..., Any],
    data: Any,
    *,
    start: Any,
    outcome: str | None = None,
    cov: Kind | None = None,
    weights: Hashable | None = None,
    weight_type: str = "sampling",
    fixed: Mapping[str, Any] | None = None,
    seed: int | None = None,
    max_iterations: int | None = None,
    verbose: bool = False,
    progress: bool | None = None,
    device: Any = None,
    together: bool = True,
) -> Fit:
    """Nonlinear least squares, by Levenberg-Marquardt.

    Args:
        model: A formula such as "y ~ b1 * exp(-b2 * x)", which knows the usual functions and `pi`,
            or a function `mean(params, row)`.
        start: The parameters and their starting values, as for `dc.mle`.
        outcome: With a function, the column that it is to fit.
        cov: By default "classical", with Student's t.

    The other arguments are as for `dc.fit`.
    """
    table, read = Table(data), Start.read(start)
    options = Options(weights, weight_type, None, None, fixed, _clusters(cov), seed)
    if isinstance(model, str):
        curve = Curve(model, [slot.argument for slot in read.layout.slots], table, callers_names())
        recipe = FunctionRecipe(curve.residual, read, options, None, False, curve.mean, model)
    elif outcome is None:
        raise SpecificationError("Say which column the function is to fit, with `outcome=`.")
    else:
        recipe = FunctionRecipe(
            residual_of(model, outcome), read, options, None, False, model, (outcome,)
        )
    return finish(
        _bind(recipe, data, device, together), cov, Solver(None, max_iterations, verbose, progress)
    )


def two_step(
    first: Fit,
    model: str | Likelihood,
    formula: str | Mapping[str, str],
    *,
    generated: Mapping[str, str],
    cov: Kind | None = None,
    start: Mapping[str, Any] | Fit | None = None,
    fixed: Mapping[str, Any] | None = None,
) -> Fit:
    """Fit a likelihood whose regressors include an earlier fit's predictions or residuals.

    It uses the first fit's rows and weights, and its errors allow for the first step.

    Args:
        generated: New columns for the formula. Each is "residual", "generalized_residual", or the
            name of one of the first fit's predictions or indices.
        cov: "robust", `dc.cluster(...)` or `dc.bootstrap(...)`. By default the first fit's
            clusters, if it has any.
    """
    earlier = inside(first)
    cov = cov or earlier.clustering
    _clusters(cov)
    written = Formulas(formula, None, None, callers_names())
    options = replace(
        earlier.problem.recipe.options, start=start, fixed=fixed, rows=earlier.problem.sample.rows
    )
    problem = second_step(earlier, generated, FormulaRecipe(as_model(model), written, options))
    return finish(problem, cov, Solver(), review=False)


def _bind(recipe: Any, data: Any, device: Any, together: bool) -> Problem:
    chosen, together = devices.choose(device), together and hosts.count() > 1
    recipe = replace(recipe, options=replace(recipe.options, devices=chosen))
    if together or is_stream(data):
        return from_shares.bind(recipe, Shares.of(data, together, from_shares.call(recipe)))
    with devices.using(chosen):
        return recipe.bind(Table(data))


def _clusters(cov: Kind | None) -> tuple[Hashable, ...]:
    cov_kinds.check(cov)
    return cov_kinds.columns_of(cov)
