"""The order of a panel's rows, which matters once regressors respond to earlier outcomes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dcjax.data.units import time_order
from dcjax.errors import SpecificationError

if TYPE_CHECKING:
    from dcjax.heterogeneity.fixed.problem import FixedProblem

_ROWS = 4000  # that are searched for a lagged outcome


class Clock(NamedTuple):
    way: int  # whose groups are followed over time
    column: Hashable | None
    periods: np.ndarray | None  # each row's, numbered
    lags: int


def _candidates(problem: FixedProblem) -> list[Clock]:
    """Without `time`, either of two ways may hold the periods, unless its labels are text."""
    names, sample, column = problem.form.absorbed, problem.sample, problem.recipe.options.time
    followed, codes = problem.derived.group, problem.objective.ways.codes
    first = names.index(followed) if followed in names else 0
    if column is not None:
        way = 1 - first if len(names) == 2 and names[first] == column else first
        return [Clock(way, column, sample.codes(column)[0], 0)]
    if len(names) != 2:
        return [Clock(first, None, None, 0)]
    return [
        Clock(way, None, None, 0)
        if sample.column(names[1 - way]).attrs.get("text")
        else Clock(way, names[1 - way], codes[1 - way], 0)
        for way in (first, 1 - first)
    ]


def clock_of(problem: FixedProblem) -> Clock:
    ways, sample, clocks = problem.objective.ways, problem.sample, _candidates(problem)
    lagged = [c for c in clocks if _has_lagged_outcome(problem, ways.codes[c.way], c.periods)]
    way, column, periods, _ = (lagged or clocks)[0]
    lags = problem.settings.lags
    if lags is None:
        length = sample.size / np.count_nonzero(ways.counts[ways.spans[way]])
        lags = int(np.clip(length // 6, 1, 4)) * bool(lagged)
    if lags and column is None:
        raise SpecificationError(
            "With a lagged outcome or `lags`, the bias depends on the order of each group's rows. "
            "Give dc.fit the column of periods, as `time=`."
        )
    if lags:
        time_order(sample, column, ways.codes[way])  # refuses text, and a period that repeats
    return Clock(way, column, periods, lags)


def _has_lagged_outcome(
    problem: FixedProblem, groups: np.ndarray, periods: np.ndarray | None
) -> bool:
    """By `lag(y)`, or as a column that the user made: it repeats the outcome of the row before."""
    designs, sample = problem.form.designs, problem.sample
    variables = {
        name: {v for factor in design.factors.values() for v in factor.variables}
        for name, design in designs.items()
    }
    outcomes = variables.pop("(outcome)")
    if any(kind == "lag" and of in outcomes for kind, of, _ in problem.derived.terms.values()):
        return True
    rows = np.flatnonzero(groups <= np.bincount(groups).cumsum().searchsorted(_ROWS))
    rows = rows[np.lexsort((rows if periods is None else periods[rows], groups[rows]))]
    follows = np.diff(groups[rows]) == 0

    def columns(names: set[str]) -> list[np.ndarray]:
        found = [sample.table.column(name).take(sample.positions[rows]) for name in names]
        return [each.to_numpy(float) for each in found if each.dtype.kind in "iufb"]

    def repeats(x: np.ndarray, y: np.ndarray) -> bool:
        before, now, elsewhere = (np.sum((x != np.roll(y, k))[1:][follows]) for k in (1, 0, 7))
        return bool(before < min(now, elsewhere, follows.sum() - 10) / 5)

    ys = [*columns(outcomes), *(each.values[rows] for each in problem.outcomes)]
    xs = columns(set().union(*variables.values()) - outcomes)
    return any(repeats(x, y) for x in xs for y in ys)


def earlier_scores(groups: np.ndarray, clock: Clock, scores: np.ndarray) -> np.ndarray:
    """For each row, the sum of its group's scores in the last few periods.

    Each lag has fewer pairs than the group has rows, and is scaled up for that.
    """
    periods, lags = clock.periods, clock.lags
    assert periods is not None
    keys = groups * (periods.max() + lags + 1) + periods + lags
    order, sizes, total = np.argsort(keys), np.bincount(groups)[groups], np.zeros(len(keys))
    for lag in range(1, lags + 1):
        found = order[np.searchsorted(keys, keys - lag, sorter=order)]
        total += (keys[found] == keys - lag) * scores[found] * sizes / np.maximum(sizes - lag, 1)
    return total
