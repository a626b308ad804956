"""Epochs of an optax optimiser on shuffled minibatches, to come near a maximum cheaply."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcjax.engine import run
from dcjax.engine.blocks import WEIGHT, Blocks
from dcjax.engine.objective import Objective
from dcjax.engine.tracing import Bound
from dcjax.errors import SpecificationError, whole_number
from dcjax.solvers import journal
from dcjax.solvers.progress import Log

_STEPS = 64  # in one compiled call


@dataclass(frozen=True)
class Minibatch:
    optimiser: Any
    size: int
    epochs: int


def minibatch(optimiser: Any, *, size: int = 256, epochs: int = 20) -> Minibatch:
    """A `method`: epochs of an optax optimiser, such as `optax.adam(0.01)`, and then L-BFGS.

    The optimiser minimises minus the mean log-likelihood of `size` rows, or groups, at a time.
    """
    if not all(callable(getattr(optimiser, name, None)) for name in ("init", "update")):
        raise SpecificationError(
            f"The optimiser must come from optax, as in optax.adam(0.01), and not be {optimiser!r}."
        )
    return Minibatch(optimiser, whole_number("size", size), whole_number("epochs", epochs))


def _working(origin: Any, basis: Any, x: Any) -> Any:
    """`basis` is a matrix, or a mask of the parameters that are free."""
    return origin + (basis @ x if basis.ndim == 2 else jnp.where(basis, x, 0))


def _steps(
    update: Any, contributions: Any, frame: Any, carried: Any, batches: Any, count: Array
) -> Any:
    origin, basis, weight = frame

    def step(at: Array, carried: Any) -> Any:
        x, state, total = carried
        batch = {name: array[at] for name, array in batches.items()}

        def loss(x: Array) -> Array:
            return -batch[WEIGHT] @ contributions(_working(origin, basis, x), batch) / weight

        value, gradient = jax.value_and_grad(loss)(x)
        changes, state = update(gradient, state, x)
        return x + changes, state, total - value * weight

    return jax.lax.fori_loop(0, count, step, carried)


def _batches(blocks: Blocks, units: np.ndarray, size: int) -> dict[str, np.ndarray]:
    """These units as `_STEPS` minibatches. The room that is left over has no weight."""
    taken = blocks.take(np.resize(units, _STEPS * size))
    taken[WEIGHT][len(units) :] = 0
    return {
        name: np.moveaxis(array.reshape(_STEPS, size, *array.shape[1:]), 1, -1)
        for name, array in taken.items()
    }


def _through(
    method: Minibatch, frame: Any, random: np.random.Generator, carried: Any, objective: Objective
) -> Any:
    """After one step on each minibatch of a sample in memory."""
    jobs, each = [], _STEPS * method.size
    for part in objective.parts:
        order, blocks = random.permutation(part.blocks.units), part.blocks.on_host()
        function = Bound(_steps, method.optimiser.update, part.contributions)
        jobs += [(function, blocks, order[at : at + each]) for at in range(0, len(order), each)]
    for at in random.permutation(len(jobs)):
        function, blocks, units = jobs[at]
        count = np.int64(-(-len(units) // method.size))
        carried = run.call(function, frame, carried, _batches(blocks, units, method.size), count)
    return carried


def descend(
    objective: Objective,
    origin: np.ndarray,
    basis: np.ndarray,
    method: Minibatch,
    seed: int,
    log: Log,
) -> np.ndarray:
    """The working values after the last epoch."""
    # Equal for all minibatches, so that one with fewer units or less weight counts for less.
    weight = np.float64(method.size * objective.total_weight / objective.units)
    x = np.zeros(basis.shape[-1])
    leaves, structure = jax.tree.flatten((x, run.call(Bound(method.optimiser.init), x), 0.0))

    def epoch(number: int, leaves: list[Any]) -> list[Any]:
        carried = jax.tree.unflatten(structure, [*leaves[:-1], np.zeros(())])
        random = np.random.default_rng([seed, 13, number])
        through: Callable[..., Any] = functools.partial(
            _through, method, (origin, basis, weight), random
        )
        return jax.tree.leaves(objective.in_turn(through, carried))

    for number in range(method.epochs):
        # Its step on a gradient of ones tells one optimiser from another.
        x, state, _ = jax.tree.unflatten(structure, leaves)
        step = run.call(Bound(method.optimiser.update), np.ones_like(x), state, x)[0]
        asked = ["epoch", number, method.size, x, step]
        leaves = journal.recalled(asked, functools.partial(epoch, number, leaves))
        log.record("minibatch", float(leaves[-1]), np.nan)
        if not np.isfinite(leaves[0]).all():
            raise SpecificationError(
                f"The parameters are not finite after epoch {number + 1} of the minibatches. "
                "Lower the optimiser's learning rate, or scale the columns."
            )
    return run.call(Bound(_working), origin, basis, leaves[0])
