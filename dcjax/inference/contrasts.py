"""Predictions, their differences and their derivatives, evaluated by the engine.

Every effect is a signed sum of predictions, or of their derivatives, in altered scenarios. An
alteration travels as a patch on the columns that it touches, so the design is never copied.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcjax.data.design import Product, take
from dcjax.engine import run
from dcjax.engine.blocks import WEIGHT, Blocks, Source
from dcjax.engine.objective import as_tangents, each_unit
from dcjax.engine.tracing import Bound
from dcjax.inference.scenario import Scenario

_EXTRA, TIMES, LABEL = "(extra)", "(times)", "(label)"
_DRAWS = 128  # in one pass, taken in turn while a block is in cache


@dataclass(frozen=True)
class Contrast:
    """The sum of sign times prediction over `terms`, differentiated in each of `variables`."""

    terms: tuple[tuple[float, Scenario], ...]
    variables: tuple[str, ...] = ()
    moved: frozenset[str] = frozenset()  # the variables in which the terms differ
    relative: bool = False  # as a share of the prediction
    times: np.ndarray | None = None  # a multiplier for each row
    only: int | None = None  # in a choice set, the one alternative whose variables move


class _Patch(NamedTuple):
    """New columns: `keep * old + constant + place @ extra`, where `extra` varies by row."""

    keep: np.ndarray
    constant: np.ndarray
    place: np.ndarray


def _apply(
    patches: dict[str, Any], row: dict[str, Array], moving: Array | None, tangent: bool
) -> dict[str, Array]:
    """In a choice set the inputs have a leading axis, and only the rows in `moving` change."""
    patched = {}
    for name, (keep, constant, place) in patches.items():
        old = row[name].reshape(*jnp.shape(moving if moving is not None else 0), len(keep))
        columns = constant if tangent else keep * old + constant
        if _EXTRA in row:
            columns = columns + (place * row[_EXTRA][..., None, :]).sum(axis=-1)
        if moving is not None:
            columns = jnp.where(moving[:, None], columns, 0 if tangent else old)
        patched[name] = columns.reshape(row[name].shape)
    return patched


def quantity(
    predict: Any,
    relative: bool,
    terms: Any,
    working: Array,
    row: dict[str, Array],
    moving: Array | None = None,
) -> Array:
    others = {name: value for name, value in row.items() if name not in (WEIGHT, _EXTRA, TIMES)}

    def at(inputs: dict[str, Array]) -> Array:
        return predict(working, {**others, **inputs})

    total: Any = 0.0
    for sign, moved, slopes in terms:
        tangents = [_apply(slope, row, moving, tangent=True) for slope in slopes]
        point = {name: row[name] for name in (slopes[0] if slopes else ())}
        point = point if moved is None else _apply(moved, row, moving, tangent=False)
        if len(tangents) == 3:  # two variables, and the design's own cross derivative
            a, b, both = tangents
            value = jax.jvp(lambda p, a: jax.jvp(at, (p,), (a,))[1], (point, a), (b, both))[1]
        elif tangents:
            level, value = jax.jvp(at, (point,), (tangents[0],))
            value = value / level if relative else value
        elif relative:
            value = at(point) / at({}) if TIMES in row else jnp.log(jnp.abs(at(point)))
        else:
            value = at(point)
        total = total + sign * value
    return total * row[TIMES] if TIMES in row else total


def _sums(function: Any, working: Array, block: Any, terms: Any) -> tuple[Array, ...]:
    sums, pullback = jax.vjp(lambda w: _values(function, w, block, terms) @ block[WEIGHT], working)
    return sums, jax.vmap(pullback)(jnp.eye(len(sums)))[0], block[WEIGHT].sum()


def _sums_at_draws(function: Any, draws: Array, block: Any, terms: Any) -> tuple[Array, Array]:
    def sums(working: Array) -> Array:
        return _values(function, working, block, terms) @ block[WEIGHT]

    return jax.lax.map(sums, draws), block[WEIGHT].sum()


def _values(function: Any, working: Array, block: Any, terms: Any) -> Array:
    return each_unit(functools.partial(function, terms), working, block)


def spreads(
    function: Any, working: Array, tangents: Array, block: Any, terms: Any
) -> tuple[Array, Array]:
    def along(tangent: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda w: _values(function, w, block, terms), (working,), (tangent,))

    values, changes = jax.vmap(along, out_axes=(None, 0))(tangents)
    return values, jnp.sqrt((changes**2).sum(axis=0))


def _each_contrast(kernel: Any, function: Any, terms: Any, *arguments: Any) -> Any:
    one = functools.partial(kernel, function, *arguments)
    # Slopes at the same point share its prediction. Moved points take turns on a block in cache.
    return jax.vmap(one)(terms) if terms[0][1] is None else jax.lax.map(one, terms)


class Batch:
    """Contrasts that one pass over the data evaluates. Results are by contrast and label."""

    adjust: Any = None  # makes another function of a row from the contrast's own

    def __init__(self, base: Scenario, contrast: Contrast, position: int) -> None:
        self.base, self.contrast, self.positions = base, contrast, [position]
        self._extra: list[np.ndarray] = []
        self._places: list[tuple[dict[str, _Patch], str, int, int]] = []
        self._others: list[Batch] = []
        self._terms: list[Any] = [self._term(sign, scenario) for sign, scenario in contrast.terms]

    def _term(self, sign: float, scenario: Scenario) -> tuple[Any, ...]:
        variables = self.contrast.variables
        changed = self.contrast.moved

        def moved(product: Product) -> np.ndarray | None:
            if changed.isdisjoint(product.variables):
                return None
            return product.columns([scenario.value(factor) for factor, _ in product.factors])

        def slope(variables: tuple[str, ...]) -> Callable[[Product], np.ndarray | None]:
            return lambda product: (
                product.derivative(variables, scenario.derivative)
                if set(variables) <= set(product.variables)
                else None
            )

        orders = [variables[:1], variables[1:], variables] if len(variables) == 2 else [variables]
        slopes = [self._patch(slope(order)) for order in orders if order]
        return np.float64(sign), self._patch(moved) if changed else None, slopes

    def _patch(self, columns_of: Callable[[Product], np.ndarray | None]) -> dict[str, _Patch]:
        patches = {}
        for name, design in self.base.predictor.designs.items():
            keep, constant = np.ones(design.width), np.zeros(design.width)
            patches[name] = _Patch(keep, constant, np.zeros((design.width, 0)))
            for product, span in zip(design.products, design.spans, strict=True):
                columns = columns_of(product)
                if columns is None:
                    continue
                keep[span] = 0
                if columns.shape[1] == 1:
                    constant[span] = columns[:, 0]
                    continue
                for at in np.flatnonzero(columns.any(axis=1)):
                    self._places.append((patches, name, span.start + at, len(self._extra)))
                    self._extra.append(columns[at, None])
        return patches

    @property
    def form(self) -> tuple[int, int] | None:
        """What contrasts must share to share a pass. None if its patches vary by row."""
        contrast = self.contrast
        alone = self._extra or contrast.times is not None
        return None if alone else (len(contrast.terms), len(contrast.variables))

    def absorb(self, other: Batch) -> None:
        self._others.append(other)
        self.positions += other.positions

    @property
    def _all_terms(self) -> list[list[Any]]:
        return [batch._terms for batch in [self, *self._others]]

    def _prepared(self) -> tuple[Any, dict[str, Source]]:
        """The terms of all the contrasts, stacked, and the inputs that they add."""
        # Rounding the count up lets effects of different shapes share compiled code.
        count = 4 ** int(np.ceil(np.log2(len(self._extra)) / 2)) if self._extra else 0
        for _, moved, slopes in self._terms[: len(self.contrast.terms)]:
            for patches in filter(None, [moved, *slopes]):
                for name, patch in patches.items():
                    patches[name] = patch._replace(place=np.zeros((len(patch.keep), count)))
        for patches, name, column, at in self._places:
            patches[name].place[column, at] = 1
        added = {}
        if count:
            extra = [*self._extra, np.zeros((count - len(self._extra), 1))]
            added[_EXTRA] = Source((count,), lambda rows: [take(piece, rows) for piece in extra])
        if self.contrast.times is not None:
            added[TIMES] = Source.of(self.contrast.times)
        return jax.tree.map(lambda *leaves: np.array(leaves), *self._all_terms), added

    def _ready(self, kernel: Any) -> tuple[Any, Any, Blocks]:
        stacked, added = self._prepared()
        function = Bound(quantity, self.base.predictor.function, self.contrast.relative)
        function = self.adjust(function) if self.adjust else function
        blocks = self.base.blocks.adding(added) if added else self.base.blocks
        return Bound(_each_contrast, kernel, function), stacked, blocks

    def averages(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weighted means over rows, and their gradients in the working parameters."""
        kernel, terms, blocks = self._ready(_sums)
        sums, gradients, weights = run.total((terms, working), (kernel, blocks))
        return sums / weights[0], gradients / weights[0]

    def _averager(self) -> Callable[[np.ndarray], np.ndarray]:
        kernel, terms, blocks = self._ready(_sums_at_draws)

        def means(draws: np.ndarray) -> np.ndarray:
            sums, weights = run.total((terms, draws), (kernel, blocks))
            return sums.reshape(len(sums), len(draws), -1).mT / weights[0]

        return means

    def averages_at(self, draws: np.ndarray, advance: Callable[[], None]) -> np.ndarray:
        """Weighted means at each row of parameters, on the last axis."""
        averager, means = self._averager(), []
        for start in range(0, len(draws), _DRAWS):
            means.append(averager(draws.take(range(start, start + _DRAWS), axis=0, mode="clip")))
            advance()
        return np.concatenate(means, axis=-1)[..., : len(draws)]

    def by_row(self, working: np.ndarray) -> np.ndarray:
        kernel, terms, blocks = self._ready(_values)
        return run.gathered(kernel, (terms, working), blocks)[0]

    def spread_by_row(self, working: np.ndarray, root: np.ndarray) -> list[np.ndarray]:
        """Each row's values, and the lengths of their gradients times `root`."""
        kernel, terms, blocks = self._ready(spreads)
        return run.gathered(kernel, (terms, working, as_tangents(root)), blocks)
