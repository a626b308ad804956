"""Bind a model to data through formulas."""

from __future__ import annotations

import copy
import functools
import inspect
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from dcjax.data.derived import Derived, Period
from dcjax.data.design import Values
from dcjax.data.sample import Sample
from dcjax.data.table import Table
from dcjax.data.units import Groups
from dcjax.data.weights import ChoiceBased, Weights
from dcjax.definition import outcomes as kinds
from dcjax.definition.arguments import Draws
from dcjax.definition.likelihood import Likelihood
from dcjax.definition.outcomes import Encoded
from dcjax.diagnosis.rank import whitening
from dcjax.engine.blocks import Source
from dcjax.engine.objective import Objective
from dcjax.engine.tracing import Traced
from dcjax.errors import DataError, DefinitionError, Note, counted
from dcjax.estimation import collinearity, estimators
from dcjax.estimation.choice_rows import choice_rows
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
from dcjax.estimation.problem import Problem
from dcjax.estimation.search import Solver, estimate
from dcjax.estimation.signature import OUTCOME, offset_of
from dcjax.estimation.starts import working_start
from dcjax.estimation.vector_index import ByEntry


@dataclass(frozen=True)
class FormulaRecipe:
    """What the user asked for."""

    model: Likelihood
    written: Formulas
    options: Options
    period: Period | None = None  # of lags, once known: other rows might suggest another

    def respecified(
        self, model: Likelihood, formula: Any, names: Mapping[str, Any]
    ) -> FormulaRecipe:
        """Names that the fit's formulas used keep their values, and `names` supplies others."""
        context = ChainMap(dict(self.written.context), dict(names))
        written = replace(self.written, formula=formula or self.written.formula, context=context)
        return replace(self, model=model, written=written)

    @property
    def plain(self) -> FormulaRecipe:
        """For the model inside a wrapper, whose parameters `start` and `fixed` do not name."""
        if self.model.wrapper is None:
            return self
        return replace(self, options=replace(self.options, start=None, fixed=None))

    def bind(self, table: Table) -> Problem:
        plain = self.plain.bound(self.equations(table, self.derived(table)))
        if self.model.wrapper is None:
            return plain
        return self.model.wrapper.wrap(plain, replace(plain.recipe, options=self.options))

    @property
    def texts(self) -> list[str]:
        wrapper = self.model.wrapper
        return [*self.written.texts, *(wrapper.formulas.values() if wrapper else ())]

    def derived(self, table: Table) -> Derived:
        model, options = self.model, self.options
        groups_by = (
            options.panel,
            model.wrapper and model.wrapper.group,
            not model.sets and model.group,
        )
        group, time = next(filter(None, groups_by), None), model.time or options.time
        return Derived.of(
            self.texts, table, model.sets, group, time, self.written.context, self.period
        )

    def equations(self, table: Table, derived: Derived) -> Equations:
        return Equations(self.model, self.written, table, derived)

    def required(self, equations: Equations) -> list[str]:
        return [*equations.required, *filter(None, [self.model.time]), *_grouping(self.model)]

    def rows(self, equations: Equations) -> Part:
        """Without the values of the factors."""
        required, options = self.required(equations), self.options
        if self.model.sets is None:
            sample, weights, outcomes = _plain_rows(equations, required, options)
            groups = _groups(self, sample, outcomes)
        else:
            sample, weights, outcomes, groups = choice_rows(equations, required, options)
        equations.check_requirements(sample, _as_given(self.model, outcomes))
        return Part(sample, weights, outcomes, {}, groups)

    def bound(self, equations: Equations, size: int | None = None) -> Problem:
        """The model inside any wrapper. `size` is that of the sample, if this is only a part."""
        model, rows = self.model, self.rows(equations)
        if model.sets is not None and rows.groups is not None:
            equations.find_shared(rows.sample, rows.groups)
        rows = rows._replace(values=equations.learn(rows.sample))
        form = Parameterised(
            model,
            equations.designs(size or rows.sample.size),
            rows.outcomes,
            self.options.fixed or {},
            equations.alternatives,
        )
        # Only the names that the formulas use are kept, and as they are now.
        written = replace(self.written, context=equations.context)
        recipe = replace(self, written=written, period=equations.derived.period)
        assemble = functools.partial(_assemble, recipe, equations, form)
        problem = _informative(recipe, assemble, rows) if model.selection else assemble(*rows)
        problem.notes[:0] = [
            *rows.sample.notes,
            *(n for y in rows.outcomes for n in y.notes),
            *equations.notes,
        ]
        return problem


