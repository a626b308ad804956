"""A weighted sum of contributions to a log-likelihood, with its derivatives.

Derivatives are taken along the columns of a `basis`. That one device holds parameters fixed,
imposes restrictions, and keeps a Hessian accurate when columns of the data are nearly dependent:
the tangents pass through the data before anything is squared.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcjax.engine import run
from dcjax.engine.blocks import WEIGHT, Blocks, Source
from dcjax.engine.lanes import across
from dcjax.engine.tracing import Bound

# From working parameters and a block to a contribution for each of its units. Hashable.
Contributions = Callable[[Array, dict[str, Array]], Array]


_FACTORS = "(factors)"


class Derivatives(NamedTuple):
    value: float
    magnitude: float  # the sum of the contributions' absolute values: the scale of rounding error
    gradient: np.ndarray
    hessian: np.ndarray

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.value + self.gradient.sum() + self.hessian.sum()))


class Part(NamedTuple):
    """Units of one shape. `units` gives their numbers, unless they are all units in order."""

    contributions: Any  # `Contributions`, or None in an objective that has kernels of its own
    blocks: Blocks
    units: np.ndarray | None = None
    separable: bool = True  # False where each contribution depends on the whole block


def each_unit(function: Callable[..., Any], working: Array, block: dict[str, Array]) -> Any:
    return across(function, working, block)


def _gradient(contributions: Contributions, working: Array, block: dict[str, Array]) -> Any:
    def total(working: Array) -> tuple[Array, Array]:
        weighted = block[WEIGHT] * contributions(working, block)
        return weighted.sum(), jnp.abs(weighted).sum()

    (value, magnitude), gradient = jax.value_and_grad(total, has_aux=True)(working)
    return value, magnitude, gradient


def hessian_along(contributions: Contributions, working: Array, tangents: Array, block: Any) -> Any:
    def gradient(working: Array) -> tuple[Array, Any]:
        results = _gradient(contributions, working, block)
        return results[2], results

    def along(tangent: Array) -> tuple[Any, Array]:
        _, change, results = jax.jvp(gradient, (working,), (tangent,), has_aux=True)
        return results, change

    return jax.vmap(along, out_axes=(None, 0))(tangents)


def _scores(contributions: Contributions, working: Array, tangents: Array, block: Any) -> Any:
    def along(tangent: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda working: contributions(working, block), (working,), (tangent,))

    return jax.vmap(along, out_axes=(None, 0))(tangents)


def _outer_product(
    contributions: Contributions, working: Array, tangents: Array, power: Array, block: Any
) -> Any:
    values, scores = _scores(contributions, working, tangents, block)
    weights = block[WEIGHT]
    moments = (scores * jnp.where(power == 2, weights**2, weights)) @ scores.T
    return weights @ values, weights @ jnp.abs(values), scores @ weights, moments


def _gradients(contributions: Contributions, workings: Array, block: Any) -> Array:
    def one(working: Array, weights: Array) -> Array:
        return _gradient(contributions, working, {**block, WEIGHT: weights})[2]

    return jax.vmap(one)(workings, block[WEIGHT] * block[_FACTORS])


def as_tangents(basis: np.ndarray) -> np.ndarray:
    """The basis as rows, padded to a square so that restricted fits share compiled code."""
    tangents = np.zeros((len(basis), len(basis)))
    tangents[: basis.shape[1]] = basis.T
    return tangents


def project(derivative: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """`derivative @ basis`, ignoring parameters that stay: theirs need not be finite."""
    with np.errstate(all="ignore"):
        return np.where(basis.any(axis=1), derivative, 0) @ basis


class Objective:
    """The log-likelihood of a sample as a function of the working parameters."""

    remembers = False  # whether an evaluation changes those that follow
    accuracy = 1e-9  # to which the Hessian at the maximum is worth another pass
    pilot: Objective | None = None  # of a few rows, where a pass over all of them is costly

    def __init__(self, parts: Sequence[Part], weights: np.ndarray | None) -> None:
        self.parts = list(parts)
        self.weights = weights
        self.units = sum(part.blocks.units for part in parts)

    def on(self, parts: list[Part], weights: np.ndarray | None) -> Self:
        other = copy.copy(self)
        other.parts, other.weights = parts, weights
        return other

    @property
    def by_unit(self) -> bool:
        """Whether this process can evaluate any units that it likes, on their own."""
        return all(part.separable and part.contributions for part in self.parts)

    def merged(self, function: Callable[[Objective], Any], merge: Any = None) -> Any:
        """A function of each share of the sample, merged or else added. Here there is one."""
        return function(self)

    def in_turn(self, step: Callable[[Any, Objective], Any], state: Any) -> Any:
        """The state after a step on each share of the sample."""
        return step(state, self)

    def reweighted(self, weights: np.ndarray | None) -> Self:
        def of(part: Part) -> np.ndarray | None:
            return weights if weights is None or part.units is None else weights[part.units]

        return self.on([p._replace(blocks=p.blocks.weighted(of(p))) for p in self.parts], weights)

    def replicated(
        self, factors: np.ndarray, codes: np.ndarray
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Gradients of several reweightings at once, each at its own row of parameters.

        In reweighting r, the weight of unit i is multiplied by `factors[r, codes[i]]`.
        """

        def with_factors(part: Part) -> Blocks:
            mine = codes if part.units is None else codes[part.units]
            source = Source((len(factors),), lambda units: [factors.take(mine[units], axis=1)])
            return part.blocks.adding({_FACTORS: source})

        parts = [(Bound(_gradients, part.contributions), with_factors(part)) for part in self.parts]
        return lambda workings: run.total((workings,), *parts)[0]

    def thinned(self, factor: int) -> Objective:
        """A part of the sample, for sums only."""
        parts = [part._replace(blocks=part.blocks.thinned(factor)) for part in self.parts]
        return self.on(parts, self.weights)

    @property
    def blocks(self) -> int:
        return sum(part.blocks.filled for part in self.parts)

    @property
    def total_weight(self) -> float:
        chunks = [chunk for part in self.parts for chunk in part.blocks.chunks]
        return float(sum(np.asarray(c.arrays[WEIGHT])[: c.blocks].sum() for c in chunks))

    @property
    def least_weight(self) -> float:
        return 1.0 if self.weights is None else float(self.weights.min())

    def _total(self, kernel: Callable[..., Any], *shared: Any) -> list[np.ndarray]:
        return run.total(shared, *((Bound(kernel, p.contributions), p.blocks) for p in self.parts))

    def _mapped(self, kernel: Callable[[Contributions], Any], *shared: np.ndarray) -> Iterator[Any]:
        for part in self.parts:
            for span, results in run.mapped(kernel(part.contributions), shared, part.blocks):
                yield span if part.units is None else part.units[span], results

    def gradient(self, working: np.ndarray) -> Derivatives:
        """The gradient in every working parameter, with no Hessian."""
        value, magnitude, gradient = self._total(_gradient, working)
        return Derivatives(float(value), float(magnitude), gradient, np.zeros(0))

    def derivatives(self, working: np.ndarray, basis: np.ndarray) -> Derivatives:
        value, magnitude, gradient, changes = self._total(
            hessian_along, working, as_tangents(basis)
        )
        hessian = project(changes[: basis.shape[1]], basis)
        with np.errstate(all="ignore"):
            hessian = (hessian + hessian.T) / 2
        return Derivatives(float(value), float(magnitude), project(gradient, basis), hessian)

    def jacobian(self, working: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """Of scores that are estimating equations, and so need not have a symmetric one."""
        changes = self._total(hessian_along, working, as_tangents(basis))[3]
        return project(changes[: basis.shape[1]], basis).T

    def scores(
        self, working: np.ndarray, basis: np.ndarray
    ) -> Iterator[tuple[slice | np.ndarray, np.ndarray, np.ndarray]]:
        """Some units at a time: their numbers, contributions and scores, none of them weighted."""
        results = self._mapped(lambda f: Bound(_scores, f), working, as_tangents(basis))
        for units, (values, scores) in results:
            yield units, values, scores[: basis.shape[1]]

    def contributions(self, working: np.ndarray) -> np.ndarray:
        """Each unit's log-likelihood, not weighted."""
        values = np.empty(self.units)
        for units, (part,) in self._mapped(lambda f: f, working):
            values[units] = part
        return values

    def value(self, working: np.ndarray) -> float:
        values = self.contributions(working)
        with np.errstate(all="ignore"):
            return float(np.sum(values if self.weights is None else values * self.weights))

    def outer_product(self, working: np.ndarray, basis: np.ndarray, power: int = 1) -> Derivatives:
        """With minus the sum of w^power g g' in place of the Hessian. `power` is 1 or 2."""
        value, magnitude, gradient, moments = self._total(
            _outer_product, working, as_tangents(basis), np.float64(power)
        )
        size = basis.shape[1]
        return Derivatives(float(value), float(magnitude), gradient[:size], -moments[:size, :size])
