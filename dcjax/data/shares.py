"""A sample that no process holds whole: the batches of a stream, or a frame in each process.

Either way it is a series of tables, its shares. Whatever is wanted of the sample is a function of
one share, with a way to merge two results.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from dcjax.data import hosts, pieces
from dcjax.data.stream import Stream, is_stream, stream
from dcjax.data.table import Table
from dcjax.errors import DataError, SpecificationError, counted, listing

Merge = Callable[[Any, Any], Any]


def added(first: Any, second: Any) -> Any:
    """Of numbers, arrays, or tuples and dicts of them."""
    with np.errstate(all="ignore"):  # a trial step may overflow, which the solver handles
        return jax.tree.map(operator.add, first, second)


def folded(results: Iterable[Any], merge: Merge) -> Any:
    """None stands for no result."""
    total = None
    for result in results:
        if result is not None:
            total = result if total is None else merge(total, result)
    return total


@dataclass(frozen=True)
class Shares:
    source: Stream | Table  # this process's
    together: bool  # whether there are other processes
    schema: Table  # with no rows, and the columns that all processes have
    rows: int  # in all processes

    @classmethod
    def of(cls, data: Any, together: bool, call: str) -> Shares:
        """`call` describes the fit, and must be the same in every process."""
        read: list[Stream | Table] = []

        def describe() -> tuple[str, int, list[Hashable], dict[Hashable, np.ndarray]]:
            read.append(stream(data) if is_stream(data) else Table(data))
            table = read[0].schema if isinstance(read[0], Stream) else read[0]
            arrays = {name: array[:0] for name, array in table.arrays.items()}
            return call, len(read[0]), table.names, arrays

        found = hosts.exchange(describe) if together else [describe()]
        calls, sizes, names, arrays = zip(*found, strict=True)
        if different := [text for text in calls if text != calls[0]]:
            raise SpecificationError(
                f"All processes must make the same call, but one has {calls[0]} and another "
                f"{different[0]}. To fit each process's data alone, pass `together=False`."
            )
        if not sum(sizes):
            raise DataError("The data have no rows. Check the filter that selected them.")
        common = [name for name in names[0] if all(name in each for each in names)]
        empty = {name: arrays[0].get(name, np.zeros(0)) for name in common}
        return cls(read[0], together, Table(empty), sum(sizes))

    @property
    def where(self) -> str:
        return "spread over several processes" if self.together else "streamed from files"

    def tables(self, names: Sequence[Hashable]) -> Iterator[Table]:
        """This process's shares, with these columns."""
        if isinstance(self.source, Stream):
            return self.source.tables(names)
        return iter([self.source.taking(slice(None), names)] if len(self.source) else [])

    def each_process[Result](self, compute: Callable[[], Result], step: str) -> list[Result]:
        return hosts.exchange(compute, step) if self.together else [compute()]

    def merged(
        self, function: Callable[[Table], Any], merge: Merge, names: Sequence[Hashable]
    ) -> Any:
        """The function of every share in every process, merged in their order."""
        own = functools.partial(folded, map(function, self.tables(names)), merge)
        return folded(self.each_process(own, str(names)), merge)

    def gathered(self, function: Callable[[Table], Table], names: Sequence[Hashable]) -> Table:
        """The rows that a function picks from each share."""
        found = self.merged(lambda table: [self.labelled(function(table))], operator.add, names)
        return pieces.joined(found)

    def labelled(self, table: Table) -> Table:
        """For rows that leave their process: labels that say where to find them."""
        if self.together:
            table.index = table.index.map(str) + f" in process {hosts.own()}"
        return table

    def crossing(self, names: Sequence[Hashable]) -> np.ndarray:
        """The keys of the combinations of these columns that lie in more than one share."""
        found = self.merged(lambda table: [pieces.distinct(table, names)], operator.add, names)
        return pieces.repeated(found)

    def fitting(self, numbers_each: int) -> Shares:
        if not isinstance(self.source, Stream):
            return self
        return replace(self, source=self.source.fitting(numbers_each))

    def whole(self, groups: Sequence[Hashable]) -> Shares:
        """Shares that split no group of these columns, of which the first is the outermost."""
        shares = self
        for name in groups:
            self.schema.require(name)
        if groups and isinstance(self.source, Stream) and self.source.group != groups[0]:
            shares = replace(self, source=replace(self.source, group=groups[0]))
        for name in groups if self.together else groups[1:]:
            if len(split := shares.crossing([name])):
                raise shares._split(name, split, groups[0])
        return shares

    def _split(self, name: Hashable, split: np.ndarray, outermost: Hashable) -> DataError:
        def labels(table: Table) -> list[Any]:
            column = table.column(name)
            return column[np.isin(pieces.keys([column]), split[:5])].unique().tolist()

        shown = listing(list(dict.fromkeys(self.merged(labels, operator.add, [name]))))
        groups = f"{counted(len(split), 'group')} of `{name}` (such as {shown})"
        if name != outermost:
            return DataError(
                f"`{name}` must nest in `{outermost}`, but {groups} would lie in several. If "
                f"`{name}` starts again for each, number its groups through the whole sample."
            )
        return DataError(
            f"The rows of {groups} are split over several processes. Give each group whole to one "
            f"process. If `{name}` starts again in each process, make it differ between them."
        )
