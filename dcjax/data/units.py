"""Independent units: single rows, or groups of rows."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import numpy as np

from dcjax.data.sample import Sample
from dcjax.errors import DataError, counted, listing

_FREE_PADDING = 30_000  # rows that take less time over a fit than compiling once more would


def time_order(sample: Sample, time: Hashable | None, groups: np.ndarray | None) -> np.ndarray:
    """Rows sorted by group, then by time, and otherwise as they came."""
    groups = np.zeros(sample.size, dtype=np.intp) if groups is None else groups
    if time is None:
        return np.argsort(groups, kind="stable")
    if sample.column(time).attrs.get("text"):
        raise DataError(
            f"`{time}` is text, which does not sort by time. Convert it with pd.to_datetime or "
            "pd.to_numeric."
        )
    periods = sample.codes(time)[0]
    order = np.lexsort((periods, groups))
    repeats = np.zeros(sample.size, dtype=bool)
    repeats[order[1:]] = (np.diff(groups[order]) == 0) & (np.diff(periods[order]) == 0)
    if repeats.any():
        raise DataError(
            f"`{time}` repeats an earlier period on {sample.where(repeats)}, so the order is not "
            "known. Remove the duplicates."
        )
    return order


def padded_lengths(sizes: np.ndarray) -> np.ndarray:
    """A length for each size. Every distinct length is compiled, so there are few of them.

    Padding at most doubles the rows, apart from a fixed allowance.
    """
    counts = np.bincount(sizes)
    lengths, length, spare = np.zeros(len(counts), dtype=int), 0, _FREE_PADDING
    for size in np.flatnonzero(counts)[::-1].tolist():
        excess = (length - 2 * size) * int(counts[size])
        if not length or excess > spare:
            # Three leading binary digits, so that another sample is likely to get the same.
            step = 2 ** max(size.bit_length() - 3, 0)
            length, excess = -(-size // step) * step, 0
        lengths[size], spare = length, spare - max(excess, 0)
    return lengths[sizes]


class Groups:
    """The rows of a sample grouped by a column. Groups are numbered in sorted order of their id.

    Within a group rows are in the order of `time`, or of the values `ranks`, or else as they came.
    """

    def __init__(
        self,
        sample: Sample,
        name: Hashable,
        time: Hashable | None = None,
        ranks: np.ndarray | None = None,
    ) -> None:
        self.name = name
        self.codes, self.labels = sample.codes(name)
        self.sizes = np.bincount(self.codes)
        self.order = (
            time_order(sample, time, self.codes)
            if ranks is None
            else np.lexsort((ranks, self.codes))
        )
        self._starts = np.cumsum(self.sizes) - self.sizes
        self.first = self.order[self._starts]

    def __len__(self) -> int:
        return len(self.sizes)

    def by_length(self, padded: bool) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each length: its groups, their rows, and which of those are real.

        Padding repeats a group's last row, so it is finite.
        """
        lengths = padded_lengths(self.sizes) if padded else self.sizes
        for length in np.flatnonzero(np.bincount(lengths)):
            groups = np.flatnonzero(lengths == length)
            sizes, steps = self.sizes[groups, None], np.arange(length)
            rows = self.order[self._starts[groups, None] + np.minimum(steps, sizes - 1)]
            yield groups, rows, steps < sizes

    def any(self, rows: np.ndarray) -> np.ndarray:
        """Which groups have a row in this mask."""
        return np.bincount(self.codes[rows], minlength=len(self)) > 0

    def where(self, groups: np.ndarray, noun: str = "group") -> str:
        """Groups, given by a mask, in the user's own labels."""
        return f"{counted(groups.sum(), noun)} (`{self.name}` = {listing(self.labels[groups], 5)})"

    def differs(self, values: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """Which rows differ from the first of their group. Rows are on the last axis."""
        firsts: np.ndarray = self.first[self.codes[rows]]
        mine, first = values[..., rows], values[..., firsts]
        return (mine != first).reshape(-1, mine.shape[-1]).any(axis=0)

    def is_shared(self, values: np.ndarray) -> bool:
        # The first few rows settle it for most columns.
        return not any(self.differs(values, rows).any() for rows in (slice(256), slice(None)))

    def shared(self, values: np.ndarray, what: str) -> np.ndarray:
        """One value for each group, from values that must not vary within groups."""
        varies = self.any(self.differs(values))
        if varies.any():
            raise DataError(
                f"{what} must be the same on all rows of a group, but it varies within "
                f"`{self.name}` = {listing(self.labels[varies], 5)}. Give each group one value."
            )
        return values[..., self.first]
