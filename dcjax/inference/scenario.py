"""A sample with some variables set to other values: what predictions and effects are taken at."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dcjax.data import columns
from dcjax.data.design import take
from dcjax.data.factors import Factor
from dcjax.data.sample import Sample
from dcjax.data.table import Table
from dcjax.data.units import Groups
from dcjax.data.weights import weights_in
from dcjax.engine.blocks import WEIGHT, Blocks, Source
from dcjax.engine.devices import Devices, using
from dcjax.errors import DataError, SpecificationError, suggestion
from dcjax.estimation.inputs import Laid, group_blocks, row_blocks, sources
from dcjax.estimation.predictor import Predictor
from dcjax.estimation.problem import Problem
from dcjax.inference.menus import Menus, borrowing, menu_rows
from dcjax.inference.term_slopes import factor_derivative


def choose_predictor(problem: Problem, name: str | None) -> Predictor:
    predictors = problem.predictors
    if problem.form and problem.form.model.no_predictions and name not in predictors:
        raise SpecificationError(problem.form.model.no_predictions)
    if name is None and not problem.maximises and not any(p.default for p in predictors.values()):
        raise SpecificationError(
            f"`{problem.title}` does not give the distribution of the outcome, or needs its rows "
            'to do so: see dc.load(path, data=data). Its index is prediction="index".'
        )
    if name is None:
        name = next((name for name, each in predictors.items() if each.default), None)
        if name is None:
            others = f" Or ask for one by name. {suggestion('', predictors)}" if predictors else ""
            raise SpecificationError(
                f"`{problem.title}` has no prediction. Declare one with "
                f'@model.prediction("mean"), or pass `predict=` to dc.mle.{others}'
            )
    if name not in predictors:
        raise SpecificationError(f"There is no prediction `{name}`. {suggestion(name, predictors)}")
    return predictors[name]


@dataclass(frozen=True)
class Scenario:
    """The inputs of a prediction. Arrays with one row stand for a value that all rows share."""

    predictor: Predictor
    sample: Sample
    observed: Mapping[str, np.ndarray]  # each factor's values in the data
    weights: np.ndarray | None
    observed_blocks: Blocks | None = None
    held: frozenset[str] = frozenset()  # variables and factors that stay as observed
    settings: Mapping[str, Any] = field(default_factory=dict)  # values for variables
    forced: Mapping[str, np.ndarray] = field(default_factory=dict)  # values for whole factors
    at_means: bool = False
    menus: Menus | None = None  # for a model of choice sets
    extra: Mapping[str, np.ndarray] = field(default_factory=dict)  # inputs that no design gives
    devices: Devices | None = None
    shared: Any = None  # if these rows only stand for a sample in shares: see `over_shares`

    @classmethod
    def of(
        cls,
        problem: Problem,
        predictor: Predictor,
        data: Any = None,
        weighted: bool = True,
        like: Mapping[Any, Any] | None = None,
    ) -> Scenario:
        """The rows of the fit, or of other data, on which the prediction can be made."""
        factors = [f for design in predictor.designs.values() for f in design.factors.values()]
        ready = problem.values.keys() - problem.filled
        laid_out = (
            problem.form is not None and predictor.designs.keys() <= problem.form.inputs.keys()
        )
        if like and (data is None or problem.sets is None):
            raise SpecificationError("`like` is for new alternatives in other choice data.")
        if data is None and laid_out and ready.issuperset(factor.name for factor in factors):
            weights = None if problem.weights is None else problem.weights.values
            scenario = cls(predictor, problem.sample, problem.values, weights, problem.row_blocks)
        else:
            required: list[Hashable] = [name for factor in factors for name in factor.required]
            sample, weights = _rows(problem, data, required, weighted, like)
            observed = {f.name: f.values(sample) for f in factors} if sample.size else {}
            scenario = cls(predictor, sample, observed, weights)
        sample = scenario.sample
        menus = Menus(problem.sets, sample, problem.formulas().padded) if problem.sets else None
        extra = predictor.lookup(sample) if predictor.lookup and sample.size else {}
        return replace(scenario, menus=menus, extra=extra, devices=problem.devices)

    @cached_property
    def per_set(self) -> bool:
        """Whether the prediction is one number for a whole choice set."""
        if not (self.predictor.by_set and self.sample.size):
            return False
        return self.predictor.function.scalar(self.laid_out[0].length)

    @property
    def labels(self) -> tuple[Hashable, ...] | None:
        """Of the entries of an average prediction."""
        if self.menus is None or not self.predictor.by_set:
            return self.predictor.labels
        return None if self.per_set else self.menus.labels

    @cached_property
    def factors(self) -> dict[str, Factor]:
        designs = self.predictor.designs.values()
        return {name: factor for design in designs for name, factor in design.factors.items()}

    @cached_property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(v for factor in self.factors.values() for v in factor.variables))

    def require_variable(self, name: Hashable) -> None:
        if name not in self.variables:
            raise SpecificationError(
                f"`{name}` is not a variable in the {self.predictor.name}. "
                + suggestion(name, self.variables)
            )

    def setting(self, values: Mapping[str, Any]) -> Scenario:
        """With variables set to values, or to functions of their values in the data."""
        values = {name: self._resolved(name, value) for name, value in values.items()}
        return replace(self, settings={**self.settings, **values})

    def _resolved(self, name: str, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return self._computed(name, value) if callable(value) else value
        if self.menus is None:
            raise SpecificationError(f"A dict for `{name}` is by alternative, in a choice model.")
        values = pd.Series(self._computed(name, lambda column: column), dtype=object)
        for label, each in value.items():
            if pd.api.types.is_list_like(each):
                raise SpecificationError(
                    f"Give `{name}` one value or function for `{label}`. For several scenarios "
                    "write a list of such dicts."
                )
            values = values.where(
                self.menus.codes != self.menus.position(label), self._resolved(name, each)
            )
        return np.asarray(values.infer_objects())

    def _computed(self, name: str, function: Callable[[pd.Series], Any]) -> Any:
        column = self.sample.column(name)
        given = self.sample.numbers(name) if columns.is_numeric(column) else column.astype(object)
        values = np.asarray(function(pd.Series(np.array(given))))
        if values.shape != (self.sample.size,):
            raise SpecificationError(f"The function for `{name}` must give a value for each row.")
        return self._mean_value(values) if self.at_means and values.dtype.kind in "iuf" else values

    @property
    def total_weight(self) -> float:
        weights = np.ones(self.sample.size) if self.weights is None else self.weights
        by_set = self.menus is not None and self.predictor.by_set
        return float(
            weights[self.menus.groups.first].sum() if self.menus and by_set else weights.sum()
        )

    def forcing(self, factor: str, value: np.ndarray) -> Scenario:
        return replace(self, forced={**self.forced, factor: value})

    def shifted(self, name: str, amount: float) -> Scenario:
        """As if the data had held a little more of a variable."""
        factors = self.factors.values()
        data = {
            v: self.sample.column(v).reset_index(drop=True) for f in factors for v in f.variables
        }
        other = Sample(Table({**data, name: self.sample.numbers(name) + amount}))
        moved = {f.name: f.values(other) for f in factors if name in f.variables}
        sample = Sample(self.sample.table, self.sample.rows)
        sample.override(name, other.numbers(name))
        return replace(
            self, sample=sample, observed={**self.observed, **moved}, observed_blocks=None
        )

    def within(self, rows: np.ndarray) -> Scenario:
        sample = self.sample.taking(rows)
        observed = {name: take(self.observed[name], rows) for name in self.factors}
        weights = None if self.weights is None else self.weights[rows]
        return replace(
            self,
            sample=sample,
            observed=observed,
            weights=weights,
            observed_blocks=None,
            menus=self.menus and replace(self.menus, sample=sample, listed=self.menus.labels),
            extra={name: take(values, rows) for name, values in self.extra.items()},
        )

    def _mean_value(self, values: np.ndarray) -> Any:
        means = self._mean(values)
        return means[0] if len(means) == 1 else means

    def _mean(self, values: np.ndarray) -> np.ndarray:
        if self.menus is not None and values.shape[-1] > 1:
            return self.menus.means(values, self.weights)
        weights = None if values.shape[-1] == 1 else self.weights
        return np.average(values, axis=-1, weights=weights, keepdims=True)

    def _is_averaged(self, factor: Factor) -> bool:
        moves = bool(factor.origins or factor.variables) and self.held.isdisjoint(
            [factor.name, *factor.variables]
        )
        return self.at_means and moves

    def _given(self, factor: Factor) -> dict[str, Any]:
        """The factor's variables that are not as observed."""
        if factor.name in self.held:
            return {}
        given = {name: self.settings[name] for name in factor.variables if name in self.settings}
        # Levels have no mean, so a categorical factor takes the shares of its levels instead.
        for name in factor.variables if self.at_means and factor.coding is None else ():
            numeric = columns.is_numeric(self.sample.column(name))
            if numeric and name in factor.required and name not in given and name not in self.held:
                given[name] = self._mean_value(self.sample.numbers(name))
        return given

    def _altered(self, factor: Factor) -> Sample:
        given = self._given(factor)
        if not given:
            return self.sample
        shared = len(given) == len(factor.variables) and not any(map(np.ndim, given.values()))
        rows = 1 if shared else self.sample.size
        data = {
            name: self.sample.column(name).reset_index(drop=True)
            for name in factor.variables
            if name not in given
        }
        return Sample(
            Table(
                {
                    **data,
                    **{
                        name: value if np.ndim(value) else [value] * rows
                        for name, value in given.items()
                    },
                }
            )
        )

    def value(self, factor: Factor) -> np.ndarray:
        if factor.name in self.forced:
            return self.forced[factor.name]
        given = self._given(factor)
        if not given:
            values = self.observed[factor.name]
        elif factor.expression is None and factor.coding is None:
            values = _number(factor.name, given[factor.name])
        else:
            values = factor.values(self._altered(factor))
        if not self._is_averaged(factor):
            return values
        if factor.coding is None:
            return self._mean(values)
        if self.menus is not None:
            return self._mean(np.eye(len(factor.coding.levels))[:, values])
        weights = None if len(values) == 1 else self.weights
        counts = np.bincount(values, weights, minlength=len(factor.coding.levels))
        return counts[:, None] / counts.sum()

    def derivative(self, factor: Factor, variables: tuple[str, ...]) -> np.ndarray | None:
        """None where it is zero on every row."""
        if not variables:
            return self.value(factor)
        still = factor.name in self.held or factor.name in self.forced or factor.coding is not None
        if still or not set(variables) <= set(factor.variables):
            return None
        if factor.expression is None:
            return np.ones((1, 1)) if len(variables) == 1 else None
        if (factor.name, variables) not in self._slopes:
            factor.require_rowwise()
            with using(self.devices):
                slopes = factor_derivative(factor, self._altered(factor), variables)
            slopes = self._mean(slopes) if self._is_averaged(factor) else slopes
            self._slopes[factor.name, variables] = slopes
        slopes = self._slopes[factor.name, variables]
        return slopes if slopes.any() else None

    @cached_property
    def _slopes(self) -> dict[tuple[str, tuple[str, ...]], np.ndarray]:
        return {}

    def numbers(self, name: str) -> np.ndarray:
        """A numeric variable's values in this scenario."""
        if name in self.settings:
            return _number(name, self.settings[name])[0]
        values = self.sample.numbers(name)
        return self._mean(values) if self.at_means and name not in self.held else values

    def share(self, name: str, level: Any) -> np.ndarray:
        """Whether a variable is at a level in this scenario or, at the means, how often."""
        if name in self.settings:
            return np.atleast_1d(self.settings[name] == level).astype(float)
        values = (self.sample.column(name) == level).to_numpy(dtype=float)
        return self._mean(values) if self.at_means and name not in self.held else values

    @cached_property
    def values(self) -> dict[str, np.ndarray]:
        return {name: self.value(factor) for name, factor in self.factors.items()}

    @property
    def _inputs(self) -> dict[str, Source]:
        return sources(self.predictor.designs, self.values) | self._extra_inputs

    @property
    def _extra_inputs(self) -> dict[str, Source]:
        return {name: Source.of(values) for name, values in self.extra.items()}

    @cached_property
    def blocks(self) -> Blocks:
        """The prediction's inputs, with their weights."""
        if self.observed_blocks is not None and not (self.settings or self.forced or self.at_means):
            blocks = self.observed_blocks.only([*self.predictor.designs, WEIGHT])
            return blocks.adding(self._extra_inputs) if self.extra else blocks
        arrays = [*self.values.values(), *self.extra.values()]
        single = self.at_means and all(values.shape[-1] == 1 for values in arrays)
        rows, weights = (1, None) if single else (self.sample.size, self.weights)
        with using(self.devices):
            return row_blocks(self._inputs, rows, weights, 1, self.predictor.rows_each)

    @cached_property
    def laid_out(self) -> list[Laid]:
        """The same by choice set, for each length of set."""
        assert self.menus is not None
        groups, cost = self.menus.groups, self.predictor.rows_each
        weights = None if self.weights is None else groups.shared(self.weights, "The weight")
        with using(self.devices):
            parts = list(group_blocks(self._inputs, groups, self.menus.padded, 1, cost))
        return [
            laid._replace(
                blocks=laid.blocks.weighted(None if weights is None else weights[laid.units])
            )
            for laid in parts
        ]


