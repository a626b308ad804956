"""Predictions, their differences and their derivatives, evaluated by the engine.

Every effect is a signed sum of predictions, or of their derivatives, in altered scenarios. An
alteration travels as a patch on the columns that it touches, so the design is never copied.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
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

_EXTRA, _TIMES = "(extra)", "(times)"


@dataclass(frozen=True)
class Contrast:
    """The sum of sign times prediction over `terms`, differentiated in each of `variables`."""

    terms: tuple[tuple[float, Scenario], ...]
    variables: tuple[str, ...] = ()
    relative: bool = False  # as a share of the prediction
    times: np.ndarray | None = None  # a multiplier for each row


class _Patch(NamedTuple):
    """New columns: `keep * old + constant + place @ extra`, where `extra` varies by row."""

    keep: np.ndarray
    constant: np.ndarray
    place: np.ndarray


def _apply(patches: dict[str, Any], row: dict[str, Array], tangent: bool) -> dict[str, Array]:
    patched = {}
    for name, (keep, constant, place) in patches.items():
        columns = constant if tangent else keep * row[name].ravel() + constant
        if _EXTRA in row:
            columns = columns + (place * row[_EXTRA]).sum(axis=1)
        patched[name] = columns.reshape(row[name].shape)
    return patched


def _quantity(
    predict: Any, relative: bool, terms: Any, working: Array, row: dict[str, Array]
) -> Array:
    inputs = {name: value for name, value in row.items() if name not in (WEIGHT, _EXTRA, _TIMES)}

    def at(inputs: dict[str, Array]) -> Array:
        return predict(working, inputs)

    total: Any = 0.0
    for sign, moved, slopes in terms:
        point = inputs if moved is None else _apply(moved, row, tangent=False)
        tangents = [_apply(slope, row, tangent=True) for slope in slopes]
        if len(tangents) == 3:  # two variables, and the design's own cross derivative
            a, b, both = tangents
            value = jax.jvp(lambda p, a: jax.jvp(at, (p,), (a,))[1], (point, a), (b, both))[1]
        elif tangents:
            level, value = jax.jvp(at, (point,), (tangents[0],))
            value = value / level if relative else value
        elif relative:
            value = at(point) / at(inputs) if _TIMES in row else jnp.log(jnp.abs(at(point)))
        else:
            value = at(point)
        total = total + sign * value
    return total * row[_TIMES] if _TIMES in row else total


def _quantities(predict: Any, relative: bool, terms: Any, working: Array, block: Any) -> Array:
    """Shape (contrasts x labels, rows). Slopes have a leading axis, and share one prediction."""

    def one(slopes: Any) -> Array:
        mine = [(sign, moved, own) for (sign, moved, _), own in zip(terms, slopes, strict=True)]
        return each_unit(lambda w, row: _quantity(predict, relative, mine, w, row), working, block)

    slopes = [term[2] for term in terms]
    values = jax.vmap(one)(slopes) if jax.tree.leaves(slopes) else one(slopes)
    return values.reshape(-1, values.shape[-1])


def _sums(
    quantities: Any, outputs: int, working: Array, terms: Any, block: Any
) -> tuple[Array, ...]:
    def total(working: Array) -> tuple[Array, Array]:
        sums = (quantities(terms, working, block) * block[WEIGHT]).sum(axis=1)
        return sums, sums

    differentiate = jax.jacrev if outputs <= len(working) else jax.jacfwd
    gradients, sums = differentiate(total, has_aux=True)(working)
    return sums, gradients, block[WEIGHT].sum()


def _values(quantities: Any, working: Array, terms: Any, block: Any) -> Array:
    return quantities(terms, working, block)


def _spreads(
    quantities: Any, working: Array, tangents: Array, terms: Any, block: Any
) -> tuple[Array, Array]:
    def along(tangent: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda w: quantities(terms, w, block), (working,), (tangent,))

    values, changes = jax.vmap(along, out_axes=(None, 0))(tangents)
    return values, jnp.sqrt((changes**2).sum(axis=0))


class Batch:
    """Contrasts that one pass over the data evaluates. Results are by contrast, then by label."""

    def __init__(self, base: Scenario, contrast: Contrast, position: int) -> None:
        self.base, self.contrast, self.positions = base, contrast, [position]
        self._extra: list[np.ndarray] = []
        self._places: list[tuple[dict[str, _Patch], str, int, int]] = []
        self._others: list[Batch] = []
        self._terms = [self._term(sign, scenario) for sign, scenario in contrast.terms]

    def _term(self, sign: float, scenario: Scenario) -> tuple[Any, ...]:
        base, variables = self.base, self.contrast.variables
        changed = {n for n, v in scenario.settings.items() if base.settings.get(n, base) is not v}
        changed |= set(scenario.forced) - set(base.forced)

        def moved(product: Product) -> np.ndarray | None:
            if changed.isdisjoint([*product.variables, *(f.name for f, _ in product.factors)]):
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
    def shares_prediction(self) -> bool:
        """A slope that is the same on every row, which costs almost nothing beside another."""
        contrast = self.contrast
        plain = len(contrast.variables) == len(contrast.terms) == 1 and contrast.times is None
        return plain and not self._extra and self._terms[0][1] is None

    def absorb(self, other: Batch) -> None:
        self._others.append(other)
        self.positions += other.positions

    def _ready(self) -> tuple[Any, Any, Blocks]:
        # Rounding the count up lets effects of different shapes share compiled code.
        count = 4 ** int(np.ceil(np.log2(len(self._extra)) / 2)) if self._extra else 0
        for _, moved, slopes in self._terms:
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
            added[_TIMES] = Source.of(self.contrast.times)
        slopes = [[term[2] for term in batch._terms] for batch in [self, *self._others]]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *slopes)
        terms = [(*term[:2], own) for term, own in zip(self._terms, stacked, strict=True)]
        kernel = Bound(_quantities, self.base.predictor.function, self.contrast.relative)
        return kernel, terms, self.base.blocks.adding(added) if added else self.base.blocks

    def averages(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weighted means over rows, and their gradients in the working parameters."""
        kernel, terms, blocks = self._ready()
        outputs = len(self.positions) * len(self.base.predictor.labels or [0])
        sums, gradients, weight = run.total(Bound(_sums, kernel, outputs), (working, terms), blocks)
        return sums / weight, gradients / weight

    def by_row(self, working: np.ndarray) -> np.ndarray:
        kernel, terms, blocks = self._ready()
        return run.gathered(Bound(_values, kernel), (working, terms), blocks)[0]

    def spread_by_row(self, working: np.ndarray, root: np.ndarray) -> list[np.ndarray]:
        """Each row's values, and the lengths of their gradients times `root`."""
        kernel, terms, blocks = self._ready()
        return run.gathered(Bound(_spreads, kernel), (working, as_tangents(root), terms), blocks)


def batches(base: Scenario, contrasts: Sequence[Contrast]) -> Iterator[Batch]:
    """One at a time, so that only one patch is in memory."""
    shared = None
    for position, contrast in enumerate(contrasts):
        batch = Batch(base, contrast, position)
        if not batch.shares_prediction:
            yield batch
        elif shared is None:
            shared = batch
        else:
            shared.absorb(batch)
    if shared is not None:
        yield shared