def reading(equations: Equations, table: Table) -> Equations:
    """The same equations, with the same factors, on another table."""
    other = copy.copy(equations)
    other.table = equations.derived.extend(table)
    return other


class Part(NamedTuple):
    sample: Sample
    weights: Weights | None
    outcomes: tuple[Encoded, ...]
    values: Values
    groups: Groups | None

    def keeping(self, rows: np.ndarray, recipe: FormulaRecipe) -> Part:
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        sample = self.sample.keeping(rows)
        ys = tuple(replace(y, values=y.values[rows]) for y in self.outcomes)
        kept = {name: value.take(rows, -1) for name, value in self.values.items()}
        weights = self.weights and self.weights.keeping(rows)
        return Part(sample, weights, ys, kept, _groups(recipe, sample, ys))


def _informative_groups(recipe: FormulaRecipe, rows: Part) -> np.ndarray:
    groups, selection = rows.groups, recipe.model.selection
    if groups is None or selection is None:
        raise DefinitionError("@model.informative needs observations of several rows: `group=`.")
    return np.asarray(selection[0](_as_given(recipe.model, rows.outcomes), groups.codes), bool)


def _informative(recipe: FormulaRecipe, assemble: Any, rows: Part) -> Problem:
    """The problem on the groups that the model declares informative."""
    groups, selection, kept = rows.groups, recipe.model.selection, _informative_groups(recipe, rows)
    assert groups is not None and selection is not None
    if not kept.any():
        raise DataError(
            f"No group is left: in every one of `{groups.name}`, {selection[1]}. Check that the "
            "column names groups of several rows."
        )
    problem = assemble(*rows.keeping(kept[groups.codes], recipe))
    everyone = functools.partial(problem.on_table, informative=False)
    problem.whole = replace(problem, **rows._asdict(), on_table=everyone)
    if not kept.all():
        lost = counted(rows.sample.size - problem.sample.size, "row")
        text = f"{counted((~kept).sum(), 'group')} of `{groups.name}` ({lost}) left out"
        problem.notes.insert(0, Note(f"{text}, because {selection[1]}."))
    return problem


def _grouping(model: Likelihood) -> list[str]:
    return [*filter(None, [model.group]), *(model.wrapper.columns if model.wrapper else ())]


def _plain_rows(
    equations: Equations, required: list[str], options: Options
) -> tuple[Sample, Weights | None, tuple[Encoded, ...]]:
    sample, weights = select_rows(equations.table, required, options)
    if equations.model.selected and (gaps := equations.incomplete(sample)).any():
        note = Note(f"{sample.where(gaps)} dropped: selected, but with missing values.")
        sample, weights = sample.keeping(~gaps, note), weights and weights.keeping(~gaps)
    sample = equations.derived.settled(sample)
    outcomes = equations.encode_outcomes(sample)
    if isinstance(options.weights, ChoiceBased):
        weights = options.weights.weights(outcomes[0])
    return sample, weights, outcomes


def _groups(recipe: FormulaRecipe, sample: Sample, outcomes: tuple[Encoded, ...]) -> Groups | None:
    model = recipe.model
    if model.group is None:
        return None
    if model.sets is None:
        return Groups(sample, model.group, model.time or recipe.options.time)
    y = outcomes[0].values
    return Groups(
        sample,
        model.group,
        ranks=np.where(y > 0, y, np.inf) if model.outcomes == (kinds.rank,) else None,
    )


def _as_given(model: Likelihood, outcomes: tuple[Encoded, ...]) -> Any:
    values = tuple(outcome.values for outcome in outcomes)
    return values if model.several_outcomes else values[0]


