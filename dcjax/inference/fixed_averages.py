"""What estimated fixed effects add to a prediction or an average: their bias, and their noise."""

from __future__ import annotations

import copy
import functools
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from dcjax.engine.tracing import Bound
from dcjax.errors import DataError, quoted
from dcjax.heterogeneity.fixed.bias import index_terms
from dcjax.heterogeneity.fixed.form import BIAS, PLACES, VARIANCE
from dcjax.heterogeneity.fixed.links import distinct
from dcjax.heterogeneity.fixed.sweep import EFFECT, PINNED
from dcjax.heterogeneity.fixed.ways import reciprocal
from dcjax.inference.contrasts import Batch
from dcjax.inference.scenario import Scenario

if TYPE_CHECKING:
    from dcjax.inference.estimated import Estimated


def _in_effect(function: Any, terms: Any, working: Array, row: Any, effect: Array) -> Any:
    return jax.jvp(lambda e: function(terms, working, {**row, EFFECT: e}), (effect,), (1.0,))


def _slope(function: Any, terms: Any, working: Array, row: Any) -> Array:
    return _in_effect(function, terms, working, row, row[EFFECT])[1]


def _unbiased(function: Any, terms: Any, working: Array, row: Any) -> Array:
    """Fernandez-Val and Weidner (2016, section 4.2), a row at a time."""
    both = functools.partial(_in_effect, function, terms, working, row)
    (value, slope), (_, curvature) = jax.jvp(both, (row[EFFECT],), (1.0,))
    return value - slope * row[BIAS] - curvature * row[VARIANCE] / 2


def _adjusted(batch: Batch, adjust: Any) -> Batch:
    other = copy.copy(batch)
    other.adjust = functools.partial(Bound, adjust)
    return other


def corrected(batch: Batch) -> Batch:
    return _adjusted(batch, _unbiased) if BIAS in batch.base.extra else batch


def averageable(estimated: Estimated, observed: Scenario, relative: bool) -> Scenario:
    """The rows to average over. An infinite effect has no index and no elasticity."""
    if EFFECT not in observed.extra:
        return observed
    effect, form = observed.extra[EFFECT], estimated.problem.formulas()
    if np.isnan(effect).any():
        raise DataError(
            f"The fit has no effect of {quoted(form.absorbed)} for "
            f"{observed.sample.where(np.isnan(effect))}, so it cannot average over them. Leave "
            "those rows out, or use dc.random_effects to predict for new groups."
        )
    finite = np.isfinite(effect) & ((observed.extra[PINNED] == 0) | (not relative))
    return observed if finite.all() else observed.within(np.flatnonzero(finite))


def _by_row(estimated: Estimated) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the effects: each row's weighted curvature, its score, and the variance it brings."""
    problem: Any = estimated.problem
    objective, working = problem.objective, estimated.optimum.working
    ways, weights = objective.ways, 1.0 if objective.weights is None else objective.weights
    score, curvature = index_terms(problem, working, np.zeros((len(working), 1)), False)[:2, 0]
    curvature = -weights * curvature
    scale = weights if problem.sampled else 1.0
    variance = scale * curvature
    if estimated.covariance.robust:
        # A residual is too small by its leverage, and a row that is alone has none.
        left = 1 - curvature * ways.spread(reciprocal(ways.sums(curvature)))
        squares = scale * weights * score**2 / np.maximum(left, 0.05)
        variance = np.where(left > 0.05, squares, variance)
    return curvature, score, variance


def group_variances(estimated: Estimated) -> np.ndarray:
    """Of each effect, given the parameters and the other ways. A saved fit keeps them."""

    def compute(estimated: Estimated) -> np.ndarray:
        ways, (curvature, _, variance) = estimated.problem.objective.ways, _by_row(estimated)  # type: ignore[attr-defined]
        inverse = distinct(ways) * reciprocal(ways.sums(curvature))
        return ways.sums(variance).clip(0) * inverse * inverse

    return estimated.remembered(f"effect variances {estimated.covariance.robust}", compute)


def row_errors(estimated: Estimated, batch: Batch) -> Any:
    """What the row's own effect adds to the standard error of its value."""
    if EFFECT not in batch.base.extra:
        return 0.0
    ways = estimated.problem.form.ways_at(batch.base.extra[PLACES])  # type: ignore[union-attr]
    slopes = _adjusted(batch, _slope).by_row(estimated.optimum.working)
    return slopes * np.sqrt(ways.spread(group_variances(estimated)))


def shares(estimated: Estimated, batch: Batch, working: np.ndarray, own: bool) -> np.ndarray:
    """Terms whose squares sum to the variance that the effects bring to each average.

    With `own` they are instead each row's share in its error, the row's own value included, for
    all rows of the sample and per unit of weight.
    """
    problem: Any = estimated.problem
    base, ways = batch.base, problem.form.ways_at(np.zeros((len(problem.form.absorbed), 0)))
    weights = (1.0 if base.weights is None else base.weights) / base.total_weight
    # A prediction of another equation may not depend on the effects at all.
    slopes = (_adjusted(batch, _slope) if EFFECT in base.extra else batch).by_row(working)
    lines, sums = slopes.shape[:2], np.zeros((ways.size, slopes[..., 0].size))
    if EFFECT in base.extra:
        ways = problem.form.ways_at(base.extra[PLACES])
        sums = ways.sums((slopes * weights).reshape(-1, base.sample.size))
    if len(ways) == 1 and not own:
        return (sums.T * np.sqrt(group_variances(estimated))).reshape(*lines, -1)
    (curvature, score, variance), fitted = _by_row(estimated), problem.objective.ways
    loadings = fitted.spread(fitted.project(curvature, sums)).reshape(*lines, -1)
    if not own:
        return loadings * np.sqrt(variance.clip(0))
    values, everyone = batch.by_row(working), problem.whole.sample.positions
    values = values - np.average(values, axis=-1, weights=base.weights, keepdims=True)
    terms = np.zeros((*lines, len(everyone)))
    terms[..., np.searchsorted(everyone, base.sample.positions)] = values / base.total_weight
    terms[..., problem.places] += loadings * score
    return terms
