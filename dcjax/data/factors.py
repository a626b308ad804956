"""Factors, the parts that a formula's terms multiply, and how they are coded as columns."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from dcjax.data import columns
from dcjax.data.expression import Categories, Evaluator, Expression
from dcjax.data.sample import Sample
from dcjax.data.table import Table
from dcjax.errors import (
    DataError,
    DataWarning,
    DcjaxError,
    Note,
    SpecificationError,
    listing,
    suggestion,
)


class Coding:
    """How the levels of a categorical factor become columns."""

    def __init__(self, levels: list[Hashable], contrasts: Any) -> None:
        if inspect.isclass(contrasts):
            contrasts = contrasts()
        if not isinstance(contrasts, Contrasts):
            contrasts = TreatmentContrasts() if contrasts is None else CustomContrasts(contrasts)
        self.levels = levels
        self.contrasts = contrasts
        self._matrices: dict[bool, np.ndarray] = {}
        base = getattr(contrasts, "base", None)
        named = isinstance(base, str | int | float)
        if named and base not in levels:
            raise SpecificationError(
                f"The base `{base}` is not a level. {suggestion(base, levels)}"
            )
        self.base = levels.index(base) if named else 0

    def names(self, name: str, reduced: bool) -> list[str]:
        form = self.contrasts.get_factor_format(self.levels, reduced_rank=reduced)
        fields = self.contrasts.get_coding_column_names(self.levels, reduced_rank=reduced)
        return [form.format(name=name, field=field) for field in fields]

    def matrix(self, reduced: bool) -> np.ndarray:
        """A row for each column of the design and a column for each level."""
        if reduced not in self._matrices:
            coding = self.contrasts.get_coding_matrix(self.levels, reduced_rank=reduced)
            self._matrices[reduced] = np.ascontiguousarray(np.asarray(coding, dtype=float).T)
        return self._matrices[reduced]


class Factor:
    """A column of the data, or an expression in columns.

    Its values have the rows on the last axis: numbers of shape (columns, rows), or for a
    categorical factor a code for each row. One row stands for a value that all rows share.
    """

    def __init__(self, name: str, expression: Expression | None = None) -> None:
        self.name = name
        self.expression = expression
        self.variables: tuple[str, ...] = expression.variables if expression else (name,)
        self.required = expression.required if expression else self.variables
        self.origins: tuple[str, ...] | None = None  # what it counts as, if not as its variables
        self.coding: Coding | None = None
        self.fields: list[Hashable] | None = None
        self.spans_intercept = False
        self.notes: list[Note] = []
        self._fitted: tuple[Sample, np.ndarray] | None = None

    @classmethod
    def parse(cls, text: str, is_code: bool, table: Table, context: Mapping[str, Any]) -> Factor:
        if is_code:
            return cls(text, Expression(text, table, context))
        table.require(text)
        return cls(text)

    @property
    def column(self) -> str | None:
        """The column whose values this factor takes as they are, if there is one."""
        return self.expression.marked_column if self.expression else self.name

    def reader(self, sample: Sample) -> Callable[[str], pd.Series]:
        """Columns as the expression sees them."""

        def column(name: str) -> pd.Series:
            series = sample.column(name)
            if name != self.column and columns.is_numeric(series):
                # Always float64: age ** 2 overflows in the int8 that Stata files hold.
                return pd.Series(sample.numbers(name), copy=True)
            return series.reset_index(drop=True)

        return column

    def raw(self, sample: Sample, learn: bool = False) -> Any:
        """The factor's value before any coding."""
        if self.expression is None:
            return sample.column(self.name)
        evaluate = Evaluator(self.expression, self.reader(sample), sample.size if learn else None)
        try:
            with np.errstate(all="ignore"):
                return evaluate(self.expression.tree)
        except DcjaxError:
            raise
        except Exception as error:
            for name in self.variables:
                if columns.is_categorical(sample.column(name)):
                    columns.reject_numbers_as_text(sample.column(name), name, sample.where)
            raise SpecificationError(f"`{self.name}` could not be evaluated: {error}") from error

    def series(self, sample: Sample, complete: bool = True) -> pd.Series:
        """The factor as one column, for use as an outcome."""
        raw = self.raw(sample, learn=True)
        series = self._as_series(raw.values if isinstance(raw, Categories) else raw, sample)
        if not complete:
            return series
        if self.expression is None and columns.is_numeric(series):
            sample.numbers(self.name)
        elif columns.is_numeric(series):
            self._check_finite(columns.numbers(series)[None], sample)
        elif series.isna().any():
            raise self._undefined(series.isna().to_numpy(), sample)
        return series

    def learn(self, sample: Sample) -> np.ndarray:
        """Fix the factor's levels and state from this sample, and give its values there."""
        raw = self.raw(sample, learn=True)
        if self.expression is None and not columns.is_categorical(raw):
            return self.values(sample)
        marked = raw if isinstance(raw, Categories) else None
        plain = raw.values if marked else raw
        if isinstance(raw, FactorValues):
            metadata = raw.__formulaic_metadata__
            self.spans_intercept = bool(metadata.spans_intercept)
            self.fields = list(metadata.column_names or ()) or None
            plain = raw.__wrapped__
        if isinstance(plain, dict | pd.DataFrame) or np.ndim(plain) == 2:
            named = isinstance(plain, dict | pd.DataFrame)
            self.fields = self.fields or list(plain if named else range(plain.shape[1]))
        else:
            series = self._as_series(plain, sample)
            if marked or columns.is_categorical(series):
                self._learn_levels(series, marked, sample)
        values = self._values(raw, sample)
        self._fitted = sample, values
        return values

    def state(self) -> dict[str, Any]:
        """What was learnt, which holds no row of the sample."""
        return {
            "levels": self.coding and self.coding.levels,
            "fields": self.fields,
            "spans_intercept": self.spans_intercept,
            "statistics": self.expression and self.expression.state,
            "rowwise": self._rowwise,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.fields, self.spans_intercept = state["fields"], state["spans_intercept"]
        self.__dict__["_rowwise"] = state["rowwise"]
        if self.expression is not None:
            self.expression.state = state["statistics"]
        if state["levels"] is not None:
            self.coding = Coding(state["levels"], self.expression and self.expression.contrasts())

    def _learn_levels(self, series: pd.Series, marked: Categories | None, sample: Sample) -> None:
        if marked is None and self.expression is None:
            columns.reject_numbers_as_text(series, self.name, sample.where)
            if columns.is_truth_text(series):
                return
        if marked is not None and marked.levels is not None:
            levels = list(marked.levels)
        else:
            levels = pd.factorize(series, sort=True)[1].tolist()
            whole = all(sample.column(name).dtype.kind in "iu" for name in self.variables)
            if whole and series.dtype.kind == "f" and all(v == int(v) for v in levels):
                levels = [int(level) for level in levels]
        self.coding = Coding(levels, marked.contrasts if marked else None)
        self.spans_intercept = marked.spans_intercept if marked else True
        folded = pd.Series([str(level).casefold() for level in levels])
        alike = [repr(levels[at]) for at in np.flatnonzero(folded.duplicated(keep=False))]
        if alike:
            text = (
                f"`{self.name}` has levels that differ only in letter case, and they are taken to "
                f"be different: {listing(alike)}. If they are the same, recode them."
            )
            self.notes.append(Note(text, DataWarning))

    def values(self, sample: Sample) -> np.ndarray:
        """The values on other data, with the levels and state that were learnt."""
        if self.expression is None and self.coding is None:
            return sample.numbers(self.name)[None]
        self.require_rowwise()
        return self._values(self.raw(sample), sample)

    def require_rowwise(self) -> None:
        if not self._rowwise:
            raise SpecificationError(
                f"The value of `{self.name}` on one row depends on other rows, so it would change "
                "its meaning on new or altered data, or on a part of them. Compute it as a column "
                "before fitting, or use center(), scale() or a statistic such as x.mean(), which "
                "are remembered. For partial effects it can be held fixed with `hold=`."
            )

    @cached_property
    def _rowwise(self) -> bool:
        """Whether a few rows get the same values alone as they got within the whole sample."""
        if self.column is not None or self._fitted is None:
            return True
        sample, fitted = self._fitted
        spread = np.linspace(0, sample.size - 1, 9).astype(int)
        for rows in (spread[::-2], spread[1::2], spread[4:5]):
            part = Sample(sample.table, sample.positions[rows])
            try:
                alone = self._values(self.raw(part), part)
            except DcjaxError:
                return False
            if not np.allclose(alone, fitted[..., rows], rtol=1e-9, atol=1e-12 * abs(alone).max()):
                return False
        return True

    def _values(self, raw: Any, sample: Sample) -> np.ndarray:
        if self.coding is not None:
            series = self._as_series(raw.values if isinstance(raw, Categories) else raw, sample)
            return self._codes(series, self.coding.levels, sample)
        if self.expression is None:
            return self.values(sample)
        if self.fields is None:
            raw = columns.as_numeric(self._as_series(raw, sample), self.name, sample.where)
            raw = columns.numbers(raw)
        values = as_rows(raw)
        self._check_finite(values, sample)
        return values

    def _codes(self, series: pd.Series, levels: list[Hashable], sample: Sample) -> np.ndarray:
        codes, found = pd.factorize(series)
        if codes.min() < 0:
            raise self._undefined(codes < 0, sample)
        known = {level: position for position, level in enumerate(levels)}
        positions = np.array([known.get(label, -1) for label in found])
        if positions.min() < 0:
            unseen = listing([repr(label) for label in found[positions < 0].tolist()])
            raise DataError(
                f"`{self.name}` is {unseen} on {sample.where(positions[codes] < 0)}, and the "
                f"model has no such level. Its levels are {listing([repr(v) for v in levels])}. "
                "Recode those rows or leave them out."
            )
        return positions[codes]

    def _as_series(self, raw: Any, sample: Sample) -> pd.Series:
        if self.expression is None:
            return raw
        if np.shape(raw) != (sample.size,):
            raise SpecificationError(f"`{self.name}` does not give one value for each row.")
        return columns.clean(pd.Series(raw.__wrapped__ if isinstance(raw, FactorValues) else raw))

    def _check_finite(self, values: np.ndarray, sample: Sample) -> None:
        if not columns.all_finite(values):
            raise self._undefined(~np.isfinite(values).all(axis=0), sample)

    def _undefined(self, mask: np.ndarray, sample: Sample) -> DataError:
        first = int(mask.argmax())
        at = listing([f"`{name}` = {sample.column(name).iloc[first]}" for name in self.variables])
        return DataError(
            f"`{self.name}` is infinite or undefined on {sample.where(mask)}, for example at {at}. "
            "Leave those rows out, or use a term that is defined there."
        )

    def width(self, reduced: bool) -> int:
        if self.coding is not None:
            return len(self.coding.levels) - reduced
        return len(self.fields or [0]) - reduced

    def names(self, reduced: bool) -> list[str]:
        if self.coding is not None:
            return self.coding.names(self.name, reduced)
        if self.fields is None:
            return [self.name]
        return [f"{self.name}[{field}]" for field in self.fields[reduced:]]

    def names_alone(self, reduced: bool) -> list[str]:
        """The names where the factor is a term on its own."""
        return self.names(reduced)

    def encode(self, values: np.ndarray, reduced: bool) -> np.ndarray:
        """Columns of the design. A categorical factor's values may also be shares of its levels."""
        if self.coding is None:
            return values[reduced:]
        matrix = self.coding.matrix(reduced)
        return matrix[:, values] if values.ndim == 1 else matrix @ values


class Constant(Factor):
    """Columns that are the same on every row."""

    def __init__(self, name: str, values: np.ndarray) -> None:
        super().__init__(name)
        self.variables = self.required = ()
        self.fields, self._constant = list(range(len(values))), values

    def values(self, sample: Sample) -> np.ndarray:
        return self._constant


def as_rows(raw: Any) -> np.ndarray:
    """What a transform returns, as an array of shape (columns, rows)."""
    raw = raw.__wrapped__ if isinstance(raw, FactorValues) else raw
    if isinstance(raw, dict):
        return np.array(list(raw.values()), dtype=float)
    return np.atleast_2d(np.asarray(raw, dtype=float).T)