def _on_table(
    recipe: FormulaRecipe,
    equations: Equations,
    form: Parameterised,
    table: Table,
    count: int,
    informative: bool = True,
) -> Problem | None:
    """With the levels and state that were learnt. It can be evaluated, but has no starts."""
    equations = reading(equations, table)
    rows = recipe.rows(equations)
    if [y.levels for y in rows.outcomes] != [y.levels for y in form.outcomes]:
        raise DataError("The outcome has other levels in one part of the data than in the rest.")
    rows = rows._replace(values=equations.learn(rows.sample, again=True))
    kept: Any = rows.sample.positions < count if count < len(table) else np.True_
    if informative and recipe.model.selection and rows.groups is not None:
        kept = kept & _informative_groups(recipe, rows)[rows.groups.codes]
    if not kept.any():
        return None
    return _laid_out(recipe, equations, form, *(rows if kept.all() else rows.keeping(kept, recipe)))


def _assemble(
    recipe: FormulaRecipe, equations: Equations, form: Parameterised, *rows: Any
) -> Problem:
    problem = _laid_out(recipe, equations, form, *rows)
    collinearity.examine(problem)
    problem.starts = [
        working_start(form.layout, default, recipe.options.start, (problem.held, form.fixed[1]))
        for default in _default_starts(problem, form, problem.inputs)
    ]
    if problem.groups is None and recipe.model.maximises:
        problem.objective = _by_entry(problem, form)
    if recipe.model.precursor is not None and recipe.options.start is None:
        problem.explore = _from_precursor
    return problem


def _laid_out(
    recipe: FormulaRecipe,
    equations: Equations,
    form: Parameterised,
    sample: Sample,
    weights: Weights | None,
    outcomes: tuple[Encoded, ...],
    values: Values,
    groups: Groups | None,
) -> Problem:
    model, layout = recipe.model, form.layout
    used = dict.fromkeys([*equations.variables, *_grouping(model), *model.structure])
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
    objective = build_objective(
        form.loglik, inputs, sample, weights, groups, form.padded, len(layout.names), form.rows_each
    )

    def call_on(objective: Objective, unit: int, working: np.ndarray) -> tuple[Traced, tuple]:
        given: dict[str, Any] = unit_inputs(objective, unit)
        with jax.enable_x64(True):
            arguments = form.signature.call(jax.numpy.asarray(working), given)
        return form.traced(given[PRESENT].shape if groups else ()), arguments

    def on_rows(rows: np.ndarray) -> Problem:
        part = Part(sample, weights, outcomes, values, groups).keeping(rows, recipe)
        return _assemble(recipe, equations, form, *part)

    def on_outcomes(coded: np.ndarray) -> Problem:
        ys = tuple(replace(y, values=new) for y, new in zip(outcomes, coded, strict=True))
        return _assemble(
            recipe, equations, form, sample, weights, ys, values, _groups(recipe, sample, ys)
        )

    pseudo = any(outcome.pseudo for outcome in outcomes) or model.cov == "robust"
    return Problem(
        model.plain.name,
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
        inputs=inputs,
        derived=equations.derived,
        shared=equations.shared,
        on_outcomes=on_outcomes,
        on_table=functools.partial(_on_table, recipe, equations, form),
        selectors=equations.selected,
    )


def _from_precursor(problem: Problem, solver: Solver) -> list[np.ndarray]:
    precursor, layout = problem.formulas().model.precursor, problem.layout
    assert precursor is not None
    simpler = problem.altered(precursor[0], fixed=None)
    natural = simpler.natural(estimate(simpler, solver.quiet).working)
    params = {s.argument: natural[span].reshape(s.kind.shape) for s, span in simpler.layout}
    held = problem.held, problem.fixed_values
    default = problem.natural(problem.starts[0])
    return [working_start(layout, default, precursor[1](params), held), *problem.starts]


def _by_entry(problem: Problem, form: Parameterised) -> Objective:
    slot, span = max(problem.layout, key=lambda each: len(each[0].names))
    if slot.argument not in form.model.indices or len(slot.kind.shape) < 2 or len(slot.names) < 16:
        return problem.objective
    base = dict(form.signature.bases).get(slot.argument)
    entries = [at != base for at in range(slot.kind.shape[0] + (base is not None))]
    root = next(root for entry, root in problem.roots if entry.start == span.start)
    return ByEntry(problem.objective, slot.argument, span, entries, whitening(root))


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
