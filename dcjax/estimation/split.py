"""A problem whose sample is in shares. Each share is an ordinary problem, and sums are added.

The problem holds no rows. Whatever would read them meets a stand-in that refuses, so nothing can
come from a part of the data unnoticed.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from dcjax.data import hosts, pieces
from dcjax.data.absent import Absent
from dcjax.data.fingerprint import Fingerprint, Variable
from dcjax.data.shares import Merge, Shares, added, folded
from dcjax.data.table import Table
from dcjax.engine.devices import using
from dcjax.engine.objective import Derivatives, Objective
from dcjax.errors import DataError, DcjaxError, counted
from dcjax.estimation.problem import Census, Problem
from dcjax.estimation.survey import Reading


class Split:
    """The shares of a sample, each bound as the `pilot` is, which has the rows of `table`."""

    def __init__(self, shares: Shares, reading: Reading, table: Table, pilot: Problem) -> None:
        self.shares, self.reading, self.table, self.pilot = shares, reading, table, pilot
        self.refusal = (
            f"This needs all the rows of the sample at once, and they are {shares.where}. Fit a "
            "frame that holds them, in one process. Predictions also take some rows as `data=`."
        )
        self._kept: list[Problem] | None = None

    @cached_property
    def whole(self) -> Split:
        """With the groups that say nothing of the parameters."""
        pilot = self.pilot.whole
        return self if pilot is None else Split(self.shares, self.reading, self.table, pilot)

    def bound(self, table: Table) -> Problem | None:
        assert self.pilot.on_table is not None
        with using(self.pilot.devices):
            try:
                return self.pilot.on_table(table, len(table))
            except (DcjaxError, ValueError):
                # A share may lack a level, or have one outcome throughout. It is then read along
                # with the pilot's rows, which leave again. A true fault is raised a second time.
                return self.pilot.on_table(self.with_pilot(table), len(table))

    def with_pilot(self, table: Table) -> Table:
        """These rows, and then the pilot's apart from those that they have already."""
        others, group = self.table, self.reading.group
        if group is not None:
            theirs, ours = (pieces.keys([each.column(group)]) for each in (others, table))
            others = others.taking(np.flatnonzero(~np.isin(theirs, ours)))
        elif not self.shares.together:  # rows are labelled by their place in the files
            others = others.taking(np.flatnonzero(~others.index.isin(table.index)))
        return pieces.joined([table, others])

    def problems(self) -> Iterator[Problem]:
        """This process's shares in turn. If it has only one, that stays laid out."""
        if self._kept is not None:
            yield from self._kept
            return
        count, problem = 0, None
        for table in self.shares.tables(self.reading.columns):
            count, problem = count + 1, None  # the last is freed before the next is laid out
            try:
                problem = self.bound(table)
            except DataError as error:
                raise partial_count(error) from None
            if problem is not None:
                yield problem
        if count <= 1:
            self._kept = [] if problem is None else [problem]

    def merged(self, function: Callable[[Problem], Any], merge: Merge, step: str = "") -> Any:
        def run(function: Callable[[Problem], Any], merge: Merge) -> Any:
            with using(self.pilot.devices):
                found = self.shares.each_process(
                    lambda: folded(map(function, self.problems()), merge),
                    step or getattr(function, "__qualname__", ""),
                )
            return folded(found, merge)

        if "census" in vars(self):
            return run(function, merge)
        # The first pass takes the census on its way, since a pass costs a reading of the files.
        self.census, result = run(
            lambda problem: (problem.census, function(problem)),
            lambda a, b: (a[0].merged(b[0]), folded([a[1], b[1]], merge)),
        )
        self.census = self.census._replace(rows=self.shares.rows)
        return result

    @cached_property
    def census(self) -> Census:
        self.merged(lambda problem: None, added, "census")
        return self.census

    def picked(self, pick: Callable[[Problem], np.ndarray]) -> Table:
        """The rows at the positions that a function picks in each share, with their groups."""

        def rows(problem: Problem) -> list[Table]:
            table = problem.sample.table.taking(slice(None), self.table.names)
            return [self.shares.labelled(self.reading.rows_of(table, pick(problem)))]

        return pieces.joined(self.merged(rows, operator.add))

    def including(self, names: Sequence[Any]) -> Split:
        """With more columns read, which change nothing in the rows that are used."""
        for name in names:
            self.shares.schema.require(name)
        if not (new := [name for name in names if name not in self.table]):
            return self
        reading = replace(self.reading, columns=[*self.reading.columns, *new])
        table = self.table.adding(dict.fromkeys(new, np.full(len(self.table), np.nan)))
        return Split(self.shares, reading, table, self.pilot)


def unit_keys(share: Problem, clusters: Sequence[Hashable]) -> np.ndarray:
    """For each unit, a key to its values in these columns, which other shares have too."""
    for name in clusters:
        share.unit_codes(name)  # which requires one value for each unit
    keys = pieces.keys(map(share.sample.column, clusters))
    return keys if share.groups is None else keys[share.groups.first]


def partial_count(error: DataError) -> DataError:
    if " row" not in str(error):
        return error
    return DataError(f"{error} (Rows were counted in a part of the data, so there may be more.)")


