"""Pieces of one sample that were read apart: joining them, and matching their labels."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

from dcjax.data import columns
from dcjax.data.table import Table
from dcjax.errors import DataError, listing


def joined(tables: Sequence[Table]) -> Table:
    """The rows of several tables, with the columns of the first."""
    first, tables = tables[0], [table for table in tables if len(table)]
    if len(tables) < 2:
        return tables[0] if tables else first
    plain = {
        name: _joined(name, [table.column(name) for table in tables])
        for name in first.names
        if name not in first.arrays
    }
    arrays = {name: np.concatenate([t.arrays[name] for t in tables]) for name in first.arrays}
    return Table.of(
        first.names, plain, arrays, tables[0].index.append([t.index for t in tables[1:]])
    )


def _kind(column: pd.Series) -> str:
    if columns.is_categorical(column):
        return "text or categories"
    return "numbers" if columns.is_numeric(column) else "dates"


def _joined(name: Hashable, parts: list[pd.Series]) -> pd.Series:
    # A piece in which the column is blank throughout says nothing of its type.
    known = [part for part in parts if part.notna().any()] or parts[:1]
    if len(kinds := {_kind(part) for part in known}) > 1:
        raise DataError(
            f"`{name}` holds {listing(sorted(kinds))} in different parts of the data. Give it the "
            "same type everywhere."
        )
    blank = known[0].iloc[:0].reset_index(drop=True)
    parts = [part if _kind(part) in kinds else blank.reindex(range(len(part))) for part in parts]
    if not columns.is_categorical(blank):
        return columns.clean(pd.concat(parts, ignore_index=True))
    levels = _levels(name, known)
    codes = [np.append(levels.get_indexer(p.cat.categories), -1)[p.cat.codes] for p in parts]
    column = pd.Series(pd.Categorical.from_codes(np.concatenate(codes), levels, blank.cat.ordered))
    column.attrs = known[0].attrs
    return column


def _levels(name: Hashable, parts: list[pd.Series]) -> pd.Index:
    """In the order that every piece agrees with."""
    listed = sorted((part.cat.categories for part in parts), key=len, reverse=True)
    levels, ordered = listed[0].append(listed[1:]).unique(), parts[0].cat.ordered
    if len(levels) > len(listed[0]) and all(each.is_monotonic_increasing for each in listed):
        levels = pd.factorize(levels, sort=True)[1]
    elif ordered and (
        len(levels) > len(listed[0])
        or any((np.diff(levels.get_indexer(e)) < 0).any() for e in listed)
    ):
        raise DataError(
            f"The ordered levels of `{name}` differ between parts of the data. Declare the same "
            "categories, in the same order, everywhere."
        )
    return levels


def keys(parts: Iterable[pd.Series]) -> np.ndarray:
    """A 64-bit hash of each row's values, which is the same whatever type a piece holds them in."""
    found = np.zeros(1, np.uint64)
    for column in parts:
        found = pd.util.hash_array(_bits(column) + np.uint64(3) * found)
    return found


def _bits(column: pd.Series) -> np.ndarray:
    if columns.is_categorical(column):
        return np.append(_bits(column.cat.categories.to_series()), np.uint64(0))[column.cat.codes]
    if column.dtype.kind in "iub":
        return column.to_numpy(dtype=np.int64, na_value=0).view(np.uint64)
    if column.dtype.kind in "mM":
        return column.dt.as_unit("us").array.asi8.view(np.uint64)
    if column.dtype.kind != "f":
        return pd.util.hash_array(column.astype(str).to_numpy(dtype=object))
    values = columns.numbers(column)
    whole = (values == np.rint(values)) & (np.abs(values) < 2.0**63)
    return np.where(whole, np.where(whole, values, 0).astype(np.int64), values.view(np.int64)).view(
        np.uint64
    )


def distinct(table: Table, names: Sequence[Hashable]) -> np.ndarray:
    """The keys of the combinations of these columns that occur, without those that are missing."""
    found = keys(map(table.column, names))
    gaps = [mask for name in names if (mask := table.missing(name)) is not None]
    return pd.unique(found[~np.logical_or.reduce(gaps)] if gaps else found)


def repeated(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The keys that are in more than one of these lists of distinct keys, in order."""
    found = np.concatenate([np.zeros(0, np.uint64), *parts])
    found.sort()
    return np.unique(found[1:][found[1:] == found[:-1]])
