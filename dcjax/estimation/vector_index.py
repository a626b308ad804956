"""The Hessian of a likelihood with a vector index, by the chain rule.

With E entries and K columns, differentiating by the coefficients takes E K directions. The
likelihood sees only the entries, so E directions give all that is needed.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcjax.engine import run
from dcjax.engine.blocks import WEIGHT
from dcjax.engine.objective import Derivatives, Objective, hessian_along, project
from dcjax.engine.tracing import Bound
from dcjax.estimation.signature import shift_of


def _kernel(
    contributions: Any,
    index: str,
    entries: tuple[bool, ...],
    working: Array,
    others: Array,
    whiten: Array,
    block: Any,
) -> Any:
    def total(shift: Array) -> Array:
        return block[WEIGHT] @ contributions(working, {**block, shift_of(index): shift})

    def along(entry: Array) -> Array:
        return jax.jvp(jax.grad(total), (zero,), (zero + entry[:, None],))[1]

    free = np.flatnonzero(entries)
    zero, x = jnp.zeros((len(entries), len(block[WEIGHT]))), whiten @ block[index]
    curvatures = jax.vmap(along)(jnp.eye(len(entries))[free])
    first, second = np.triu_indices(len(free))
    pairs = curvatures[first, free[second]]
    return *hessian_along(contributions, working, others, block), (pairs[:, None] * x) @ x.T


class ByEntry(Objective):
    """`span` holds the coefficients of `index`, of whose `entries` those marked True are free.

    `whiten` makes the columns of its design orthonormal.
    """

    def __init__(
        self, plain: Objective, index: str, span: slice, entries: list[bool], whiten: np.ndarray
    ) -> None:
        super().__init__(plain.parts, plain.weights)
        self.index, self.span, self.entries, self.whiten = index, span, tuple(entries), whiten

    def derivatives(self, working: np.ndarray, basis: np.ndarray) -> Derivatives:
        (part,), span, count = self.parts, self.span, sum(self.entries)
        rest = np.delete(np.arange(len(working)), span)
        kernel = Bound(_kernel, part.contributions, self.index, self.entries)
        shared = working, np.eye(len(working))[rest], np.ascontiguousarray(self.whiten.T)
        value, magnitude, gradient, rows, pairs = run.total(shared, (kernel, part.blocks))

        blocks = np.empty((count, count, *self.whiten.shape))
        blocks[np.triu_indices(count)] = blocks[np.triu_indices(count)[::-1]] = pairs
        inner = blocks.swapaxes(1, 2).reshape(count * len(self.whiten), -1)
        along = np.linalg.solve(self.whiten, basis[span].reshape(count, len(self.whiten), -1))
        along = along.reshape(len(inner), -1)
        with np.errstate(all="ignore"):
            cross = project(project(rows, basis).T, basis[rest])
            own = project(project(rows[:, rest], basis[rest]).T, basis[rest])
            hessian = along.T @ inner @ along + cross + cross.T - own
        return Derivatives(float(value), float(magnitude), project(gradient, basis), hessian)
