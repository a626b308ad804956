"""Bind a model to a sample in shares, by way of a pilot."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from dcjax.data.factors import Factor
from dcjax.data.sample import Sample
from dcjax.data.shares import Shares
from dcjax.data.table import Table
from dcjax.data.weights import ChoiceBased
from dcjax.engine.devices import using
from dcjax.errors import DataError, Note, SpecificationError, counted, quoted
from dcjax.estimation import collinearity, from_formulas
from dcjax.estimation.from_formulas import FormulaRecipe
from dcjax.estimation.from_function import FunctionRecipe
from dcjax.estimation.inputs import named_columns
from dcjax.estimation.problem import Problem
from dcjax.estimation.split import Split, SplitProblem, Summed, partial_count
from dcjax.estimation.survey import Reading, survey

Plan = tuple[Shares, Reading, Callable[[Table], Problem]]


def _obstacle(recipe: FormulaRecipe | FunctionRecipe) -> str | None:
    if isinstance(recipe.options.weights, ChoiceBased):
        return "Choice-based weights, unless they are given as a column,"
    if isinstance(recipe, FunctionRecipe):
        if recipe.least_squares:
            return "The steps of dc.nls"
        return "Likelihoods of the whole sample" if recipe.whole_sample else None
    wrapper = recipe.model.wrapper
    if not recipe.model.maximises:
        return f"Estimators that are not likelihoods, such as `{recipe.model.name}`,"
    if wrapper is not None and not wrapper.in_shares:
        return f"Models such as `{recipe.model.name}`"
    if wrapper is not None and wrapper.group is None and recipe.model.group is None:
        return "Mixtures without a `group`"
    if wrapper is not None and wrapper.mundlak:
        return "The means that `mundlak` chooses, unlike terms such as group_mean(x),"
    return None


def call(recipe: FormulaRecipe | FunctionRecipe) -> str:
    """What processes compare, to be sure that they are fitting the same model."""
    options = recipe.options
    if isinstance(recipe, FormulaRecipe):
        model = f"{recipe.model.name} of {recipe.written.formula}"
    else:
        model = f"a function of {quoted(recipe.start.layout.names)}"
    given = {name: getattr(options, name) for name in ("weights", "fixed", "clusters", "seed")}
    return model + "".join(f", {name}={value}" for name, value in given.items() if value)


def bind(recipe: FormulaRecipe | FunctionRecipe, shares: Shares) -> Problem:
    if obstacle := _obstacle(recipe):
        raise SpecificationError(
            f"{obstacle} need all the rows at once, and these are {shares.where}. Fit a frame "
            "that holds them, in one process."
        )
    with using(recipe.options.devices):
        if isinstance(recipe, FunctionRecipe):
            return _split(*_of_function(recipe, shares))
        plain = _split(*_of_formulas(recipe.plain, shares))
        wrapper = recipe.model.wrapper
        if wrapper is None:
            return plain
        return wrapper.wrap(plain, replace(plain.recipe, options=recipe.options))


def _split(shares: Shares, reading: Reading, bound: Callable[[Table], Problem]) -> SplitProblem:
    shares = shares.fitting(len(reading.columns))
    table, used, notes = survey(reading, shares)
    try:
        pilot = bound(table)
    except DataError as error:
        raise partial_count(error) from None
    width = sum(int(np.prod(source.shape)) for source in pilot.inputs.values())
    split = Split(shares.fitting(max(width, len(reading.columns))), reading, table, pilot)
    # Columns that are collinear in the pilot may not be so on some other row.
    partial = (pilot.whole or pilot).sample.size < used
    while partial and pilot.relations:
        table = split.with_pilot(split.picked(functools.partial(collinearity.exceptions, pilot)))
        before, pilot = len(pilot.relations), bound(table)
        split = Split(split.shares, reading, table, pilot)
        if len(pilot.relations) >= before:
            break
    own = {note for each in (pilot, pilot.whole) if each for note in each.sample.notes}
    if not reading.exact or pilot.whole is not None:
        own |= (
            set(pilot.notes[:1])
            if pilot.whole and pilot.whole.sample.size > pilot.sample.size
            else set()
        )
        if lost := used - split.census.used:
            selection = pilot.formulas().model.selection
            reason = (
                f"in their groups {selection[1]}" if selection else "they miss what selection needs"
            )
            notes.append(Note(f"{counted(lost, 'row')} left out, because {reason}."))
    notes += dict.fromkeys(note for note in pilot.notes if note not in own)
    starts = shares.each_process(lambda: pilot.starts, "starts")[0]
    objective = Summed.of(split, used)
    return SplitProblem.of(
        pilot, split, objective=objective, notes=notes, starts=starts, rebind=bind
    )


def _in_order(shares: Shares, names: Iterable[Hashable]) -> list[Hashable]:
    """Those that the data have, in the data's order."""
    wanted = {name for name in names if name in shares.schema}
    known = [
        name.strip() if name not in wanted and isinstance(name, str) else name
        for name in shares.schema.names
    ]
    return [name for name in known if name in wanted]


