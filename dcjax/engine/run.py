"""Compile a function of one block, and sum it or map it over all blocks."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dcjax.engine import threads
from dcjax.engine.blocks import Blocks, Chunk
from dcjax.engine.tracing import Bound, spec

# A kernel takes the arguments that all blocks share, then a block. It must be hashable, and equal
# to another only if it computes the same thing.
Kernel = Callable[..., Any]
Job = tuple[Chunk, int, int]

_COMPILED_KEPT = 128
_LEAST_BLOCKS = 4  # fewer are not worth waking another thread for
_compiling = threading.Lock()


@functools.lru_cache(maxsize=_COMPILED_KEPT)
def _compile(function: Kernel, structure: Any, shapes: tuple[Hashable, ...]) -> Any:
    arguments = jax.tree.unflatten(structure, [spec(*shape) for shape in shapes])  # type: ignore[misc]
    with jax.enable_x64(True):
        return jax.jit(lambda *args: function(*args)).lower(*arguments).compile()


def compiled(function: Kernel, *arguments: Any) -> Any:
    leaves, structure = jax.tree.flatten(arguments)
    with _compiling:
        return _compile(function, structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves))


def call(function: Kernel, *arguments: Any) -> Any:
    """A hashable function of arrays, compiled once, with its result in NumPy."""
    with jax.enable_x64(True):
        return jax.tree.map(np.array, compiled(function, *arguments)(*arguments))


def _block(arrays: dict[str, Any], at: Any) -> dict[str, Any]:
    take = functools.partial(jax.lax.dynamic_index_in_dim, allow_negative_indices=False)
    return {name: take(array, at, keepdims=False) for name, array in arrays.items()}


def _loop(step: Callable[..., Any], kernel: Kernel, shared: Any, arrays: Any, span: Any) -> Any:
    # Traced once, both to find the shapes of the results and to compute them.
    shapes = {name: spec(array.shape[1:], array.dtype) for name, array in arrays.items()}
    jaxpr, result = jax.make_jaxpr(lambda block: kernel(*shared, block), return_shape=True)(shapes)
    room = len(next(iter(arrays.values())))

    def body(at: Any, totals: list[Any]) -> list[Any]:
        block = jax.tree.leaves(_block(arrays, at))
        parts = jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, *block)
        return [step(total, part, at) for total, part in zip(totals, parts, strict=True)]

    leading = (room,) if step is _store else ()
    zeros = [jnp.zeros(leading + leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(result)]
    return jax.lax.fori_loop(span[0], span[1], body, zeros)


def _add(total: Any, part: Any, at: Any) -> Any:
    return total + part


def _store(total: Any, part: Any, at: Any) -> Any:
    return jax.lax.dynamic_update_index_in_dim(total, part, at, 0, allow_negative_indices=False)


def _jobs(blocks: Blocks) -> list[Job]:
    """Ranges of blocks, cut so that every core has about the same number."""
    workers = max(min(threads.CORES, blocks.filled // _LEAST_BLOCKS), 1)
    cuts = workers if len(blocks.chunks) < 8 * workers else 1
    return [
        (chunk, start, stop)
        for chunk in blocks.chunks
        for cut in range(cuts)
        if (start := chunk.blocks * cut // cuts) < (stop := chunk.blocks * (cut + 1) // cuts)
    ]


def _runner(step: Callable[..., Any], kernel: Kernel, shared: tuple, blocks: Blocks) -> Any:
    span = np.zeros(2, dtype=np.int64)
    function = compiled(Bound(_loop, step, kernel), shared, blocks.chunks[0].arrays, span)
    return lambda job: [
        np.asarray(part) for part in function(shared, job[0].arrays, np.array(job[1:], np.int64))
    ]


def total(kernel: Kernel, shared: tuple, blocks: Blocks) -> list[np.ndarray]:
    """The sum over blocks of each array that the kernel returns."""
    run = _runner(_add, kernel, shared, blocks)
    return added(iter(threads.share(lambda jobs: added(map(run, jobs)), _jobs(blocks))))


def added(results: Iterator[list[np.ndarray]]) -> list[np.ndarray]:
    with np.errstate(all="ignore"):  # a trial step may overflow, which the solver handles
        sums = next(results, [])
        for result in results:
            sums = [a + b for a, b in zip(sums, result, strict=True)]
    return sums


def mapped(
    kernel: Kernel, shared: tuple, blocks: Blocks
) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """The kernel's results for each unit, a range of units at a time, units on the last axis."""
    run, jobs = _runner(_store, kernel, shared, blocks), _jobs(blocks)

    def work(job: Job) -> tuple[slice, list[np.ndarray]]:
        chunk, first, last = job
        start = chunk.start + first * blocks.width
        count = min((last - first) * blocks.width, blocks.units - start)
        parts = [np.moveaxis(part[first:last], 0, -2) for part in run(job)]
        flat = [p.reshape(*p.shape[:-2], p.shape[-2] * p.shape[-1])[..., :count] for p in parts]
        return slice(start, start + count), flat

    for at in range(0, len(jobs), 2 * threads.CORES):
        yield from threads.each(work, jobs[at : at + 2 * threads.CORES])


def gathered(kernel: Kernel, shared: tuple, blocks: Blocks) -> list[np.ndarray]:
    results = [parts for _, parts in mapped(kernel, shared, blocks)]
    return [np.concatenate(parts, axis=-1) for parts in zip(*results, strict=True)]
