"""Independent units: single rows, or groups of rows."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import numpy as np

from dcjax.data.sample import Sample
from dcjax.errors import DataError, listing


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


class Groups:
    """The rows of a sample grouped by a column. Groups are numbered in sorted order of their id."""

    def __init__(self, sample: Sample, name: Hashable, time: Hashable | None) -> None:
        self.name = name
        self.codes, self.labels = sample.codes(name)
        self.sizes = np.bincount(self.codes)
        self._order = time_order(sample, time, self.codes)
        self._starts = np.cumsum(self.sizes) - self.sizes

    def __len__(self) -> int:
        return len(self.sizes)

    def by_length(self, padded: bool) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each length: its groups, their rows, and which of those are real.

        Padding goes up to a power of two and repeats a group's last row, so it is finite.
        """
        lengths = 2 ** np.ceil(np.log2(self.sizes)).astype(int) if padded else self.sizes
        for length in np.unique(lengths):
            groups = np.flatnonzero(lengths == length)
            sizes, steps = self.sizes[groups, None], np.arange(length)
            rows = self._order[self._starts[groups, None] + np.minimum(steps, sizes - 1)]
            yield groups, rows, steps < sizes

    def shared(self, values: np.ndarray, what: str) -> np.ndarray:
        """One value for each group, from values that must not vary within groups."""
        first = values[self._order[self._starts]]
        varies = np.unique(self.codes[values != first[self.codes]])
        if len(varies):
            raise DataError(
                f"{what} must be the same on all rows of a group, but it varies within "
                f"`{self.name}` = {listing(self.labels[varies], 5)}. Give each group one value."
            )
        return first
