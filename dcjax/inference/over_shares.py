"""Average predictions and effects over a sample in shares, from the averages over each share."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from dcjax.data import columns, pieces
from dcjax.data.sample import Sample
from dcjax.data.shares import Merge, added
from dcjax.data.table import Table
from dcjax.errors import DataError, SpecificationError
from dcjax.estimation.predictor import Predictor
from dcjax.estimation.problem import Problem
from dcjax.estimation.split import Split, SplitProblem
from dcjax.inference.quantities import Target
from dcjax.inference.scenario import Scenario
from dcjax.limits import require_memory

Points = Callable[[Scenario], Iterable[tuple[dict[Hashable, Any], Scenario]]]


@dataclass(frozen=True)
class Shared:
    """Marks the pilot's scenario, which says what the effects are but is never evaluated."""

    split: Split
    scenario: Callable[[Problem], Scenario]

    def merged(self, function: Callable[[Scenario], Any], merge: Merge) -> Any:
        return self.split.merged(lambda share: function(self.scenario(share)), merge, "effects")

    def refuse(self, what: str) -> SpecificationError:
        return SpecificationError(
            f"{what} cannot be had when the rows are {self.split.shares.where}. Pass a frame of "
            "the rows to average over, as `data=`."
        )


def observed(
    problem: SplitProblem, predictor: Predictor, by: list[Hashable], restricted: Callable[..., Any]
) -> Scenario:
    """`restricted` applies the user's options to a scenario of all rows."""
    split = problem.split
    if split.pilot.whole is not None or predictor.passes is not None:
        raise DataError(split.refusal)
    pilot = Scenario.of(replace(split.pilot, row_blocks=None), predictor)
    labels = pilot.menus.labels if pilot.menus and pilot.menus.sets.alternative else None

    def scenario(share: Problem) -> Scenario:
        # A mixture's prediction needs narrower blocks than those of its plain model.
        same = share.form is problem.form
        made = Scenario.of(share if same else replace(share, row_blocks=None), predictor)
        return restricted(replace(made, menus=made.menus and replace(made.menus, listed=labels)))

    return replace(restricted(pilot), shared=Shared(split.including(by), scenario))


def averaged(
    pilot: Scenario,
    where: Any,
    effects: Sequence[Any],
    target: Callable[[Scenario], Target],
    points: Points,
    total: bool,
) -> Target:
    """`target` gives the lines on rows in memory: for each effect, one for each of the `points`."""
    shared: Shared = pilot.shared
    if pilot.extra:
        raise shared.refuse("That")
    if pilot.predictor.by_set and effects[0].contrast(pilot).relative:
        raise shared.refuse("An average of each set's own elasticity, unlike fit.elasticities,")
    _require_by_row(pilot, where.at)
    if where.at_means:
        return replace(target(_cells(pilot, where)), deviations=None)
    listed = pilot.labels if pilot.predictor.by_set else None

    def relabelled(rows: Scenario) -> Scenario:
        """A share may lack some alternatives."""
        return replace(rows, menus=rows.menus and replace(rows.menus, listed=listed))

    frame = relabelled(_with_each(pilot, where.columns))
    keys = [tuple(point.values()) for point, _ in points(frame)]

    def over(evaluate: Callable[[Target], np.ndarray]) -> np.ndarray:
        def sums(rows: Scenario) -> dict[Any, Any]:
            rows = relabelled(rows)
            weights = [(tuple(point.values()), s.total_weight) for point, s in points(rows)]
            table = evaluate(target(rows))
            table = table.reshape(-1, len(weights), table.shape[-1])
            return {
                key: (table[:, at] * (1 if total else weight), weight)
                for at, (key, weight) in enumerate(weights)
            }

        found = shared.merged(
            sums, lambda a, b: a | b | {key: added(a[key], b[key]) for key in a.keys() & b}
        )
        table = np.stack([found[k][0] / (1 if total else found[k][1]) for k in keys], axis=1)
        return table.reshape(-1, table.shape[-1])

    def at(working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = over(lambda each: np.column_stack(each.at(working)))
        return table[:, 0], table[:, 1:]

    def deviations(working: np.ndarray, own: bool) -> np.ndarray:
        raise DataError(shared.split.refusal)

    return replace(
        target(frame),
        at=at,
        at_many=lambda draws: over(lambda each: each.at_many(draws)),
        deviations=deviations,
    )


def _with_each(pilot: Scenario, by: list[Hashable]) -> Scenario:
    """A scenario in memory that has every combination of these columns."""
    if not by:
        return replace(pilot, shared=None)
    shared: Shared = pilot.shared

    def firsts(share: Problem) -> np.ndarray:
        sample = shared.scenario(share).sample
        return sample.positions[np.unique(pieces.keys(map(sample.column, by)), True)[1]]

    problem = shared.split.bound(shared.split.picked(firsts))
    assert problem is not None
    return shared.scenario(problem)


def _require_by_row(pilot: Scenario, at: Any) -> None:
    """A function such as `x + x.std()` would mean something else in each share."""
    half = np.arange(0, pilot.sample.size, 2)
    for name, values in at.items() if isinstance(at, Mapping) else ():
        for function in filter(callable, jax.tree.leaves(values)):
            pilot.require_variable(name)
            whole, part = (s.setting({name: function}) for s in (pilot, pilot.within(half)))
            if not pd.Series(whole.settings[name][half]).equals(pd.Series(part.settings[name])):
                raise pilot.shared.refuse(f"A function of `{name}` that depends on other rows")


def _cells(pilot: Scenario, where: Any) -> Scenario:
    """A few weighted rows with the sample's means: in each share, one for each set of levels."""
    shared: Shared = pilot.shared
    coded = [factor for factor in pilot.factors.values() if factor.coding is not None]
    unusual = any(len(f.variables) > 1 for f in coded) or any(
        f.required != f.variables for f in pilot.factors.values()
    )
    if unusual or pilot.menus or pilot.held or any(map(callable, jax.tree.leaves(where.at))):
        raise shared.refuse(
            "With choice sets, `hold`, functions or such terms, values at the means"
        )
    exact = {*where.columns, *(f.column for f in coded), *pilot.predictor.whole_numbers}
    averaged = [
        name
        for name in pilot.variables
        if name not in exact and columns.is_numeric(pilot.sample.column(name))
    ]
    names = list(dict.fromkeys([*pilot.variables, *where.columns]))

    def cells(rows: Scenario) -> list[tuple[Table, dict[str, np.ndarray], np.ndarray]]:
        sample = rows.sample
        parts = [sample.column(name) for name in names if name not in averaged]
        keys = pieces.keys([*parts, *(pd.Series(rows.observed[f.name]) for f in coded)])
        _, first, cell = np.unique(np.broadcast_to(keys, sample.size), True, True)
        require_memory(
            4 * len(first) / sample.size * shared.split.shares.rows * len(names),
            "A row for each combination of levels",
            "Take the average effects.",
        )
        weights = np.ones(sample.size) if rows.weights is None else rows.weights
        totals = np.bincount(cell, weights)
        means = {n: np.bincount(cell, weights * sample.numbers(n)) / totals for n in averaged}
        table = sample.table.taking(sample.positions[first], names).adding(means)
        return [(table, rows.within(first).observed, totals)]  # type: ignore[list-item]

    tables, values, weights = zip(*shared.merged(cells, operator.add), strict=True)
    factors = {name: np.concatenate([each[name] for each in values], -1) for name in pilot.factors}
    sample = Sample(pieces.joined(tables))
    return Scenario(
        pilot.predictor, sample, factors, np.concatenate(weights), devices=pilot.devices
    )
