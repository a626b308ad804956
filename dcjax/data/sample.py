"""The rows of a table that a fit uses."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import pandas as pd

from dcjax.data import columns
from dcjax.data.table import Table
from dcjax.errors import DataError, Note, counted, listing


class Sample:
    """A selection of rows. `rows` are positions in the table, or None for all of them."""

    def __init__(self, table: Table, rows: np.ndarray | None = None) -> None:
        self.table = table
        self.rows = rows
        self.size = len(table) if rows is None else len(rows)
        self.notes: list[Note] = []
        self._columns: dict[Hashable, pd.Series] = {}
        self._overrides: dict[Hashable, np.ndarray] = {}
        self._numbers: dict[Hashable, np.ndarray] = {}

    @classmethod
    def complete(
        cls, table: Table, names: Iterable[Hashable], may_be_empty: bool = False
    ) -> Sample:
        """The rows on which none of these columns is missing."""
        gaps = {name: mask for name in names if (mask := table.missing(name)) is not None}
        if not gaps:
            if not len(table) and not may_be_empty:
                raise DataError("The data have no rows. Check the filter that selected them.")
            return cls(table)
        sample = cls(table, np.flatnonzero(~np.logical_or.reduce(list(gaps.values()))))
        counts = {name: int(mask.sum()) for name, mask in gaps.items()}
        if not sample.size and not may_be_empty:
            raise DataError(
                f"No rows are left: all {len(table):,} have a missing value, in {_causes(counts)}. "
                "Leave out the emptiest of those columns, or fill them in."
            )
        sample.notes.append(missing_note(len(table) - sample.size, counts))
        return sample

    def override(self, name: Hashable, values: np.ndarray) -> None:
        self._overrides[name] = self._numbers[name] = values
        self._columns[name] = pd.Series(values)

    def taking(self, rows: np.ndarray) -> Sample:
        sample = Sample(self.table, self.positions[rows])
        for name, values in self._overrides.items():
            sample.override(name, values[rows])
        return sample

    def keeping(self, mask: np.ndarray, note: Note | None = None) -> Sample:
        """Some of these rows, with the reason for leaving out the others."""
        sample = self.taking(mask)
        sample.notes = [*self.notes, note] if note else list(self.notes)
        return sample

    @property
    def positions(self) -> np.ndarray:
        return np.arange(self.size) if self.rows is None else self.rows

    @property
    def index(self) -> pd.Index:
        """The user's labels for these rows."""
        return self.table.index if self.rows is None else self.table.index[self.rows]

    def where(self, mask: np.ndarray) -> str:
        return self.table.describe(self.positions[mask])

    def column(self, name: Hashable) -> pd.Series:
        """A column on these rows, without the levels that none of them has."""
        if not isinstance(name, Hashable) or name not in self._columns:
            column = self.table.column(name)
            attrs = column.attrs
            if self.rows is not None:
                column = column.take(self.rows)
            if columns.is_categorical(column):
                column = _without_unused_levels(column)
                column.attrs = attrs
            self._columns[name] = column
        return self._columns[name]

    def numbers(self, name: Hashable) -> np.ndarray:
        """A numeric column in float64, checked for infinities."""
        if name not in self._numbers:
            if name in self.table.arrays:
                array = self.table.arrays[name]
                values = np.asarray(array if self.rows is None else array[self.rows], dtype=float)
            else:
                values = columns.numbers(
                    columns.as_numeric(self.column(name), str(name), self.where)
                )
            if not self.table.known_finite(name) and np.isinf(values).any():
                rows = self.where(np.isinf(values).reshape(self.size, -1).any(axis=1))
                raise DataError(
                    f"`{name}` is infinite on {rows}. Look for a division by zero or a log of "
                    "zero where it was made, or replace those values with NaN to drop the rows."
                )
            self._numbers[name] = values
        return self._numbers[name]

    def codes(self, name: Hashable) -> tuple[np.ndarray, pd.Index]:
        """Each row's position among the sorted distinct values of a column, and those values."""
        codes, labels = columns.numbered(self.column(name))
        if codes.min() < 0:
            raise DataError(
                f"`{name}` is missing on {self.where(codes < 0)} that the fit used. Fill it in, "
                "or fit again without those rows."
            )
        return codes, labels


def _causes(counts: Mapping[Hashable, int]) -> str:
    return listing([f"`{name}` ({count:,})" for name, count in counts.items()], 12)


def missing_note(dropped: int, counts: Mapping[Hashable, int]) -> Note:
    return Note(f"{counted(dropped, 'row')} dropped for missing values in {_causes(counts)}.")


def _without_unused_levels(column: pd.Series) -> pd.Series:
    codes = column.cat.codes.to_numpy()
    used = np.bincount(codes.astype(np.intp) + 1, minlength=len(column.cat.categories) + 1)[1:] > 0
    if used.all():
        return column
    codes = np.append(np.cumsum(used) - 1, -1)[codes]
    levels = column.cat.categories[used]
    return pd.Series(pd.Categorical.from_codes(codes, levels, ordered=column.cat.ordered))
