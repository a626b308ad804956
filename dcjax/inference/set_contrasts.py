"""Contrasts of a prediction that is made for a whole choice set at once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcjax.engine import run
from dcjax.engine.blocks import WEIGHT, Source
from dcjax.engine.objective import as_tangents, each_unit
from dcjax.engine.tracing import Bound
from dcjax.estimation.inputs import PRESENT, Laid, by_group
from dcjax.inference.contrasts import LABEL, TIMES, Batch, Contrast, quantity, spreads
from dcjax.inference.scenario import Scenario


def _in_set(predict: Any, relative: bool, terms: Any, working: Array, unit: Any) -> Array:
    """`terms` end with the alternative whose attributes move, or -1 for all."""
    *terms, only = terms
    moving = (only < 0) | (unit[LABEL] == only) if LABEL in unit else unit[PRESENT] > 0
    if TIMES in unit:
        unit = {**unit, TIMES: unit[TIMES][jnp.argmax(moving)]}
    return quantity(predict, relative, terms, working, unit, moving)


def _by_label(
    labels: int, relative: bool, values: Array, terms: Any, block: Any
) -> tuple[Array, Array]:
    """Weighted sums for each alternative, and the weights that their averages are over."""
    present, weights, only = block[PRESENT] > 0, block[WEIGHT], terms[-1]
    if relative:  # an elasticity exists only where both alternatives do
        weights = weights * ((only < 0) | (block[LABEL] == only).any(axis=0))
    if not labels:
        return values @ weights, weights.sum(keepdims=True)

    def add(each: Array) -> Array:
        codes = block[LABEL].astype(int).ravel()
        return jax.ops.segment_sum(jnp.where(present, each * weights, 0).ravel(), codes, labels)

    return add(values), add(jnp.ones(())) if relative else jnp.full(labels, weights.sum())


def _sums(labels: int, reduce: Any, function: Any, working: Array, block: Any, terms: Any) -> Any:
    def sums(working: Array) -> tuple[Array, Any]:
        results = reduce(_values(function, working, block, terms), terms, block)
        return results[0], results

    jacobian = jax.jacrev if labels < len(working) else jax.jacfwd
    gradients, (totals, weights) = jacobian(sums, has_aux=True)(working)
    return totals, gradients, weights


def _sums_at_draws(reduce: Any, function: Any, draws: Array, block: Any, terms: Any) -> Any:
    return jax.lax.map(lambda w: reduce(_values(function, w, block, terms), terms, block), draws)


def _values(function: Any, working: Array, block: Any, terms: Any) -> Array:
    return each_unit(functools.partial(function, terms), working, block)


def _in_turn(kernel: Any, function: Any, terms: Any, *arguments: Any) -> Any:
    return jax.lax.map(functools.partial(kernel, function, *arguments), terms)


class SetBatch(Batch):
    """Averages are over sets, by alternative. Other results are by row, or by set if scalar."""

    def __init__(self, base: Scenario, contrast: Contrast, position: int) -> None:
        super().__init__(base, contrast, position)
        self._terms.append(np.float64(-1 if contrast.only is None else contrast.only))

    def _parts(self, kernel: Any, labelled: bool) -> tuple[Any, list[tuple[Any, Laid]]]:
        terms, added = self._prepared()
        base, parts = self.base, []
        if labelled or any(each[-1] >= 0 for each in self._all_terms):
            assert base.menus is not None
            added[LABEL] = Source.of(base.menus.codes)
        for laid in base.laid_out:
            function = Bound(
                _in_set, base.predictor.function.function(laid.length), self.contrast.relative
            )
            blocks = laid.blocks.adding({name: by_group(s, laid.rows) for name, s in added.items()})
            parts.append((Bound(_in_turn, kernel, function), laid._replace(blocks=blocks)))
        return terms, parts

    def _totals(self, kernel: Any) -> Callable[[np.ndarray], list[np.ndarray]]:
        labels = len(self.base.labels or ())
        reduce = Bound(_by_label, labels, self.contrast.relative)
        terms, parts = self._parts(Bound(kernel, reduce), bool(labels) or self.contrast.relative)
        return lambda working: run.total((terms, working), *((k, laid.blocks) for k, laid in parts))

    def averages(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums, gradients, weights = self._totals(Bound(_sums, len(self.base.labels or ())))(working)
        weights = np.where(weights > 0, weights, np.nan)
        return sums / weights, gradients / weights[..., None]

    def _averager(self) -> Callable[[np.ndarray], np.ndarray]:
        totals = self._totals(_sums_at_draws)

        def means(draws: np.ndarray) -> np.ndarray:
            sums, weights = totals(draws)
            return (sums / np.where(weights > 0, weights, np.nan)).mT

        return means

    def _gathered(self, kernel: Any, *shared: np.ndarray) -> list[np.ndarray]:
        terms, parts = self._parts(kernel, labelled=False)
        assert self.base.menus is not None
        size = len(self.base.menus.groups) if self.base.per_set else self.base.sample.size
        results: list[np.ndarray] = []
        for function, laid in parts:
            found = run.gathered(function, (terms, *shared), laid.blocks)
            results = results or [np.empty((len(each), 1, size)) for each in found]
            for result, each in zip(results, found, strict=True):
                if self.base.per_set:
                    result[..., laid.units] = each
                else:
                    result[:, 0, laid.rows[laid.present]] = each.mT[:, laid.present]
        return results

    def by_row(self, working: np.ndarray) -> np.ndarray:
        return self._gathered(_values, working)[0]

    def spread_by_row(self, working: np.ndarray, root: np.ndarray) -> list[np.ndarray]:
        return self._gathered(spreads, working, as_tangents(root))
