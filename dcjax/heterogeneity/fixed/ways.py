"""The groups of each way of fixed effects, and linear algebra on dummies that are never formed.

The effects of all ways lie in one vector. With D the dummies and W a weight for each row, all
that is needed is D'v, Da, and the solution of (D'WD) a = b.
"""

from __future__ import annotations

__lazy_modules__ = ["scipy.sparse"]

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from dcjax.engine import threads
from dcjax.errors import ConvergenceError

_MOST_STEPS = 20_000


def reciprocal(values: np.ndarray) -> np.ndarray:
    """With 0 for a group that has no weight, so that it never moves."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > 1e-290)


class Ways:
    """Each row's group in each way. A group may have no rows."""

    def __init__(self, codes: Sequence[np.ndarray], sizes: Sequence[int]) -> None:
        self.codes, self.sizes = list(codes), list(sizes)
        ends = list(itertools.accumulate(sizes, initial=0))
        self.spans = list(itertools.starmap(slice, itertools.pairwise(ends)))
        self.size, self.largest = ends[-1], int(np.argmax(sizes))

    def __len__(self) -> int:
        return len(self.codes)

    def keeping(self, rows: np.ndarray) -> Ways:
        return Ways([codes[rows] for codes in self.codes], self.sizes)

    @cached_property
    def counts(self) -> np.ndarray:
        return self.sums(None)

    @property
    def cells(self) -> np.ndarray:
        """A number for each row's pair of groups in the first and the last way."""
        return self.codes[0].astype(np.int64) * self.sizes[-1] + self.codes[-1]

    def sums(self, values: np.ndarray | None) -> np.ndarray:
        """D'v, for a vector or for several with the rows on the last axis."""
        if values is not None and values.ndim > 1:
            return np.array([self.sums(each) for each in values]).reshape(-1, self.size).T
        pairs = zip(self.codes, self.sizes, strict=True)
        return np.concatenate([np.bincount(codes, values, size) for codes, size in pairs])

    def each(self, effects: np.ndarray) -> list[np.ndarray]:
        """The value of each row's group, way by way, with the rows on the last axis."""
        pairs = zip(self.spans, self.codes, strict=True)
        return [effects[span].T.take(codes, axis=-1) for span, codes in pairs]

    def spread(self, effects: np.ndarray) -> np.ndarray:
        first, *others = self.each(effects)
        return sum(others, first)

    @cached_property
    def _sorted(self) -> list[tuple[int, int, Any, np.ndarray, np.ndarray]]:
        """For each pair of ways, the rows in the order of the first, as a sparse matrix wants."""
        ranked = sorted(range(len(self)), key=lambda way: way != self.largest)
        found = []
        for at, first in enumerate(ranked[:-1]):
            codes, order = self.codes[first], slice(None)
            if (codes[1:] < codes[:-1]).any():
                rows = np.arange(len(codes))
                order = csr_array((np.ones(len(rows), bool), (codes, rows))).indices
            starts = np.append(0, self.counts[self.spans[first]].cumsum()).astype(np.int32)
            for second in ranked[at + 1 :]:
                found.append(
                    (first, second, order, self.codes[second][order].astype(np.int32), starts)
                )
        return found

    def solve(
        self,
        weights: Any,
        diagonal: np.ndarray,
        right: np.ndarray,
        tolerance: float = 1e-11,
        floor: Any = 0.0,
        guess: np.ndarray | None = None,
    ) -> np.ndarray | None:
        """A solution of (D'WD) a = `right`, or None if that matrix is not positive.

        The largest way is eliminated exactly, and the rest found by conjugate gradients, until the
        squared residual is below `floor` or `tolerance` squared times that of a = 0.
        """
        inverse = reciprocal(diagonal)[:, None]
        if len(self) == 1:
            return right * inverse
        links = [
            (a, b, csr_array((weights[order], codes, starts), (self.sizes[a], self.sizes[b])))
            for a, b, order, codes, starts in self._sorted
        ]
        limits = np.maximum(tolerance**2 * (right * right * inverse).sum(axis=0), floor)
        system = _Reduced(self, links, diagonal, inverse)
        start = np.zeros_like(right) if guess is None else guess
        shares = np.array_split(np.arange(right.shape[1]), min(threads.CORES, right.shape[1]) or 1)
        if len(weights) < 50_000:
            return system.solve(right, start, limits)
        parts: list[Any] = threads.each(
            lambda at: system.solve(right[:, at], start[:, at], limits[at]), shares
        )
        return None if any(part is None for part in parts) else np.hstack(parts)

    def project(
        self, weights: np.ndarray, right: np.ndarray, tolerance: float = 1e-11
    ) -> np.ndarray:
        """The same for weights that are taken as positive if they must be."""
        found = self.solve(weights, self.sums(weights), right, tolerance)
        return self.project(np.abs(weights), right, tolerance) if found is None else found


class _Reduced:
    """The equations of the smaller ways, once those of the largest are solved for."""

    def __init__(self, ways: Ways, links: list, diagonal: np.ndarray, inverse: np.ndarray) -> None:
        self.main = ways.spans[ways.largest]
        self.rest = np.r_[: self.main.start, self.main.stop : ways.size]
        skip = ways.sizes[ways.largest]
        spans = [
            slice(s.start - skip, s.stop - skip) if way > ways.largest else s
            for way, s in enumerate(ways.spans)
        ]
        self.outer = [(spans[b], link) for a, b, link in links if a == ways.largest]
        self.inner = [(spans[a], spans[b], link) for a, b, link in links if a != ways.largest]
        self.diagonal, self.inverse = diagonal[self.rest, None], inverse[self.rest]
        self.main_inverse = inverse[self.main]

    def _onto_main(self, values: np.ndarray) -> np.ndarray:
        return sum(link @ values[span] for span, link in self.outer) * self.main_inverse

    def _times(self, main: np.ndarray, values: np.ndarray) -> np.ndarray:
        product = self.diagonal * values
        for span, link in self.outer:
            product[span] += link.T @ main
        for first, second, link in self.inner:
            product[first] += link @ values[second]
            product[second] += link.T @ values[first]
        return product

    def solve(self, right: np.ndarray, start: np.ndarray, limits: np.ndarray) -> np.ndarray | None:
        rest, main = start[self.rest], right[self.main] * self.main_inverse
        if rest.any():
            main -= self._onto_main(rest)
        residual = right[self.rest] - self._times(main, rest)
        direction, previous = np.zeros_like(rest), np.ones(len(limits))
        for _ in range(_MOST_STEPS):
            scaled = residual * self.inverse
            size = (residual * scaled).sum(axis=0)
            if not (active := size > limits).any():
                found = np.empty_like(right)
                found[self.main], found[self.rest] = main, rest
                return found
            direction = active * (scaled + size * reciprocal(previous) * direction)
            follows = -self._onto_main(direction)
            change = self._times(follows, direction)
            curvature = (direction * change).sum(axis=0)
            level = 1e-13 * (direction * direction * self.diagonal).sum(axis=0)
            if (curvature < -level).any():
                return None
            # What is left along a direction that changes no row is rounding error.
            limits = np.where(curvature > level, limits, np.inf)
            length = np.where(curvature > level, size * reciprocal(curvature), 0)
            rest, main = rest + length * direction, main + length * follows
            residual, previous = residual - length * change, size
        raise ConvergenceError(
            f"The ways of fixed effects could not be told apart in {_MOST_STEPS:,} steps, since "
            "few rows connect their groups. Leave out a way, or merge its groups."
        )
