"""Parquet files, or any Arrow dataset, read a batch at a time."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dcjax.data import pieces
from dcjax.data.table import Table
from dcjax.errors import DataError, LimitError, whole_number

# Larger batches would get fresh pages from the system each time, which is slow.
_MOST_ROWS, _BATCH_NUMBERS = 2**18, 3 * 2**20
MOST_HELD = 2_000_000  # rows of groups that are waiting for their other rows


@dataclass(frozen=True)
class Stream:
    """With a `group`, a batch keeps back the rows of any group that goes on in a later one."""

    dataset: Any
    stamps: list[Any]
    asked: int | None
    rows: int = _MOST_ROWS
    group: Hashable | None = None
    # By a batch's first row and size, which of its columns earlier passes found to be finite.
    finite: dict[tuple[int, int], dict[Hashable, bool]] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.dataset.count_rows()

    @cached_property
    def schema(self) -> Table:
        return Table(self.dataset.schema.empty_table())

    def fitting(self, numbers_each: int) -> Stream:
        """With batches of a size that suits rows of so many numbers."""
        rows = min(2 ** int(np.log2(max(_BATCH_NUMBERS / numbers_each, 1))), _MOST_ROWS)
        return self if rows == self.rows else replace(self, rows=rows)

    def _batches(self, names: Sequence[Hashable]) -> Iterator[Table]:
        """Always cut at the same rows, whichever columns are read."""
        import pyarrow as pa

        if _stamps(self.dataset) != self.stamps:
            raise DataError("The files have changed since the fit began to read them. Fit again.")
        rows, start = self.asked or self.rows, 0
        headers = [self.schema.header(name) for name in names]

        def table(batch: Any) -> Table:
            made = Table(batch.rename_columns(list(names)))
            made.index = pd.RangeIndex(start, start + len(batch))
            made.finite = self.finite.setdefault((start, len(batch)), {})
            return made

        waiting: list[Any] = []
        try:
            for batch in _ahead(_read(self.dataset, headers, rows)):
                waiting.append(batch)
                while sum(map(len, waiting)) >= rows:
                    read = pa.Table.from_batches(waiting)
                    yield table(read[:rows])
                    waiting, start = [b for b in read[rows:].to_batches() if len(b)], start + rows
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"The data could not be read after row {start:,}: {error}") from None
        if sum(map(len, waiting)):
            yield table(pa.Table.from_batches(waiting))

    @cached_property
    def _endings(self) -> pd.Series:
        """By key, the last batch of each group that lies in several."""
        found = [pieces.distinct(table, [self.group]) for table in self._batches([self.group])]
        endings = pd.Series(0, pieces.repeated(found))
        for number, keys in enumerate(found):
            at = endings.index.get_indexer(keys)
            endings.iloc[at[at >= 0]] = number
        return endings

    def tables(self, names: Sequence[Hashable]) -> Iterator[Table]:
        if self.group is None or self._endings.empty:
            yield from self._batches(names)
            return
        held: list[Table] = []
        for number, batch in enumerate(self._batches(list(dict.fromkeys([*names, self.group])))):
            table = pieces.joined([batch.taking(slice(0)), *held, batch])
            at = self._endings.index.get_indexer(pieces.keys([table.column(self.group)]))
            later = (at >= 0) & (self._endings.to_numpy()[at] > number)
            if later.sum() > MOST_HELD:
                raise LimitError(
                    f"The rows of each `{self.group}` lie so far apart that over {MOST_HELD:,} "
                    f"would have to wait in memory for the rest. Sort the data by `{self.group}`."
                )
            held = [table.taking(np.flatnonzero(later))]
            if not later.all():
                yield table.taking(np.flatnonzero(~later))


def _read(source: Any, headers: list[Hashable], rows: int) -> Iterator[Any]:
    """Arrow reads up to 1 GB ahead, so where it can be done it gets one row group at a time."""
    from pyarrow import dataset

    options = {"columns": headers, "batch_size": rows, "fragment_readahead": 1}
    files = None
    if isinstance(getattr(source, "format", None), dataset.ParquetFileFormat):
        scan = dataset.ParquetFragmentScanOptions(pre_buffer=False, use_buffered_stream=True)
        options["fragment_scan_options"] = scan
        with contextlib.suppress(ValueError):  # a dataset with a filter does not give them
            files = source.get_fragments()
    if files is None:
        yield from source.to_batches(**options)
    for file in files or ():
        for group in file.split_by_row_group():
            yield from group.to_batches(schema=source.schema, **options)


def _ahead(batches: Iterator[Any]) -> Iterator[Any]:
    """The next batch is decoded while the last is in use."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            yield batch


def _stamps(dataset: Any) -> list[Any]:
    files = getattr(dataset, "files", None)
    return [(i.size, i.mtime_ns) for i in dataset.filesystem.get_file_info(files)] if files else []


def is_stream(data: Any) -> bool:
    arrow = sys.modules.get("pyarrow.dataset")
    named = isinstance(data, Stream | str | os.PathLike)
    return named or (arrow is not None and isinstance(data, arrow.Dataset))


def stream(source: Any, *, rows: int | None = None) -> Stream:
    """Data to be read in batches of so many `rows`. A path or a dataset alone does the same.

    Args:
        source: A Parquet file, a folder or a list of them, or a `pyarrow.dataset.Dataset`.
        rows: By default 262,144, and fewer for a model of more than 12 columns.
    """
    rows = None if rows is None else whole_number("rows", rows)
    if isinstance(source, Stream):
        return replace(source, asked=rows or source.asked)
    try:
        import pyarrow as pa
        from pyarrow import dataset
    except ImportError:
        raise DataError("Reading Parquet needs pyarrow: pip install pyarrow.") from None
    if not isinstance(source, dataset.Dataset):
        # The fit reads them again for its effects, perhaps from another working directory.
        paths = [os.path.abspath(os.path.expanduser(p)) for p in np.atleast_1d(source).tolist()]
        try:
            source = dataset.dataset(paths[0] if len(paths) == 1 else paths, partitioning="hive")
        except FileNotFoundError as error:
            raise DataError(f"There is no file or folder {error}.") from None
        except (pa.ArrowException, OSError) as error:
            raise DataError(
                f"A path in `data` must lead to Parquet. Read other files into a frame. {error}"
            ) from None
    return Stream(source, _stamps(source), rows)
