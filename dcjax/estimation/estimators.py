"""Run an estimator that is not a likelihood, and put its result in the form of an optimum."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcjax.definition.estimator import Rows, Solution
from dcjax.definition.layout import Layout
from dcjax.definition.likelihood import Declared
from dcjax.diagnosis import authoring
from dcjax.diagnosis.rank import upper_factor
from dcjax.engine.blocks import Source
from dcjax.engine.objective import Objective, Part, each_unit
from dcjax.engine.tracing import Bound, Traced, spec
from dcjax.engine.unchanged import remembered
from dcjax.errors import DataError, Note, SpecificationError, quoted
from dcjax.estimation.inputs import row_blocks
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.problem import Problem


class _Designs(Mapping[str, np.ndarray]):
    """Built when asked for, since most starts need none."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._designs = problem, problem.formulas().designs
        self._kept = {s.argument: ~problem.omitted[span] for s, span in problem.layout}
        self._built: dict[str, np.ndarray] = {}

    def kept(self, name: str) -> np.ndarray:
        width = self._designs[name].width
        return self._kept.get(name, np.ones(width, dtype=bool))[:width]

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._built:
            matrix, kept = self._problem.matrix(name), self.kept(name)
            matrix = matrix if kept.all() else matrix[kept]
            self._built[name] = matrix.T if self._designs[name].shape else matrix[0]
        return self._built[name]

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._designs if not name.startswith("("))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def rows_of(problem: Problem) -> Rows:
    form, x = problem.formulas(), _Designs(problem)
    values = tuple(outcome.values for outcome in problem.outcomes)
    return Rows(
        values if form.model.several_outcomes else values[0],
        x,
        {
            name: [
                v
                for v, kept in zip(form.designs[name].variables, x.kept(name), strict=True)
                if kept
            ]
            for name in x
        },
        np.broadcast_to(1.0, problem.sample.size)
        if problem.weights is None
        else problem.weights.values,
        problem.nobs,
        problem.seed or 0,
        problem.sample.where,
        problem.groups and problem.groups.codes,
        # A bootstrap replicate passes its multiples of sampling weights as frequencies.
        problem.sampled or bool(problem.weights and (problem.weights.values % 1).any()),
    )


def scattered(problem: Problem, params: Mapping[str, Any]) -> dict[str, Any]:
    """Values by argument, with zeros put back for the collinear columns that `Rows` leaves out."""
    spans, full = {slot.argument: span for slot, span in problem.layout}, dict(params)
    for name, values in params.items():
        if name in spans and problem.omitted[spans[name]].any() and np.ndim(values):
            full[name] = np.zeros(spans[name].stop - spans[name].start)
            full[name][~problem.omitted[spans[name]]] = np.ravel(values)
    return full


def _as_gradient(
    layout: Layout,
    kept: tuple[bool, ...],
    traced: Traced,
    names: tuple[str, ...],
    working: Array,
    row: Any,
) -> Array:
    """A function that is zero, and whose gradient is the row's estimating equations."""

    def equations(working: Array, row: Any) -> Array:
        natural, mask = layout.constrain(working), np.array(kept)
        params = {
            slot.argument: natural[span][np.flatnonzero(mask[span])]
            if slot.kind.shape
            else natural[span][0]
            for slot, span in layout
        }
        values = traced(params, row)
        flat = jnp.concatenate([jnp.ravel(values[slot.argument]) for slot in layout.slots])
        return flat if mask.all() else jnp.zeros(len(mask)).at[np.flatnonzero(mask)].set(flat)

    zero = jax.custom_jvp(lambda working, row: jnp.zeros(()))
    zero.defjvp(lambda primals, tangents: (jnp.zeros(()), equations(*primals) @ tangents[0]))
    return zero(working, {name: row[name] for name in names})


