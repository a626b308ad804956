"""The user's data behind one interface, safe from later changes to it."""

from __future__ import annotations

import copy
import os
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from dcjax.data import columns
from dcjax.errors import DataError, counted, listing, suggestion

_ELEMENT = re.compile(r"(.+)\[(\d+)\]")


class Table:
    """Named columns from a pandas, polars or Arrow frame, or from a dict of arrays.

    An entry of a dict may have more than one axis. Its elements are then columns `x[0]`, ...
    """

    def __init__(self, data: Any) -> None:
        self._source: Any
        self.arrays: dict[Hashable, np.ndarray] = {}
        self._cleaned: dict[Hashable, pd.Series] = {}
        self.finite: dict[Hashable, bool] = {}
        if isinstance(data, pd.DataFrame):
            self._source = data.copy(deep=False)  # pandas copies it if either side writes
            self.names, self.index = data.columns.tolist(), data.index
        elif isinstance(data, Mapping):
            self._from_mapping(data)
        else:
            frame = nw.from_native(data, pass_through=True)
            if isinstance(frame, nw.LazyFrame):
                raise DataError("`data` is a lazy frame. Collect it first, with `.collect()`.")
            if isinstance(data, str | os.PathLike):
                raise DataError(
                    "Only dc.fit and dc.mle read files. Pass a frame here, such as one batch of "
                    "them or pd.read_parquet(path)."
                )
            if not isinstance(frame, nw.DataFrame):
                raise DataError(
                    "`data` must be a pandas, polars or Arrow frame, or a dict of arrays, not "
                    f"{type(data).__name__}."
                )
            self._source = frame.clone()
            self.names, self.index = frame.columns, pd.RangeIndex(len(frame))
        self._counts = Counter(self.names)
        # Spaces around a header mean nothing, unless they alone tell two columns apart.
        padded = [name for name in self.names if isinstance(name, str) and name != name.strip()]
        self._headers = {n.strip(): n for n in padded if n.strip() not in self._counts}
        self._counts.update(name.strip() for name in padded if name.strip() in self._headers)

    def _from_mapping(self, data: Mapping[Hashable, Any]) -> None:
        indices = [value.index for value in data.values() if isinstance(value, pd.Series)]
        if any(not index.equals(indices[0]) for index in indices):
            raise DataError("The Series in `data` have different indices. Join them in a frame.")
        self._source, lengths = {}, {}
        for name, value in data.items():
            if np.ndim(value) == 0:
                raise DataError(f"`{name}` in `data` is a single value, not one for each row.")
            if np.ndim(value) > 1:
                self.arrays[name] = np.asarray(value)
            else:
                plain = isinstance(value, pd.Series | pd.Categorical | list | np.ma.MaskedArray)
                self._source[name] = pd.Series(value if plain else np.asarray(value), copy=True)
            lengths[name] = len(value)
        if len(set(lengths.values())) != 1:
            sizes = listing([f"`{name}` has {size:,}" for name, size in lengths.items()])
            raise DataError(f"The arrays in `data` must all have the same number of rows: {sizes}.")
        self.names = list(data)
        self.index = indices[0] if indices else pd.RangeIndex(max(lengths.values()))

    @classmethod
    def of(
        cls,
        names: Sequence[Hashable],
        cleaned: dict[Hashable, pd.Series],
        arrays: dict[Hashable, np.ndarray],
        index: pd.Index,
    ) -> Table:
        """From columns that other tables have cleaned."""
        table = cls.__new__(cls)
        table._source, table._headers, table.finite = {}, {}, {}
        table.names, table._counts, table.index = list(names), Counter(names), index
        table._cleaned, table.arrays = cleaned, arrays
        return table

    def taking(self, rows: np.ndarray | slice, names: Sequence[Hashable] | None = None) -> Table:
        """Some rows of some columns, by default all."""
        names = self.names if names is None else names
        arrays = {name: self.arrays[name][rows] for name in names if name in self.arrays}
        cleaned = {n: columns.taking(self.column(n), rows) for n in names if n not in arrays}
        return Table.of(names, cleaned, arrays, self.index[rows])

    def header(self, name: Hashable) -> Hashable:
        """What a column is called in the user's data."""
        return self._headers.get(name, name) if isinstance(name, str) else name

    def adding(self, added: Mapping[str, Any]) -> Table:
        """This table with more columns, or with some replaced."""
        table, new = copy.copy(self), [name for name in added if name not in self]
        table.names, table._counts = [*self.names, *new], self._counts + Counter(new)
        # Making a Series of a Series would lose its `attrs`.
        table._cleaned = self._cleaned | {
            name: v if isinstance(v, pd.Series) else pd.Series(v) for name, v in added.items()
        }
        table.finite = {name: known for name, known in self.finite.items() if name not in added}
        return table

    def copy_arrays(self, names: Iterable[Hashable]) -> None:
        """Protect the matrices that will be read again after the fit. They can be large."""
        self.arrays.update(
            {name: self.arrays[name].copy() for name in names if name in self.arrays}
        )

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: Hashable) -> bool:
        return name in self._counts

    def no_column(self, name: Hashable) -> DataError:
        for header in map(str, self.names):
            if str(name) in re.split(r"\s*[;,|\t]\s*", header):
                return DataError(
                    f"The data have no column `{name}`, but one called {header!r}. It looks as if "
                    "the file was read with the wrong separator: see `sep=`."
                )
        return DataError(f"The data have no column `{name}`. {suggestion(name, self.names)}")

    def require(self, name: Hashable) -> None:
        if not isinstance(name, Hashable):
            raise DataError(f"Give the name of a column here, not a {type(name).__name__}.")
        if name not in self._counts and self._element(name) is None:
            raise self.no_column(name)
        if self._counts[name] > 1:
            raise DataError(f"The data have {self._counts[name]} columns `{name}`. Rename them.")

    def column(self, name: Hashable) -> pd.Series:
        """A cleaned column. Go by position: its index means nothing."""
        if not isinstance(name, Hashable) or name not in self._cleaned:
            self._cleaned[name] = self._read(name)
        return self._cleaned[name]

    def _element(self, name: Hashable) -> np.ndarray | None:
        match = _ELEMENT.fullmatch(str(name))
        if match is None or match[1] not in self.arrays:
            return None
        return self.arrays[match[1]].reshape(len(self), -1)[:, int(match[2])]

    def _read(self, name: Hashable) -> pd.Series:
        self.require(name)
        if name not in self._counts:
            return pd.Series(self._element(name))
        if name in self.arrays:
            raise DataError(f"`{name}` has shape {self.arrays[name].shape}, not one value a row.")
        header = self.header(name)
        if isinstance(self._source, nw.DataFrame):
            return _from_narwhals(self._source.get_column(str(header)))
        return columns.clean(self._source[header])

    def known_finite(self, name: Hashable) -> bool:
        """A quick test that most columns pass: plain numbers, none missing or infinite."""
        if name not in self.finite:
            held = self.arrays[name] if name in self.arrays else self.column(name)
            plain = isinstance(held.dtype, np.dtype) and held.dtype.kind in "iufb"
            self.finite[name] = plain and columns.all_finite(np.asarray(held))
        return self.finite[name]

    def missing(self, name: Hashable) -> np.ndarray | None:
        """Where a column is missing, or None if it is complete."""
        self.require(name)
        if self.known_finite(name):
            return None
        if name in self.arrays:
            mask = pd.isna(self.arrays[name]).reshape(len(self), -1).any(axis=1)
        else:
            mask = columns.missing(self.column(name))
        return mask if mask.any() else None

    def describe(self, positions: np.ndarray) -> str:
        """Rows by the user's labels, or by position where labels repeat."""
        by_label = self.index.is_unique
        shown = listing(self.index[positions] if by_label else positions, 5)
        if len(positions) == 1:
            return f"row {shown}" if by_label else f"the row at position {shown}"
        return f"{counted(len(positions), 'row')} ({'' if by_label else 'at positions '}{shown})"


def _from_narwhals(series: nw.Series) -> pd.Series:
    dtype = series.dtype
    if dtype == nw.String or dtype == nw.Categorical or isinstance(dtype, nw.Enum):
        text = series.cast(nw.String)
        if isinstance(dtype, nw.Enum):
            labels = list(dtype.categories)
        elif dtype == nw.Categorical and series.implementation.is_pyarrow():
            # This keeps the dictionary's order and types.
            return columns.clean(series.to_native().to_pandas())
        else:
            labels = sorted(text.drop_nulls().unique().to_list())
        coded = text.replace_strict(labels, range(len(labels)), return_dtype=nw.Int64)
        codes = coded.fill_null(-1).to_numpy()
        if dtype == nw.String:
            return columns.from_text(codes, labels)
        ordered = isinstance(dtype, nw.Enum)
        return columns.clean(pd.Series(pd.Categorical.from_codes(codes, labels, ordered=ordered)))
    if dtype.is_integer() and series.null_count():
        # Floats would merge identifiers above 2^53.
        values, absent = series.fill_null(0).to_numpy(), series.is_null().to_numpy()
        return pd.Series(pd.arrays.IntegerArray(values, absent))
    return columns.clean(pd.Series(series.to_numpy(), copy=False))
