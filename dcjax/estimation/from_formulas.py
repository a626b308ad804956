"""Bind a model to data through formulas."""

from __future__ import annotations

import functools
import inspect
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from dcjax.data.design import Values
from dcjax.data.sample import Sample
from dcjax.data.table import Table
from dcjax.data.units import Groups
from dcjax.data.weights import ChoiceBased, Weights
from dcjax.definition.arguments import Draws, Present
from dcjax.definition.likelihood import Likelihood
from dcjax.definition.outcomes import Encoded
from dcjax.diagnosis.rank import Rank
from dcjax.engine.blocks import Source
from dcjax.engine.objective import Objective
from dcjax.engine.tracing import Traced
from dcjax.errors import IdentificationWarning, Note
from dcjax.estimation import estimators
from dcjax.estimation.draws import shifts
from dcjax.estimation.equations import Equations, Formulas
from dcjax.estimation.inputs import (
    PRESENT,
    Options,
    build_objective,
    select_rows,
    sources,
    unit_inputs,
)
from dcjax.estimation.parameterise import Parameterised
from dcjax.estimation.problem import Problem, working_start
from dcjax.estimation.signature import OUTCOME, offset_of


@dataclass(frozen=True)
class FormulaRecipe:
    """What the user asked for."""

    model: Likelihood
    written: Formulas
    options: Options

    def respecified(
        self, model: Likelihood, formula: Any, names: Mapping[str, Any]
    ) -> FormulaRecipe:
        """Names that the fit's formulas used keep their values, and `names` supplies others."""
        context = ChainMap(dict(self.written.context), dict(names))
        written = replace(self.written, formula=formula or self.written.formula, context=context)
        return replace(self, model=model, written=written)

    def bind(self, table: Table) -> Problem:
        model, options = self.model, self.options
        equations = Equations(model, self.written, table)
        grouping = [name for name in (model.group, model.time) if name is not None]
        sample, weights = select_rows(table, [*equations.required, *grouping], options)
        if model.selected and (gaps := equations.incomplete(sample)).any():
            note = Note(f"{sample.where(gaps)} dropped: selected, but with missing values.")
            sample, weights = (
                sample.keeping(~gaps, note),
                weights and replace(weights, values=weights.values[~gaps]),
            )
        outcomes = equations.encode_outcomes(sample)
        equations.check_requirements(sample, _as_given(model, outcomes))
        if isinstance(options.weights, ChoiceBased):
            weights = options.weights.weights(outcomes[0])
        values = equations.learn(sample)
        form = Parameterised(model, equations.designs(sample.size), outcomes, options.fixed or {})
        # Only the names that the formulas use are kept, and as they are now.
        recipe = replace(self, written=replace(self.written, context=equations.context))
        problem = _assemble(recipe, equations, form, sample, weights, outcomes, values)
        problem.notes[:0] = [
            *sample.notes,
            *(n for y in outcomes for n in y.notes),
            *equations.notes,
        ]
        return problem


def _as_given(model: Likelihood, outcomes: tuple[Encoded, ...]) -> Any:
    values = tuple(outcome.values for outcome in outcomes)
    return values if model.several_outcomes else values[0]


def _assemble(
    recipe: FormulaRecipe,
    equations: Equations,
    form: Parameterised,
    sample: Sample,
    weights: Weights | None,
    outcomes: tuple[Encoded, ...],
    values: Values,
) -> Problem:
    model, layout = recipe.model, form.layout
    groups = (
        None
        if model.group is None
        else Groups(sample, model.group, model.time or recipe.options.time)
    )
    used = dict.fromkeys([*equations.variables, *([] if groups is None else [model.group])])
    inputs = sources(form.inputs, values)
    for name, kind in model.kinds.items():
        if isinstance(kind, Draws):
            names = used if groups is None else [model.group]
            inputs[name] = Source.of(
                shifts(sample, names, kind.dimension, recipe.options.seed or 0)
            )
    inputs[OUTCOME] = Source(
        (len(outcomes),), lambda rows: [y.values[None, rows] for y in outcomes]
    )
    padded = any(isinstance(kind, Present) for kind in model.kinds.values())
    objective = build_objective(
        form.loglik, inputs, sample, weights, groups, padded, len(layout.names), form.rows_each
    )

    def call_on(objective: Objective, unit: int, working: np.ndarray) -> tuple[Traced, tuple]:
        given: dict[str, Any] = unit_inputs(objective, unit)
        with jax.enable_x64(True):
            arguments = form.signature.call(jax.numpy.asarray(working), given)
        return form.traced(given[PRESENT].shape if groups else ()), arguments

    def on_rows(rows: np.ndarray) -> Problem:
        return _assemble(
            recipe,
            equations,
            form,
            sample.keeping(rows),
            weights and replace(weights, values=weights.values[rows]),
            tuple(replace(y, values=y.values[rows]) for y in outcomes),
            {name: value[..., rows] for name, value in values.items()},
        )

    pseudo = any(outcome.pseudo for outcome in outcomes) or model.cov == "robust"
    problem = Problem(
        model.name,
        recipe,
        sample,
        layout,
        objective,
        call_on,
        on_rows,
        starts=[],
        fixed=form.fixed[0],
        omitted=np.zeros(len(layout.names), dtype=bool),
        weights=weights,
        groups=groups,
        outcomes=outcomes,
        cov="robust" if pseudo else model.cov or "observed",
        pseudo=pseudo,
        solve=None if model.maximises else estimators.solve,
        filled=frozenset(equations.filled),
        # In the order of the table, which is that of the terms that a dot stands for.
        columns=tuple(
            dict.fromkeys([*(name for name in sample.table.names if name in used), *used])
        ),
        form=form,
        predictors=form.predictors,
        values=values,
        row_blocks=None if groups else objective.parts[0].blocks,
    )
    _examine_designs(problem, form, {name: by for name, (_, by) in equations.selected.items()})
    problem.starts = [
        working_start(layout, default, recipe.options.start, (problem.held, form.fixed[1]))
        for default in _default_starts(problem, form, inputs)
    ]
    return problem


