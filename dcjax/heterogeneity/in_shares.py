"""A mixture whose sample is in shares.

The rows stay in their shares, but every process has a few numbers for each group: its number, the
place of its nodes and its results. So the search is the one in memory, step for step.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from dcjax.data import pieces
from dcjax.data.absent import Absent
from dcjax.data.sample import Sample
from dcjax.data.table import Table
from dcjax.data.units import Groups
from dcjax.engine.blocks import WEIGHT
from dcjax.engine.objective import Objective, Part
from dcjax.estimation.problem import Census, Problem
from dcjax.estimation.split import Split, SplitProblem
from dcjax.heterogeneity.integral import Integral, Sweep
from dcjax.heterogeneity.panels import Panels
from dcjax.heterogeneity.rules import NUMBER
from dcjax.limits import require_memory


class Register:
    """The groups of all shares, numbered as they would be in memory."""

    def __init__(self, split: Split, name: Hashable, covariates: list[str]) -> None:
        self.split, self.name = split, name

        def of(share: Problem) -> list[tuple[Any, ...]]:
            groups, weights = self.within(share), share.weights
            values = np.ones(len(groups)) if weights is None else weights.values[groups.first]
            traits = [share.matrix(index)[:, groups.first] for index in covariates]
            return [(self._firsts(share, [name]), groups.sizes, values, *traits)]

        tables, *arrays = zip(*split.merged(of, operator.add), strict=True)
        sample = Sample(pieces.joined(tables))
        self.groups = Groups(sample, name)  # of one row each
        order = self.groups.first
        self._keys = pd.Index(pieces.keys([sample.column(name)])[order])
        self.sizes, self.weights, *traits = (np.concatenate(a, -1)[..., order] for a in arrays)
        self.traits = dict(zip(covariates, traits, strict=True))

    def __len__(self) -> int:
        return len(self.sizes)

    def within(self, share: Problem) -> Groups:
        return Groups(share.sample, self.name)

    def _firsts(self, share: Problem, names: list[Hashable]) -> Table:
        return share.sample.table.taking(share.sample.positions[self.within(share).first], names)

    def numbers(self, share: Problem, rows: Any = slice(None)) -> np.ndarray:
        """Of the groups that a share's rows are in."""
        return self._keys.get_indexer(pieces.keys([share.sample.column(self.name)])[rows])

    def codes(self, cluster: Hashable) -> np.ndarray:
        """For each group, the position of its value among the distinct ones in a column."""

        def of(share: Problem) -> list[tuple[np.ndarray, Table]]:
            groups = self.within(share)
            groups.shared(share.sample.codes(cluster)[0], f"The cluster `{cluster}`")
            return [(self.numbers(share, groups.first), self._firsts(share, [cluster]))]

        numbers, tables = zip(
            *self.split.including([cluster]).merged(of, operator.add), strict=True
        )
        return Sample(pieces.joined(tables)).codes(cluster)[0][np.argsort(np.concatenate(numbers))]


class _Laid(NamedTuple):
    share: Problem
    integral: Integral
    numbers: np.ndarray  # of the group in each lane