def _rows(
    problem: Problem, data: Any, required: list[Hashable], weighted: bool, like: Any
) -> tuple[Sample, np.ndarray | None]:
    weights, sets = problem.weights if weighted else None, problem.sets
    if data is None:
        complete = Sample.complete(problem.sample.table, dict.fromkeys(required), may_be_empty=True)
        kept = np.isin(problem.sample.positions, complete.positions)
        return problem.sample.keeping(kept), weights.values[kept] if weights else None
    table = Table(data)
    if sets is not None and like:
        table = borrowing(table, sets, like, problem.formulas().levels)
    table = problem.derived.extend(table, required)
    column = weights.column if weights and weights.column in table else None
    names = list(dict.fromkeys(required + ([] if column is None else [column])))
    sample = (
        Sample.complete(table, names, may_be_empty=True)
        if sets is None
        else menu_rows(table, sets, names)
    )
    sample = problem.derived.settled(sample)
    if weights and sets and weights.column is None and sample.size:
        return sample, _choice_based(problem, sample, sets.situation)
    return sample, None if column is None else weights_in(sample, column)


def _choice_based(problem: Problem, sample: Sample, situation: str) -> np.ndarray:
    """Such weights are in no column, so other data get those of the fit's own sets."""
    assert problem.weights is not None
    own, (codes, labels) = Groups(problem.sample, situation), sample.codes(situation)
    found = pd.Index(own.labels.tolist()).get_indexer(labels.tolist())
    if found.min() < 0:
        raise DataError(
            f"Choice-based weights are known only for the fit's own values of `{situation}`, and "
            "an average without them would not be the population's. Put weights in a column."
        )
    return problem.weights.values[own.first][found][codes]


def _number(name: str, value: Any) -> np.ndarray:
    values = np.asarray(value)
    if values.dtype.kind not in "iufb" or not np.isfinite(values).all():
        raise DataError(f"`{name}` is numeric, so it cannot be set to {str(value)[:40]!r}.")
    return values.astype(float).reshape(1, -1)
