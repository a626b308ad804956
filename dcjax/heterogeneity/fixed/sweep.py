"""One pass over the rows: derivatives in the parameters, and in the effects summed by group."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcjax.engine import run, threads
from dcjax.engine.blocks import WEIGHT, Blocks, Source
from dcjax.engine.devices import Devices
from dcjax.engine.objective import each_unit
from dcjax.estimation.signature import shift_of
from dcjax.heterogeneity.fixed.ways import Ways

CODES, EFFECT, SLOPES, ANCHOR = "(groups)", "(effect)", "(effect slopes)", "(anchor)"
PINNED = "(pinned)"  # the index of a row whose effect is infinite, and otherwise 0
_LEAST_ROOM = 4096


def with_effect(function: Any, index: str, level: Any, working: Array, unit: Any) -> Any:
    """`function` with the row's effect added to its index, whose value `level` gives.

    The effect follows the parameters along its slopes, which makes derivatives those of the
    concentrated likelihood.
    """
    effect, name = unit.get(EFFECT, 0.0), shift_of(index)
    if SLOPES in unit:
        effect += unit[SLOPES] @ (working - unit.get(ANCHOR, jax.lax.stop_gradient(working)))
    effect += unit.get(name, 0.0)
    if PINNED in unit:
        own = level(working, {**unit, name: 0.0})[0]
        effect = jnp.where(unit[PINNED] == 0, effect, unit[PINNED] - own)
    return function(working, {**unit, name: effect})


class Sums(NamedTuple):
    """Weighted sums. Those by group hold the value, three derivatives in the effect (the second
    with its sign changed), and the first's change along each tangent."""

    magnitude: float
    gradient: np.ndarray
    changes: np.ndarray  # of the gradient, along each tangent
    by_group: np.ndarray
    curvatures: np.ndarray | None  # by row, if there are several ways


def _of_block(loglik: Any, block: Any, working: Array, tangents: Array, effects: Array) -> Any:
    codes, weights = block[CODES].astype(np.int32), block[WEIGHT]
    shift = sum(effects.at[way].get(mode="promise_in_bounds") for way in codes)

    def total(working: Array, shift: Array) -> tuple[Array, Array]:
        values = weights * each_unit(loglik, working, {**block, EFFECT: shift})
        return values.sum(), values

    def along(tangent: Array) -> Any:
        slopes = jax.grad(total, (0, 1), has_aux=True)
        return jax.jvp(lambda w: slopes(w, shift), (working,), (tangent,), has_aux=True)

    def second(shift: Array) -> Array:
        first = jax.grad(lambda shift: total(working, shift)[0])
        return jax.jvp(first, (shift,), (jnp.ones_like(shift),))[1]

    (gradient, score), (changes, cross), values = jax.vmap(along, out_axes=(None, 0, None))(
        tangents
    )
    curvature, third = jax.jvp(second, (shift,), (jnp.ones_like(shift),))
    rows = jnp.concatenate([jnp.stack([values, score, -curvature, third]), cross])
    flat = jnp.concatenate([jnp.abs(values).sum(keepdims=True), gradient, changes.ravel()])
    return codes, rows, flat


def _chunk(loglik: Any, shared: Any, arrays: Any, span: Array, by_group: Array) -> Any:
    room, ways, width = arrays[CODES].shape

    def add(at: Array, carried: Any) -> Any:
        by_group, sums, curvatures = carried
        codes, rows, flat = _of_block(loglik, run.block(arrays, at), *shared)
        # Without the barrier each entry would be computed again inside the scatter, one by one.
        rows = jax.lax.optimization_barrier(rows)
        for way in codes:
            by_group = by_group.at[way].add(rows.T, mode="promise_in_bounds")
        return by_group, sums + flat, curvatures.at[at].set(rows[2]) if ways > 1 else curvatures

    sums = jnp.zeros(1 + shared[0].size + shared[1].size)
    return jax.lax.fori_loop(span[0], span[1], add, (by_group, sums, jnp.zeros((room, width))))


@functools.lru_cache(maxsize=32)
def _compiled(loglik: Any, devices: Devices) -> Any:
    # The sums by group are updated in place, since they may be larger than a chunk.
    options = run.compiler_options(devices)
    return jax.jit(functools.partial(_chunk, loglik), donate_argnums=3, compiler_options=options)


def codes_of(ways: Ways) -> Source:
    pairs = list(zip(ways.codes, ways.spans, strict=True))
    return Source((len(ways),), lambda rows: [c[None, rows] + span.start for c, span in pairs])


def sweep(
    loglik: Any,
    blocks: Blocks,
    ways: Ways,
    working: np.ndarray,
    tangents: np.ndarray,
    effects: np.ndarray,
) -> Sums:
    # Room for a power of two of groups, so that another sample reuses the compiled code.
    room, size = max(1 << (ways.size - 1).bit_length(), _LEAST_ROOM), len(working)
    function, width = _compiled(loglik, blocks.devices), blocks.width
    everywhere = blocks.devices.sharding()
    with jax.enable_x64(True):
        padded = np.pad(effects, (0, room - ways.size))
        shared = jax.device_put((working, tangents, padded), everywhere)
    curvatures = np.empty(blocks.filled * width) if len(ways) > 1 else None

    def work(chunks: Iterator[Any]) -> tuple[np.ndarray, Any]:
        by_group, total = jnp.zeros((room, 4 + len(tangents)), device=everywhere), np.zeros(1)
        for chunk in chunks:
            span = np.array([0, chunk.blocks])
            by_group, sums, rows = function(shared, chunk.arrays, span, by_group)
            with np.errstate(all="ignore"):
                total = total + np.asarray(sums)
            if curvatures is not None:
                filled = np.asarray(rows)[: chunk.blocks].ravel()
                curvatures[chunk.start : chunk.start + len(filled)] = filled
        return np.asarray(by_group)[: ways.size], total

    groups, totals = zip(*threads.share(work, blocks.chunks, blocks.devices.workers), strict=True)
    flat = np.sum(totals, axis=0)
    return Sums(
        float(flat[0]),
        flat[1 : 1 + size],
        flat[1 + size :].reshape(-1, size),
        sum(groups[1:], groups[0]) if len(groups) > 1 else groups[0].copy(),
        None if curvatures is None else curvatures[: blocks.units],
    )
