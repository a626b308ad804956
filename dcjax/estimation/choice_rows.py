"""The rows, outcome and weights of a model of choice sets."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dcjax.data import choices, columns
from dcjax.data.sample import Sample
from dcjax.data.units import Groups
from dcjax.data.weights import ChoiceBased, Weights
from dcjax.definition import outcomes
from dcjax.definition.outcomes import Encoded
from dcjax.errors import DataError, SpecificationError
from dcjax.estimation.equations import Equations
from dcjax.estimation.inputs import Options, named_columns, weighted_rows


def choice_rows(
    equations: Equations, required: list[str], options: Options
) -> tuple[Sample, Weights | None, tuple[Encoded, ...], Groups]:
    model, table = equations.model, equations.table
    sets, ranked = model.sets, model.outcomes == (outcomes.rank,)
    assert sets is not None
    if sets.base is not None and sets.alternative is None:
        raise SpecificationError(
            "`base` needs the setting `alternative`: the column that names it."
        )
    if not ranked:
        _require_indicator(equations)
        _require_available(equations)
    choices.require_some_offered(table, sets)
    sample = choices.whole_sets(table, sets, [*required, *named_columns(table, options)])
    if isinstance(options.weights, str):
        # Before rows with no weight leave, which would shrink their sets.
        Groups(sample, sets.situation).shared(sample.numbers(options.weights), "The weight")
    sample, weights = weighted_rows(sample, options)
    sample = equations.derived.settled(sample)
    (outcome,) = equations.encode_outcomes(sample)
    groups = Groups(sample, sets.situation, ranks=outcome.values if ranked else None)
    choices.require_distinct(sample, groups, sets)
    if ranked:
        outcome = choices.checked_ranks(groups, outcome)
    else:
        choices.require_one_chosen(groups, outcome)
    if isinstance(options.weights, ChoiceBased):
        picked = choices.chosen_alternatives(sample, groups, sets, outcome.values)
        weights = options.weights.weights(picked)
        weights = replace(weights, values=weights.values[groups.codes])
    return sample, weights, (outcome,), groups


def _require_indicator(equations: Equations) -> None:
    """Two other ways of recording a choice, for which the general advice would mislead."""
    sets, table, name = equations.model.sets, equations.table, equations.outcomes[0].column
    assert sets is not None
    if name is None:
        return
    column = table.column(name)
    seen = set(choices.labels_of(column.iloc[:1000]))
    if sets.alternative is not None and not seen <= {0, 1}:
        named = choices.labels_of(table.column(sets.alternative).iloc[:1000])
        if seen <= set(named) and not set(map(str.lower, map(str, seen))) <= {"yes", "no"}:
            raise DataError(
                f"`{name}` names the chosen alternative, and must mark its row. Write "
                f"`I({name} == {sets.alternative}) ~ ...`."
            )
    if len(seen) == 1 and column.hasnans and column.nunique() == 1:
        raise DataError(f"`{name}` is blank on the rows that were not chosen. Fill those with 0.")


def _require_available(equations: Equations) -> None:
    sets, table, (factor,) = equations.model.sets, equations.table, equations.outcomes
    assert sets is not None
    offered = choices.availability(table, sets)
    if offered.all():
        return
    known = Sample.complete(table, [*factor.required, sets.situation], may_be_empty=True)
    absent = known.keeping(~offered[known.positions])
    if absent.size:
        column = columns.clean(factor.series(absent))
        picked = outcomes.chosen.read(column, factor.name, absent.where).values == 1
        choices.require_available(absent, sets, np.asarray(picked))
