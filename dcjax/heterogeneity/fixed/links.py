"""Two ways as a graph, in which each row links a group of one to a group of the other."""

from __future__ import annotations

__lazy_modules__ = ["scipy.sparse", "scipy.sparse.csgraph"]

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dcjax.heterogeneity.fixed.ways import Ways

_PLENTY = 64  # links for each group of the smaller way, which usually connect them all


def _components(tails: np.ndarray, heads: np.ndarray, size: int, directed: bool) -> np.ndarray:
    graph = coo_array((np.ones(len(tails), dtype=bool), (tails, heads)), (size, size))
    return connected_components(graph, directed, "strong")[1]


def separated(ways: Ways, stops: np.ndarray, finite: np.ndarray) -> np.ndarray:
    """Rows that two ways of effects together can fit with certainty, at no cost to any other.

    With effects a and -b, a row that `stops` its index from falling demands that a rises as much as
    b, and one that stops it from rising demands the reverse. Groups on a cycle of such demands
    move as one, and a row between two such sets is free to go to its limit.
    """
    large, small = ways.largest, 1 - ways.largest
    enough = _PLENTY * ways.sizes[small] * ways.sizes[large] / stops.shape[1]
    for rows in (np.flatnonzero(ways.codes[large] <= enough), np.arange(stops.shape[1])):
        (down, up), (a, b) = stops[:, rows], ways.keeping(rows).codes
        b += ways.sizes[0]
        sets = _components(np.r_[b[down], a[up]], np.r_[a[down], b[up]], ways.size, True)
        # Every `finite` group of the larger way has a demand each way, and so lies in that set.
        if len(np.unique(sets[ways.spans[small]][finite[ways.spans[small]]])) <= 1:
            return rows[:0]
    return np.flatnonzero((sets[a] != sets[b]) & (down | up))


def connected(ways: Ways, other: int) -> tuple[np.ndarray, np.ndarray]:
    """The set of each group of the first way and of another, or -1 for a group with no rows."""
    large, small = (0, other) if ways.sizes[0] >= ways.sizes[other] else (other, 0)
    mine, size = ways.codes[small], ways.sizes[small]
    partner = np.zeros(ways.sizes[large], dtype=np.intp)
    partner[ways.codes[large]] = mine
    present = {way: ways.counts[ways.spans[way]] > 0 for way in (large, small)}
    for rows in (slice(None, None, max(len(mine) // (_PLENTY * size), 1)), slice(None)):
        sets = _components(mine[rows], partner[ways.codes[large][rows]], size, False)
        if np.ptp(sets[present[small]]) == 0:
            break
    found = {small: sets, large: sets[partner]}
    return np.where(present[0], found[0], -1), np.where(present[other], found[other], -1)


def distinct(ways: Ways) -> np.ndarray:
    """False for a group that is only a union of another way's groups, and so adds no effect."""
    own = np.ones(ways.size, dtype=bool)
    for way in range(1, len(ways)):
        first, second = (sets + 1 for sets in connected(ways, way))
        size = max(first.max(), second.max()) + 1
        firsts, seconds = (np.bincount(sets, minlength=size) for sets in (first, second))
        own[ways.spans[way]] &= seconds[second] > 1
        own[ways.spans[0]] &= (firsts[first] > 1) | (seconds[first] == 1)
    return own