class SplitIntegral(Integral):
    """Its lanes are the groups in order. Each share runs the kernel on those that it has."""

    def __init__(
        self, pilot: Integral, register: Register, lay_out: Callable[[Problem], Integral]
    ) -> None:
        absent: Any = Absent(register.split.refusal, filled=0, units=len(register))
        Objective.__init__(self, [Part(None, absent)], None)
        self._register, self._lay_out = register, lay_out
        self._kept: list[_Laid] = []  # which its copies share
        self._inputs: dict[str, np.ndarray] = {}
        numbers = np.arange(len(register))
        self._begin(
            pilot.plan,
            Panels(numbers, (), absent, absent, absent),
            numbers,
            pilot.frame,
            pilot.rule,
        )
        self._add({NUMBER: numbers, WEIGHT: register.weights})
        self.weights = None if pilot.weights is None else register.weights
        self.sampled = pilot.sampled

    @property
    def total_weight(self) -> float:
        return float(self._inputs[WEIGHT].sum())

    def reweighted(self, weights: np.ndarray | None) -> Self:
        other = self.on(self.parts, weights)
        other._add({WEIGHT: np.ones(self.units) if weights is None else weights})
        return other

    def owners(self, plain: Problem) -> np.ndarray:
        first = slice(None) if plain.groups is None else plain.groups.first
        return self._register.numbers(plain, first)

    def compile(self, size: int) -> None:
        """The shapes are not known until a share is read."""

    def _add(self, arrays: dict[str, np.ndarray]) -> None:
        self._inputs, self._last = self._inputs | arrays, None

    def _stop_after(self, lanes: int) -> None:
        """A part's groups lie in all shares."""

    def _laid(self, share: Problem) -> _Laid:
        if self._kept and self._kept[0].share is share:
            return self._kept[0]
        self._kept.clear()
        integral, register = self._lay_out(share), self._register
        rows = register.within(share).first[integral.panels.order]
        self._kept.append(_Laid(share, integral, register.numbers(share, rows)))
        return self._kept[0]

    def _each(self, evaluate: Callable[[Integral], Any], step: str) -> tuple[np.ndarray, Any]:
        """The order that sorts the lanes of all shares, and each share's result."""

        def of(share: Problem) -> list[tuple[np.ndarray, Any]]:
            _, laid, numbers = self._laid(share)
            own = copy.copy(laid)
            own.plan = replace(laid.plan, capacity=self.plan.capacity, batch=self.plan.batch)
            own.rule, own._tables = self.rule, self._tables
            own.signs, own.frame = self.signs, self.frame
            own._add({name: array[..., numbers] for name, array in self._inputs.items()})
            return [(numbers, evaluate(own))]

        numbers, results = zip(*self._register.split.merged(of, operator.add, step), strict=True)
        return np.argsort(np.concatenate(numbers)), results

    def _evaluate(self, working: np.ndarray, basis: np.ndarray | None) -> Sweep:
        step = f"{self.rule} at {np.abs(working).sum():.6g}"
        order, sweeps = self._each(lambda own: own._evaluate(working, basis), step)
        with np.errstate(all="ignore"):
            return Sweep._make(
                sum(parts) if name == "hessian" else np.concatenate(parts, -1)[..., order]
                for name, *parts in zip(Sweep._fields, *sweeps, strict=True)
            )

    def _at_nodes(self, working: np.ndarray, which: int, batch: int) -> list[np.ndarray]:
        order, found = self._each(lambda own: own._at_nodes(working, which, batch), "nodes")
        return [np.concatenate(parts, -1)[..., order] for parts in zip(*found, strict=True)]


@dataclass(kw_only=True)
class SplitMixture(SplitProblem):
    """`split` has the shares of the plain model, which is what predictions are made from."""

    register: Register

    def merged(self, function: Callable[[Problem], Any], merge: Any = None) -> Any:
        return function(self)  # its objective has the results of all groups

    @cached_property
    def census(self) -> Census:
        census, register = super().census, self.register
        return census._replace(
            units=len(register),
            whole_units=census.whole_units if self.split.pilot.whole else len(register),
            weight=float(register.weights.sum()),
            sizes=(int(register.sizes.min()), int(register.sizes.max())),
        )

    def unit_codes(self, cluster: Hashable) -> np.ndarray:
        return self.register.codes(cluster)

    def unit_matrix(self, index: str) -> np.ndarray:
        return self.register.traits[index]

    def where(self, chosen: Callable[[Problem], np.ndarray]) -> str:
        return self.describe(chosen(self))


def wrapped(
    plain: SplitProblem, pilot: Problem, lay_out: Callable[[Problem], Integral], **changes: Any
) -> SplitMixture:
    """From the mixture on the pilot's rows, and a function that lays out a share for it."""
    split, integral = plain.split, pilot.objective
    assert isinstance(integral, Integral) and pilot.groups is not None
    register = Register(split, pilot.groups.name, list(integral.plan.covariates))
    each = len(pilot.fixed) + 4 * len(integral.plan.classes) * (integral.rule.dimensions + 1) ** 2
    require_memory(
        4 * len(register) * each, f"The results of {len(register):,} groups", "Fit a part of them."
    )

    def call_on(objective: Objective, unit: int, working: np.ndarray) -> Any:
        table = split.picked(lambda share: share.sample.positions[register.numbers(share) == unit])
        group = split.bound(table)
        assert group is not None
        base = np.asarray(integral.plan.classes.parameters(working))[0, : len(plain.omitted)]
        return group.call_on_failing(np.arange(group.objective.units), base)

    known = {"labels": register.groups.labels, "where": register.groups.where}
    groups = Absent(split.refusal, name=register.name, sizes=register.sizes, **known)
    return SplitMixture.of(
        pilot,
        split,
        objective=SplitIntegral(integral, register, lay_out),
        groups=groups,
        call_on=call_on,
        notes=plain.notes,
        starts=split.shares.each_process(lambda: pilot.starts, "starts")[0],
        rebind=plain.rebind,
        register=register,
        **changes,
    )
