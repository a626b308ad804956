"""The split-panel jackknife of Dhaene and Jochmans (2015), for one way or two.

The bias of each way is in proportion to its groups per row. Halves of the panel have more of
those, and the estimates are extrapolated to none. In a balanced panel that is twice the whole less
the mean of the halves or, with two ways, three times the whole less both means.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from dcjax.errors import ConvergenceError, DataError
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.search import Solver
from dcjax.heterogeneity.fixed.periods import Clock
from dcjax.heterogeneity.fixed.search import maximise
from dcjax.heterogeneity.fixed.ways import Ways

if TYPE_CHECKING:
    from dcjax.heterogeneity.fixed.problem import FixedProblem

_INSTEAD = 'Use bias_correction="analytical".'


def _splits(ways: Ways, way: int, periods: np.ndarray) -> list[list[np.ndarray]]:
    """For each way, masks of the halves that double its bias. Odd lengths are split both ways."""
    codes, sizes = ways.codes[way], ways.counts[ways.spans[way]]
    rank = np.empty(len(codes), dtype=int)
    rank[np.lexsort((periods, codes))] = np.arange(len(codes))
    rank -= (sizes.cumsum() - sizes)[codes]
    early = [rank < ((sizes + extra) // 2)[codes] for extra in range(1 + (sizes % 2).any())]
    splits = [early, [codes % 2 == 0]][: len(ways)]
    return [[half for first in each for half in (first, ~first)] for each in splits]


def _on_half(problem: FixedProblem, rows: np.ndarray, whole: Optimum, solver: Solver) -> np.ndarray:
    try:
        part = problem.on_whole_rows(rows)
        found = maximise(part.starting_at(whole.working), solver.quiet)
    except (ConvergenceError, DataError) as error:
        raise DataError(f"Half of the panel cannot be fitted. {_INSTEAD} {error}") from None
    if found.weak is not None or found.on_edge.any() or (part.omitted != problem.omitted).any():
        raise DataError(
            "Half of the panel does not give a regular estimate of every parameter, as when a "
            f"regressor is a dummy for a period. {_INSTEAD}"
        )
    return found.working


def jackknife(problem: FixedProblem, whole: Optimum, clock: Clock, solver: Solver) -> np.ndarray:
    """The bias of the working parameters."""
    ways, sample = problem.all_ways, problem.plain.sample
    periods = np.arange(sample.size) if clock.column is None else sample.codes(clock.column)[0]

    def groups(part: Ways) -> np.ndarray:
        return np.array([np.count_nonzero(part.counts[span]) for span in part.spans])

    changes, gaps = [], []
    for halves in _splits(ways, clock.way, periods):
        rows = np.array([half.sum() for half in halves])
        counts = sum(groups(ways.keeping(half)) for half in halves)
        changes.append(counts / rows.sum() * len(periods) / groups(ways) - 1)
        fits = [_on_half(problem, half, whole, solver) for half in halves]
        gaps.append(np.average(fits, axis=0, weights=rows) - whole.working)
    if abs(np.linalg.det(changes)) < 0.1:
        raise DataError(
            "Halving this panel barely changes its rows per group, so the jackknife cannot measure "
            f"the bias. {_INSTEAD}"
        )
    return np.linalg.solve(changes, gaps).sum(axis=0)
