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
from dcjax.engine.blocks import WEIGHT, Blocks
from dcjax.errors import DataError, SpecificationError, suggestion
from dcjax.estimation.inputs import row_blocks, sources
from dcjax.estimation.problem import Predictor, Problem
from dcjax.inference.term_slopes import factor_derivative


def choose_predictor(problem: Problem, name: str | None) -> Predictor:
    predictors = problem.predictors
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

    @classmethod
    def of(
        cls, problem: Problem, predictor: Predictor, data: Any = None, weighted: bool = True
    ) -> Scenario:
        """The rows of the fit, or of other data, on which the prediction can be made."""
        factors = [f for design in predictor.designs.values() for f in design.factors.values()]
        weights = problem.weights if weighted else None
        ready = problem.values.keys() - problem.filled
        laid_out = (
            problem.form is not None and predictor.designs.keys() <= problem.form.inputs.keys()
        )
        if data is None and laid_out and ready.issuperset(factor.name for factor in factors):
            values = None if problem.weights is None else problem.weights.values
            return cls(predictor, problem.sample, problem.values, values, problem.row_blocks)
        table = problem.sample.table if data is None else Table(data)
        required = [name for factor in factors for name in factor.required]
        column = (
            weights.column if weights and data is not None and weights.column in table else None
        )
        sample = Sample.complete(
            table, dict.fromkeys(required + ([] if column is None else [column])), may_be_empty=True
        )
        values = None if column is None else sample.numbers(column)
        if data is None:
            kept = np.isin(problem.sample.positions, sample.positions)
            sample, values = problem.sample.keeping(kept), weights.values[kept] if weights else None
        observed = {factor.name: factor.values(sample) for factor in factors} if sample.size else {}
        return cls(predictor, sample, observed, values)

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
        values = {k: self._computed(k, v) if callable(v) else v for k, v in values.items()}
        return replace(self, settings={**self.settings, **values})

    def _computed(self, name: str, function: Callable[[pd.Series], Any]) -> Any:
        column = self.sample.column(name)
        given = self.sample.numbers(name) if columns.is_numeric(column) else column.astype(object)
        values = np.asarray(function(pd.Series(np.array(given))))
        if values.shape != (self.sample.size,):
            raise SpecificationError(f"The function for `{name}` must give a value for each row.")
        return self._mean(values)[0] if self.at_means and values.dtype.kind in "iuf" else values

    @property
    def total_weight(self) -> float:
        return self.sample.size if self.weights is None else float(self.weights.sum())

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
            self, sample=sample, observed=observed, weights=weights, observed_blocks=None
        )

    def _mean(self, values: np.ndarray) -> np.ndarray:
        weights = None if values.shape[-1] == 1 else self.weights
        return np.average(values, axis=-1, weights=weights, keepdims=True)

    def _is_averaged(self, factor: Factor) -> bool:
        return self.at_means and self.held.isdisjoint([factor.name, *factor.variables])

    def _given(self, factor: Factor) -> dict[str, Any]:
        """The factor's variables that are not as observed."""
        if factor.name in self.held:
            return {}
        given = {name: self.settings[name] for name in factor.variables if name in self.settings}
        # Levels have no mean, so a categorical factor takes the shares of its levels instead.
        for name in factor.variables if self.at_means and factor.coding is None else ():
            numeric = columns.is_numeric(self.sample.column(name))
            if numeric and name in factor.required and name not in given and name not in self.held:
                given[name] = self._mean(self.sample.numbers(name))[0]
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

    @cached_property
    def blocks(self) -> Blocks:
        """The prediction's inputs, with their weights."""
        designs = self.predictor.designs
        if self.observed_blocks is not None and not (self.settings or self.forced or self.at_means):
            return self.observed_blocks.only([*designs, WEIGHT])
        single = self.at_means and all(values.shape[-1] == 1 for values in self.values.values())
        rows, weights = (1, None) if single else (self.sample.size, self.weights)
        inputs = sources(designs, self.values)
        return row_blocks(inputs, rows, weights, 1, self.predictor.rows_each)


def _number(name: str, value: Any) -> np.ndarray:
    values = np.asarray(value)
    if values.dtype.kind not in "iufb" or not np.isfinite(values).all():
        raise DataError(f"`{name}` is numeric, so it cannot be set to {str(value)[:40]!r}.")
    return values.astype(float).reshape(1, -1)
