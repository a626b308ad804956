"""What a saved fit holds. `loading` reads the same entries back."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

import jax
import numpy as np
import pandas as pd

from dcjax.data import trust
from dcjax.data.columns import is_categorical, is_numeric
from dcjax.data.expression import NAMESPACE
from dcjax.data.weights import ChoiceBased
from dcjax.engine import run
from dcjax.engine.objective import each_unit
from dcjax.engine.tracing import Bound
from dcjax.errors import DcjaxError, Note
from dcjax.estimation.from_formulas import FormulaRecipe
from dcjax.estimation.from_function import FunctionRecipe
from dcjax.estimation.inputs import PRESENT
from dcjax.estimation.problem import Problem
from dcjax.estimation.signature import OUTCOME, shift_of
from dcjax.inference import fixed_averages, measures
from dcjax.inference.estimated import Estimated
from dcjax.report import container, facts


def contents(estimated: Estimated) -> dict[str, Any]:
    problem, optimum, covariance = estimated.problem, estimated.optimum, estimated.covariance
    facts.of_fit(estimated)  # these two fill the memo
    with contextlib.suppress(DcjaxError):
        measures.fit_measures(estimated)
    if problem.absorbed:
        fixed_averages.group_variances(estimated)
    recipe, options = problem.recipe, problem.recipe.options
    shares = isinstance(options.weights, ChoiceBased)
    return {
        "title": problem.title,
        "formulas" if problem.form else "function": (
            _formulas(problem, recipe) if problem.form else _function(problem, recipe)
        ),
        "probe": probe(problem, optimum.working),
        "options": {
            "weights": dict(options.weights.shares) if shares else options.weights,
            "weight_type": options.weight_type,
            "time": options.time,
            "fixed": {
                problem.layout.names[at]: problem.fixed_values[at]
                for at in np.flatnonzero(problem.layout.select(options.fixed or {})[0])
            },
            "clusters": options.clusters,
            "seed": options.seed,
            "panel": options.panel,
        },
        "names": problem.layout.names,
        "problem": {
            name: getattr(problem, name)
            for name in (
                "fixed",
                "omitted",
                "cov",
                "pseudo",
                "constants",
                "relations",
                "sources",
                "columns",
            )
        },
        "roots": [(span.start, root) for span, root in problem.roots],
        "weights": problem.weights and (problem.weights.kind, problem.weights.column),
        "maximises": problem.maximises,
        "generated": list(problem.generated),
        "grouped": problem.groups is not None,
        "sample": {
            name: getattr(problem, name)
            for name in ("nobs", "observations", "fingerprint", "variables")
        },
        "notes": _notes(problem.notes),
        "optimum": {**vars(optimum), "notes": _notes(optimum.notes)},
        "covariance": {
            **vars(covariance),
            "kind": _kind(covariance.kind),
            "notes": _notes(covariance.notes),
        },
        "memo": estimated.memo,
    }


def rows(problem: Problem) -> dict[str, Any]:
    """The rows and columns that the fit used."""
    options, sample = problem.recipe.options, (problem.whole or problem).sample
    extra = [
        problem.weights and problem.weights.column,
        options.time,
        options.panel,
        *options.clusters,
    ]
    columns: dict[Any, Any] = {}
    for name in dict.fromkeys([*problem.columns, *filter(None, extra)]):
        column = None if name in sample.table.arrays else sample.column(name)
        if column is None or is_numeric(column):
            columns[name] = (
                sample.numbers(name)
                if column is None or column.hasnans
                else column.to_numpy(column.dtype.type)
            )
        else:
            codes, levels = pd.factorize(column, sort=True)
            declared = is_categorical(column) and not column.attrs.get("text")
            columns[name] = codes, levels.tolist(), column.cat.ordered if declared else None
    return columns


def _notes(notes: Any) -> list[tuple[str, str | None]]:
    return [
        (note.text, getattr(note.category, "__name__", None)) for note in map(Note._make, notes)
    ]


def _kind(kind: Any) -> Any:
    if not dataclasses.is_dataclass(kind):
        return kind
    return [type(kind).__name__, {name: _kind(value) for name, value in vars(kind).items()}]


def _is_plain(value: Any) -> bool:
    try:
        container.encode(value)
    except TypeError:
        return False
    return True


def _formulas(problem: Problem, recipe: FormulaRecipe) -> dict[str, Any]:
    written, designs = recipe.written, problem.formulas().designs
    context = {k: v for k, v in written.context.items() if v is not NAMESPACE.get(k, written)}
    constants = {name: value for name, value in context.items() if _is_plain(value)}
    known = {
        k: name for k, v in context.items() if k not in constants and (name := trust.known_name(v))
    }
    origin = recipe.model.origin
    return {
        "model": origin if _is_plain(origin) else None,
        "wrappers": recipe.model.wrappings,
        "formula": written.formula,
        "offset": written.offset,
        "exposure": written.exposure,
        "constants": constants,
        "known": known,
        "functions": [name for name in context if name not in constants and name not in known],
        "factors": {k: f.state() for design in designs.values() for k, f in design.factors.items()},
        "alternatives": problem.formulas().levels if problem.sets else None,
        "derived": vars(problem.derived),
        "shared": sorted(problem.shared),
        "outcomes": [(y.name, y.levels, y.pseudo) for y in problem.outcomes],
    }


def _function(problem: Problem, recipe: FunctionRecipe) -> dict[str, Any]:
    start, predictor = recipe.start, problem.predictors.get("prediction")
    tree = start.tree({slot.argument: slot.argument for slot in start.layout.slots})
    nodes: list[Any] = []
    jax.tree.leaves(tree, is_leaf=lambda node: bool(nodes.append(node)))  # type: ignore[func-returns-value]
    # Classes of the user's own are code, so their `start` is given again on loading.
    plain = all(isinstance(node, dict) or type(node) in (str, list, tuple) for node in nodes)
    return {
        "tree": tree if plain else None,
        "slots": [
            (s.argument, type(s.kind).__name__, s.kind.arguments(), list(s.names))
            for s in start.layout.slots
        ],
        "group": recipe.group,
        "least_squares": recipe.least_squares,
        "whole_sample": recipe.whole_sample,
        "predicts_from": predictor
        and {name: design.shape for name, design in predictor.designs.items()},
    }


def probe(problem: Problem, working: np.ndarray) -> np.ndarray | None:
    """A user's function on made-up inputs, by which it is recognised when it is given again."""
    spread = np.array([0.3, -0.7, 1.1])
    form = problem.form
    if form is None:
        predictor = problem.predictors.get("prediction")
        if predictor is None:
            return None
        function = predictor.function
        block = {
            name: np.ones((*d.shape, 1)) * np.abs(spread) for name, d in predictor.designs.items()
        }
    elif not form.model.maximises or form.model.function.__module__.startswith("dcjax_models"):
        return None
    else:
        if form.plain is not form:
            form, working = form.plain, np.zeros(len(form.plain.layout.names))
        length = () if form.model.group is None else (2,)
        function = form.loglik(length)
        block = {name: np.ones((*length, *d.shape, 3)) for name, d in form.inputs.items()}
        block[OUTCOME] = np.ones((*length, len(form.outcomes), 1)) * [1.0, 0.0, 1.0]
        block[PRESENT] = np.ones((*length, 3))
        for at, (name, example) in enumerate(form.signature.examples(length)[1].items()):
            if name in form.model.indices:
                block[name] = 0 * block[name]
                block[shift_of(name)] = np.ones((*example.shape, 1)) * spread / (at + 1)
    return run.call(Bound(each_unit, function), working, block)
