"""Whether one model is a special case of another, and at what values of the extra parameters."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from dcjax.data.sample import Sample
from dcjax.diagnosis.rank import independent, triangular_root
from dcjax.errors import DcjaxError
from dcjax.estimation.problem import Problem
from dcjax.estimation.starts import translate
from dcjax.inference.estimated import Estimated

# Working distances at which a parameter, and an index, is as good as at the edge of its range.
_EDGE, _INDEX_EDGE = 18.0, 30.0
_MOST_TRIALS = 300


class Embedding(NamedTuple):
    """A restricted fit as a point of the wider problem."""

    working: np.ndarray
    extra: np.ndarray  # which parameters the restricted fit does not estimate
    sides: np.ndarray  # -1 or 1 for those of them that it puts on an edge
    vanishes: str | None = None  # an index that it sends to infinity


def embed(small: Estimated, big: Problem) -> Embedding | None:
    """Match parameters by name, and try the usual null values for the others.

    Unless the models are the same, a match counts only if it reproduces the log-likelihood.
    """
    layout, source = big.layout, small.problem
    estimates = source.natural(small.optimum.working)
    pairs = translate(source.layout.names, layout)
    natural = layout.each("start")
    known, estimated = np.zeros((2, len(natural)), dtype=bool)
    for mine, theirs in pairs.items():
        natural[theirs], known[theirs] = estimates[mine], True
        estimated[theirs] = not source.held[mine]
    spare = [at for at in np.flatnonzero(~source.held) if at not in pairs]
    if any(at in source.sources for at in spare):
        return None
    lower, upper = layout.each("lower"), layout.each("upper")
    extra = ~estimated & ~big.held
    moved = (known & big.fixed) & (estimated | (natural != big.fixed_values))
    if moved.any():
        return None
    natural = np.where(big.fixed, big.fixed_values, natural)

    def choices(at: int) -> list[float]:
        usual = [v for v in (0.0, 1.0, *estimates[spare]) if lower[at] < v < upper[at]]
        return (
            [*usual, lower[at], upper[at]] if np.isfinite([lower[at], upper[at]]).any() else usual
        )

    loose = [at for at in np.flatnonzero(extra & ~known) if at not in big.sources]
    same = source.title == big.title and source.form is not None and not spare
    new = (
        [] if same else [name for name, ones in big.constants.items() if not known[ones != 0].any()]
    )
    infinities = [(None, 0.0), *itertools.product(new, (-_INDEX_EDGE, _INDEX_EDGE))]
    trials = itertools.product(infinities, itertools.product(*map(choices, map(int, loose))))
    for (index, level), values in itertools.islice(trials, _MOST_TRIALS):
        natural[loose] = values
        sides = (1.0 * (natural >= upper) - (natural <= lower)) * ~big.held
        # Very near an edge, a textbook formula may have lost the digits that this needs.
        for distance in (_EDGE, _EDGE - 2, _EDGE - 4) if sides.any() else (0.0,):
            working = layout.near_edges(sides, distance, layout.unconstrain(natural))
            working = working + (big.constants[index] * level if index else 0)
            found = Embedding(working, extra, sides * extra, index)
            if same and not loose:
                return found
            gap = big.objective.value(working) - small.optimum.loglik
            if abs(gap) < 1e-4 + 2e-8 * abs(small.optimum.loglik):
                return found
    return None


def spans(small: Problem, big: Problem) -> bool | None:
    """For one model with two formulas: whether the first's columns combine from the second's.

    None if that cannot be told.
    """
    if small.form is None or big.form is None or small.title != big.title:
        return None
    count = min(big.sample.size, 4 * len(big.fixed) + 2_000)
    rows = np.arange(count) * big.sample.size // count
    sample = Sample(big.sample.table, big.sample.positions[rows])
    for name in big.form.model.indices:
        wide, narrow = big.form.designs[name], small.form.designs[name]
        try:
            values = {key: factor.values(sample) for key, factor in narrow.factors.items()}
        except DcjaxError:
            return None
        both = np.vstack([wide.matrix(big.values, rows), narrow.matrix(values, np.arange(count))])
        relations = independent(triangular_root([both]), noise=1e-7).relations if len(both) else {}
        if not all(column in relations for column in range(wide.width, len(both))):
            return False
    return True