def _examine_designs(problem: Problem, form: Parameterised, selectors: Mapping[str, int]) -> None:
    """Omit collinear columns, and find for each index the coefficients that make it 1."""
    for slot, span in problem.layout:
        design = form.designs.get(slot.argument)
        if design is None or not design.width:
            continue
        ranks: dict[bytes, Rank] = {}
        sample, values = problem.sample, problem.values
        if slot.argument in selectors:
            chosen = problem.outcomes[selectors[slot.argument]].values == 1
            sample, values = (
                sample.keeping(chosen),
                {n: values[n][..., chosen] for n in design.factors},
            )
        constant = problem.constants[slot.argument] = np.zeros(len(problem.fixed))
        for start in range(span.start, span.stop, design.width):  # each entry of a vector index
            entry = slice(start, start + design.width)
            free = ~problem.fixed[entry]
            if free.tobytes() not in ranks:
                ranks[free.tobytes()] = rank = Rank(design, values, sample, free)
                if rank.relations:
                    problem.notes.append(_collinear_note(rank, slot.argument, form.model))
            rank = ranks[free.tobytes()]
            problem.omitted[start + rank.redundant] = True
            for at, relation in zip(rank.redundant, rank.relations.values(), strict=True):
                problem.relations[int(start + at)] = full = np.zeros(len(constant))
                full[start + rank.free] = relation
            problem.roots.append((entry, rank.root))
            constant[start + rank.free] = rank.basis @ (rank.means[rank.free] @ rank.basis)
            problem.sources.update(enumerate(design.variables, start))


def _collinear_note(rank: Rank, index: str, model: Likelihood) -> Note:
    place = f"In `{index}`, " if len(model.indices) > 1 else ""
    reasons = rank.explanations()
    more = f"; and {len(reasons) - 10} more" if len(reasons) > 10 else ""
    verdict = "It is omitted." if len(reasons) == 1 else "They are omitted."
    return Note(f"{place}{'; '.join(reasons[:10])}{more}. {verdict}", IdentificationWarning)


def _default_starts(
    problem: Problem, form: Parameterised, inputs: Mapping[str, Source]
) -> list[np.ndarray]:
    """Natural starting values, then others for a likelihood that is undefined at an index of 0."""
    model, layout = form.model, problem.layout
    declared: dict[str, Any] = {}
    if (function := model.starting_values) is not None:
        weights = problem.weights.values if problem.weights else None
        designs = [estimators.rows_of(problem).x] if _arity(function) > 2 else []
        declared = dict(function(_as_given(model, problem.outcomes), weights, *designs))
        declared = estimators.scattered(problem, declared)
    levels = {k: v for k, v in declared.items() if k in model.indices and np.ndim(v) == 0}
    given, values = layout.select({k: v for k, v in declared.items() if k not in levels})
    start = np.where(given, values, layout.each("start"))
    some = slice(None, None, max(problem.sample.size // 2048, 1))
    for name, constant in problem.constants.items():
        offsets = inputs[offset_of(name)].pieces(some) if offset_of(name) in inputs else []
        if name in levels or name not in declared:
            start = start + constant * (levels.get(name, 0.0) - sum(o.mean() for o in offsets))
    return [start] if declared else [start, start + sum(problem.constants.values()) / 2]


@functools.lru_cache(maxsize=64)
def _arity(function: Any) -> int:
    return len(inspect.signature(function).parameters)