class Summed(Objective):
    """The sum of objectives, which `over(function, merge, step)` visits."""

    blocks = 0  # so it is never thinned: it has a pilot instead

    def __init__(self, split: Split, over: Callable[..., Any]) -> None:
        self.split, self._over = split, over
        absent: Any = Absent(split.refusal)
        self.parts = self.weights = absent
        for name in ("scores", "contributions", "reweighted", "replicated", "thinned", "jacobian"):
            setattr(self, name, absent)

    @classmethod
    def of(cls, split: Split, used: int) -> Summed:
        def on_pilot(function: Callable[[Problem], Any], merge: Merge, step: str) -> Any:
            # One process does it for all, so that they agree to the last bit.
            first = not split.shares.together or hosts.own() == 0
            return split.shares.each_process(lambda: first and function(split.pilot), step)[0]

        objective = cls(split, split.merged)
        if used > 2**22:  # a ninth digit is not worth reading so many rows once more
            objective.accuracy = 1e-8
        if 4 * split.pilot.sample.size < used:
            objective.pilot = cls(split, on_pilot)
        return objective

    @property
    def units(self) -> int:  # type: ignore[override]
        return self.split.census.units

    @property
    def total_weight(self) -> float:
        return self.split.census.weight

    @property
    def least_weight(self) -> float:
        return self.split.pilot.objective.least_weight  # the pilot has the extremes

    @property
    def by_unit(self) -> bool:
        return not self.split.shares.together

    def merged(self, function: Callable[[Objective], Any], merge: Merge = added) -> Any:
        return self._over(lambda problem: function(problem.objective), merge, "objective")

    def in_turn(self, step: Callable[[Any, Objective], Any], state: Any) -> Any:
        for problem in self.split.problems():
            state = step(state, problem.objective)
        return state

    def _sum(self, method: str, working: np.ndarray, *others: Any) -> Any:
        step = f"{method} at {np.abs(working).sum():.6g}"
        return self._over(lambda p: getattr(p.objective, method)(working, *others), added, step)

    def value(self, working: np.ndarray) -> float:
        return self._sum("value", working)

    def gradient(self, working: np.ndarray) -> Derivatives:
        return self._sum("gradient", working)

    def derivatives(self, working: np.ndarray, basis: np.ndarray) -> Derivatives:
        return self._sum("derivatives", working, basis)

    def outer_product(self, working: np.ndarray, basis: np.ndarray, power: int = 1) -> Derivatives:
        return self._sum("outer_product", working, basis, power)


@dataclass(kw_only=True)
class SplitProblem(Problem):
    split: Split
    rebind: Callable[[Any, Shares], Problem]

    @classmethod
    def of(cls, pilot: Problem, split: Split, **changes: Any) -> Self:
        """The model that was learnt from the pilot, without the pilot's rows."""
        absent: Any = Absent(split.refusal)
        groups = None if pilot.groups is None else Absent(split.refusal, name=pilot.groups.name)
        given = {each.name: getattr(pilot, each.name) for each in fields(Problem)}
        given |= dict.fromkeys(
            ("sample", "call_on", "on_rows", "on_outcomes", "row_blocks", "inputs"), absent
        )
        given |= {
            "groups": groups,
            "values": {},
            "whole": None,
            "weights": pilot.weights and replace(pilot.weights, values=absent),
            "outcomes": tuple(replace(y, values=absent) for y in pilot.outcomes),
        }
        return cls(**given | changes, split=split)

    @property
    def together(self) -> bool:
        return self.split.shares.together

    def merged(self, function: Callable[[Problem], Any], merge: Merge = added) -> Any:
        return self.split.merged(function, merge)

    @cached_property
    def census(self) -> Census:
        whole = self.split.whole.census
        return self.split.census._replace(whole=whole.used, whole_units=whole.units)

    @cached_property
    def nobs(self) -> int:
        return self.split.census.nobs

    @cached_property
    def observations(self) -> float:
        return self.split.census.observations

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return self.split.whole.merged(lambda problem: problem.fingerprint, Fingerprint.merged)

    @cached_property
    def variables(self) -> dict[str, Variable]:
        return replace(self.split.pilot, predictors=self.predictors).variables

    def objective_of(self, function: Callable[[Problem], Objective]) -> Objective:
        def over(evaluate: Callable[[Problem], Any], merge: Merge, step: str) -> Any:
            return self.split.merged(
                lambda share: evaluate(replace(share, objective=function(share))), merge, step
            )

        return Summed(self.split, over)

    def matrix(self, index: str) -> np.ndarray:
        raise DataError(self.split.refusal)

    def where(self, chosen: Callable[[Problem], np.ndarray]) -> str:
        def first(problem: Problem) -> tuple[int, str]:
            mask = chosen(problem)
            return int(mask.sum()), problem.describe(mask) if mask.any() else ""

        count, some = self.merged(first, lambda a, b: (a[0] + b[0], a[1] or b[1]))
        total = counted(count, self.unit)
        return some if count == 1 or some.startswith(total) else f"{total}, among them {some}"

    def altered(
        self, model: Any = None, formula: Any = None, names: Any = None, **options: Any
    ) -> Problem:
        # What this fit needed must be present again, so that the same rows are dropped.
        needed: list[Hashable] = [n for n in self.split.reading.required if n in self.split.table]
        options["clusters"] = tuple(pd.unique(pd.Series([*self.recipe.options.clusters, *needed])))
        other = self.rebind(self._respecified(model, formula, names, **options), self.split.shares)
        if other.census.whole != self.census.whole:
            raise DataError(
                f"The other model would use {other.census.whole:,} rows, and this one has "
                f"{self.census.whole:,}. Drop the rows that either lacks, and fit again."
            )
        return other
