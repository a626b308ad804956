"""Columns that formulas may name although the data lack them: constants, lags and group means."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from dcjax.data import choices, columns
from dcjax.data.sample import Sample
from dcjax.data.table import Table
from dcjax.data.units import time_order
from dcjax.definition.arguments import ChoiceSets
from dcjax.errors import DataError, SpecificationError

Period = tuple[str | None, float]  # a unit of dates, and one period's length
_CALL = re.compile(
    r"`[^`]*`|(?<![\w.])(lag|initial|group_mean)\(\s*(\w+|`[^`]+`)\s*(?:,\s*([1-9]\d*)\s*)?\)"
)
_LINEAR = {"days": "datetime64[D]", "months": "datetime64[M]", "seconds": "datetime64[s]"}


def _name(function: str, column: str, periods: str | None) -> str:
    return f"{function}({column.strip('`')}{'' if periods in (None, '1') else f', {periods}'})"


@dataclass(frozen=True)
class Derived:
    """How to make those columns, on the fit's data or on other data. It is plain data itself."""

    alternative: str | None = None
    constants: Mapping[str, Hashable] = field(default_factory=dict)
    group: Hashable | None = None
    time: Hashable | None = None
    terms: Mapping[str, tuple[str, str, int]] = field(default_factory=dict)
    period: Period | None = None

    @classmethod
    def of(
        cls,
        texts: Iterable[str],
        table: Table,
        sets: ChoiceSets | None,
        group: Hashable | None,
        time: Hashable | None,
        context: Mapping[str, Any],
        period: Period | None,
    ) -> Derived:
        texts = [text for text in texts if isinstance(text, str)]
        terms = {
            _name(*call): (call[0], call[1].strip("`"), int(call[2] or 1))
            for text in texts
            for call in (match.groups() for match in _CALL.finditer(text) if match[1])
            if not callable(context.get(call[0]))
        }
        for name, (function, _, _) in terms.items():
            if function != "group_mean" and time is None:
                raise SpecificationError(f"`{name}` needs the column of periods, as `time=`.")
            if function != "lag" and group is None:
                raise SpecificationError(f"`{name}` needs the column of groups, as `panel=`.")
            if function == "lag" and name not in table:
                period = period or _period(table, time)
        constants = {} if sets is None else choices.constants_in(texts, table, sets)
        return cls(sets.alternative if sets else None, constants, group, time, terms, period)

    def rewritten(self, text: str) -> str:
        """A formula in which each such call is the name of a column."""
        if self.alternative is not None:  # it is a factor already, and knows its base
            text = re.sub(rf"\bC\(\s*(`?{re.escape(self.alternative)}`?)\s*\)", r"\1", text)

        def as_column(match: re.Match[str]) -> str:
            name = match[1] and _name(*match.groups())
            return f"`{name}`" if name in self.terms else match[0]

        return _CALL.sub(as_column, text) if self.terms else text

    def extend(self, table: Table, needed: Collection[Hashable] | None = None) -> Table:
        """A column that the data already have under such a name is used as it is."""
        if self.constants:
            table = choices.with_constants(table, self.alternative, self.constants)
        added = {
            name: self._column(table, *term)
            for name, term in self.terms.items()
            if name not in table and (needed is None or name in needed)
        }
        return table.adding(added) if added else table

    def settled(self, sample: Sample) -> Sample:
        """With group means taken over these rows alone, as Mundlak's identity needs."""
        table, added = sample.table, {}
        for name, (function, column, _) in self.terms.items():
            if (
                function == "group_mean"
                and name in table
                and table.column(name).attrs.get("derived")
            ):
                # Under selection, a row may be used although it lacks the column.
                known = table.column(name).notna().to_numpy()
                if (used := known[sample.positions]).sum() < known.sum():
                    added[name] = self._means(sample.keeping(used), column)
        if not added or not sample.size:
            return sample
        settled = Sample(table.adding(added), sample.rows)
        settled.notes = sample.notes
        return settled

    def _means(self, sample: Sample, column: str) -> pd.Series:
        means = np.full(len(sample.table), np.nan)
        if sample.size:
            codes, values = sample.codes(self.group)[0], sample.numbers(column)
            order = np.argsort(values)  # so that not even rounding depends on that of the rows
            sums = np.bincount(codes[order], values[order])
            means[sample.positions] = (sums / np.bincount(codes))[codes]
        series = pd.Series(means)
        series.attrs["derived"] = True
        return series

    def _column(self, table: Table, function: str, column: str, periods: int) -> pd.Series:
        keys = [self.group] * (self.group is not None) + [self.time] * (function != "group_mean")
        known = Sample.complete(table, [column, *keys], may_be_empty=True)
        if function == "group_mean":
            return self._means(known, column)
        rows, source = Sample.complete(table, keys, may_be_empty=True), np.full(len(table), -1)
        if known.size:
            groups = np.zeros(rows.size, int) if self.group is None else rows.codes(self.group)[0]
            order = time_order(rows, self.time, groups)
            order = order[np.isin(rows.positions[order], known.positions)]
            if function == "initial":
                found = order[np.diff(groups[order], prepend=-1) != 0]
                at = pd.Index(groups[found]).get_indexer(groups)
            else:
                if self.period is None:  # the fit's own data had the column
                    raise table.no_column(_name(function, column, str(periods)))
                found, clock = (
                    order,
                    np.round(_clock(rows, self.time, self.period[0]) / self.period[1], 4),
                )
                seen = pd.MultiIndex.from_arrays([groups[found], clock[found]])
                at = seen.get_indexer(
                    pd.MultiIndex.from_arrays([groups, np.round(clock - periods, 4)])
                )
            source[rows.positions] = np.where(at < 0, -1, rows.positions[found][at])
        values = table.column(column)
        plain = pd.Series(columns.numbers(values)) if columns.is_numeric(values) else values
        series = pd.Series(plain.array.take(source, allow_fill=True))
        series.attrs = values.attrs
        return series


def _clock(sample: Sample, time: Hashable, unit: str | None) -> np.ndarray:
    column = sample.column(time)
    if columns.is_categorical(column) and isinstance(column.cat.categories, pd.PeriodIndex):
        return column.cat.categories.asi8[column.cat.codes].astype(float)
    if unit is None:
        return sample.numbers(time)
    return column.dt.tz_localize(None).to_numpy().astype(_LINEAR[unit]).astype(float)


def _period(table: Table, time: Hashable) -> Period:
    """The shortest time between two periods in the data, which every other is a multiple of."""
    sample, unit = Sample.complete(table, [time]), None
    if sample.column(time).dtype.kind == "M":
        moments = sample.column(time).nunique()
        unit = next(
            (u for u in ("months", "days") if len(np.unique(_clock(sample, time, u))) == moments),
            "seconds",
        )
    gaps = np.diff(np.unique(_clock(sample, time, unit)))
    if not len(gaps):
        raise DataError(f"`{time}` has only one period, so there is nothing to lag.")
    multiples = gaps / gaps.min()
    if np.abs(multiples - np.rint(multiples)).max() > 1e-5:
        raise DataError(
            f"The periods in `{time}` are not evenly spaced, so it is not clear what one lag is. "
            "Number the waves 1, 2, 3, ..., leaving out the numbers of any that were skipped."
        )
    return unit, float(gaps.min())