def _objective(problem: Problem, solution: Solution) -> Objective:
    function, layout = solution.equations, problem.layout
    assert function is not None
    inputs = {
        name: Source.of(np.moveaxis(np.asarray(v, float), 0, -1))
        for name, v in solution.rows.items()
    }
    params = {
        s.argument: spec((int((~problem.omitted[span]).sum()),) if s.kind.shape else ())
        for s, span in layout
    }
    row = {name: spec(source.shape) for name, source in inputs.items()}
    trace = functools.partial(authoring.trace, function, (params, row), "equations")
    traced = remembered(function, (tuple(params.items()), tuple(row.items())), trace)
    unit = Bound(_as_gradient, layout, tuple((~problem.omitted).tolist()), traced, tuple(row))
    weights = problem.objective.weights
    blocks = row_blocks(inputs, problem.objective.units, weights, len(layout.names))
    return Objective([Part(Bound(each_unit, unit), blocks)], weights)


def solve(problem: Problem, solver: Any) -> Optimum:
    """Also gives the problem its objective, whose scores are the estimating equations."""
    form, layout = problem.formulas(), problem.layout
    if form.fixed[0].any() or any(name.endswith(" offset)") for name in form.designs):
        raise SpecificationError(f"`{problem.title}` takes no `fixed`, `offset` or `exposure`.")
    if problem.nobs <= (~problem.omitted).sum():
        raise DataError(f"`{problem.title}` needs more rows than it has parameters.")
    solution: Solution = form.model(rows_of(problem))
    given, natural = layout.select(scattered(problem, solution.params))
    working = layout.unconstrain(natural)
    if not given.all() or not np.isfinite(working).all():
        names = quoted(np.array(layout.names)[~given | ~np.isfinite(working)])
        raise DataError(f"`{problem.title}` found no estimate of {names} within its range.")
    problem.fixed = problem.fixed.copy()  # the form's own serves any later fit on other rows
    for slot, span in layout:
        if slot.argument in solution.normalised:
            kept = span.start + np.flatnonzero(~problem.omitted[span])
            problem.fixed[kept[solution.normalised[slot.argument]]] = True
    for name, function in solution.predictions.items():
        part = Declared(function, tuple(inspect.signature(function).parameters))
        learnt = replace(form.declared_predictor(name, part), has_errors=False)
        problem.predictors = {name: learnt, **problem.predictors}
    optimum = Optimum(
        working,
        solution.measures.get("loglik", math.nan),
        math.nan,
        [],
        None,
        np.zeros(len(working), dtype=bool),
        notes=list(map(Note, solution.notes)),
        df=solution.df,
        measures=dict(solution.measures),
        tests={
            name: (t.name, t.statistic, t.df, t.p_value, t.residual_df)
            for name, t in solution.tests.items()
        },
    )
    if solution.equations is None:
        return optimum
    problem.objective = _objective(problem, solution)
    basis = problem.basis(problem.held)
    jacobian = problem.objective.jacobian(working, basis)
    try:
        optimum = replace(optimum, root=-basis @ np.linalg.inv(jacobian), bread=basis)
    except np.linalg.LinAlgError:
        raise DataError(
            f"The equations of `{problem.title}` do not identify its parameters."
        ) from None
    if solution.root is None:
        problem.cov = "robust"
        return optimum
    return replace(optimum, classical=_classical(problem, optimum, solution.root))


def _classical(problem: Problem, optimum: Optimum, given: np.ndarray) -> np.ndarray:
    """A root of the classical covariance in the working parameters."""
    assert optimum.root is not None
    kept, jacobian = ~problem.omitted, problem.jacobian(optimum.working)
    if (size := len(given)) < kept.sum():
        # The other estimates move with the first ones as the sandwich says that they do.
        moments = -problem.objective.outer_product(optimum.working, optimum.score_basis).hessian
        values, axes = np.linalg.eigh(moments)
        robust = (jacobian @ optimum.root @ axes * np.sqrt(np.maximum(values, 0)))[kept]
        lower = upper_factor(robust.T).T
        follow = np.linalg.solve(lower[:size, :size].T, lower[size:, :size].T).T @ given
        given = np.block(
            [[given, np.zeros((size, len(lower) - size))], [follow, lower[size:, size:]]]
        )
    root = np.zeros((len(kept), given.shape[1]))
    root[kept] = given
    return np.linalg.solve(jacobian, root)