def _of_function(recipe: FunctionRecipe, shares: Shares) -> Plan:
    group, options = recipe.group, recipe.options
    shares, length = shares.whole([] if group is None else [group]), ()
    if group is not None:
        sizes = shares.merged(
            lambda t: [t.column(group).value_counts().max()], operator.add, [group]
        )
        length = (int(np.nanmax([1, *sizes])),)  # type: ignore[assignment]
    read, predicted, whole = recipe.columns(shares.schema, length)
    required = [*read, *filter(None, [group]), *named_columns(shares.schema, options)]
    single = [n for n in dict.fromkeys([*read, *predicted, options.weights]) if n is not None]
    factors = [Factor(name) for name in single if name not in shares.schema.arrays]  # type: ignore[arg-type]
    kinds: dict[Any, str] = dict.fromkeys(whole, "levels") | {options.weights: "extremes"}
    columns = _in_order(shares, [*required, *predicted])
    return shares, Reading(columns, required, factors, kinds, options.weights, group), recipe.bind


def _of_formulas(recipe: FormulaRecipe, shares: Shares) -> Plan:
    model, options, schema = recipe.model, recipe.options, shares.schema
    time, alternative = model.time or options.time, model.sets and model.sets.alternative
    # What lags and constants are made from depends on the periods and the alternatives there are.
    needed = {time: "lag(", alternative: "asc_"}
    names = [n for n, mark in needed.items() if n and mark in str(recipe.texts)]
    for name in names:
        schema.require(name)
    derived = recipe.derived(_distinct(shares, names) if names else schema)
    if derived.terms and derived.group is None:
        raise SpecificationError(
            f"Lags in a single series need all its rows at once, and these are {shares.where}. "
            "Compute them as columns, or name the series with `panel=`."
        )
    equations = recipe.equations(schema, derived)
    groups = [model.wrapper and model.wrapper.group, derived.terms and derived.group, model.group]
    groups = list(dict.fromkeys(filter(None, groups)))
    required = [*recipe.required(equations), *named_columns(schema, options)]
    sources = [column for _, column, _ in derived.terms.values()]
    columns = _in_order(
        shares, [*required, *equations.variables, *model.structure, *sources, *groups]
    )
    kinds: dict[Any, str] = {options.weights: "extremes", alternative: "levels"}
    for factor, kind in zip(equations.outcomes, model.outcomes, strict=True):
        kinds[factor.name] = "extremes" if kind.numeric else "levels"
    plain = dict.fromkeys(filter(None, [*equations.variables, options.weights, alternative]))
    terms = [f for f in (*equations.outcomes, *equations.factors.values()) if f.expression]
    factors = [*map(Factor, plain), *terms]  # type: ignore[arg-type]
    reading = Reading(
        columns,
        list(dict.fromkeys(required)),
        factors,
        kinds,
        options.weights,
        groups[0] if groups else None,
        model.sets,
        derived,
        exact=not model.selected,
    )

    def bound(table: Table) -> Problem:
        pilot = recipe.bound(from_formulas.reading(equations, table), shares.rows)
        for factor in equations.factors.values():
            factor.require_rowwise()
        for factor in filter(lambda factor: factor.expression, equations.outcomes):
            _require_rowwise(copy.copy(factor), pilot.sample)
        return pilot

    return shares.whole(groups), reading, bound


def _require_rowwise(outcome: Factor, sample: Sample) -> None:
    """An outcome that is not defined on every row cannot be tried, and is taken on trust."""
    try:
        outcome.learn(sample)
    except DataError:
        return
    outcome.require_rowwise()


def _distinct(shares: Shares, names: list[Any]) -> Table:
    def first_rows(table: Table) -> Table:
        new = [~table.column(name).duplicated().to_numpy() for name in names]
        return table.taking(np.flatnonzero(np.logical_or.reduce(new)))

    found = shares.gathered(first_rows, names)
    # The other columns are named too, since one that the data have is not made again.
    return found.adding({n: np.zeros(len(found)) for n in shares.schema.names if n not in found})
