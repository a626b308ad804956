"""Compile a function of one block, and sum it or map it over all blocks."""

from __future__ import annotations

import functools
import itertools
import math
import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dcjax.engine import threads
from dcjax.engine.blocks import Blocks, Chunk
from dcjax.engine.tracing import Bound, spec
from dcjax.errors import DefinitionError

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
        try:
            lowered = jax.jit(lambda *args: function(*args)).lower(*arguments)
        except (ValueError, TypeError, NotImplementedError) as error:
            reason = str(error).strip().split("\n")[0][:300]
            raise DefinitionError(f"JAX cannot differentiate the function. {reason}") from None
        return lowered.compile()


def compiled(function: Kernel, *arguments: Any) -> Any:
    leaves, structure = jax.tree.flatten(arguments)
    with _compiling:
        return _compile(function, structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves))


def call(function: Kernel, *arguments: Any) -> Any:
    """A hashable function of arrays, compiled once, with its result in NumPy."""
    with jax.enable_x64(True):
        return jax.tree.map(np.array, compiled(function, *arguments)(*arguments))


def _trace(
    kernel: Kernel, shared: Any, arrays: Any
) -> tuple[Callable[[Any], list[Any]], list[Any]]:
    """The kernel as a function of a block's position, and the shapes of its results."""
    shapes = {name: spec(array.shape[1:], array.dtype) for name, array in arrays.items()}
    jaxpr, result = jax.make_jaxpr(lambda block: kernel(*shared, block), return_shape=True)(shapes)
    take = functools.partial(jax.lax.dynamic_index_in_dim, allow_negative_indices=False)

    def on_block(at: Any) -> list[Any]:
        block = [take(array, at, keepdims=False) for array in jax.tree.leaves(arrays)]
        return jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, *block)

    return on_block, jax.tree.leaves(result)


def _sum_loop(kernel: Kernel, shared: Any, arrays: Any, span: Any) -> Any:
    on_block, results = _trace(kernel, shared, arrays)

    def add(at: Any, total: Any) -> Any:
        return total + jnp.concatenate([part.ravel() for part in on_block(at)])

    # One flat vector comes back faster than several arrays.
    total = jax.lax.fori_loop(span[0], span[1], add, jnp.zeros(sum(r.size for r in results)))
    return total, _Shapes(tuple(result.shape for result in results))


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Shapes:
    shapes: tuple[tuple[int, ...], ...]

    def split(self, flat: np.ndarray) -> list[np.ndarray]:
        ends = itertools.accumulate(map(math.prod, self.shapes), initial=0)
        spans = itertools.pairwise(ends)
        return [flat[a:b].reshape(shape) for (a, b), shape in zip(spans, self.shapes, strict=True)]


def _map_loop(kernel: Kernel, shared: Any, arrays: Any, span: Any) -> Any:
    on_block, results = _trace(kernel, shared, arrays)
    put = functools.partial(jax.lax.dynamic_update_index_in_dim, allow_negative_indices=False)

    def store(at: Any, stored: list[Any]) -> list[Any]:
        return [put(old, new, at, 0) for old, new in zip(stored, on_block(at), strict=True)]

    room = len(next(iter(arrays.values())))
    empty = [jnp.zeros((room, *result.shape), result.dtype) for result in results]
    return jax.lax.fori_loop(span[0], span[1], store, empty)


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


def _runner(loop: Kernel, kernel: Kernel, shared: tuple, blocks: Blocks) -> Callable[[Job], Any]:
    span = np.zeros(2, dtype=np.int64)
    function = compiled(Bound(loop, kernel), shared, blocks.chunks[0].arrays, span)
    return lambda job: function(shared, job[0].arrays, np.array(job[1:], np.int64))


def total(shared: tuple, *parts: tuple[Kernel, Blocks]) -> list[np.ndarray]:
    """The sum of each array that a kernel returns, over its blocks and over all the parts."""
    runners = [(_runner(_sum_loop, kernel, shared, blocks), blocks) for kernel, blocks in parts]

    def work(jobs: Iterator[tuple[Callable[[Job], Any], Job]]) -> tuple[Any, Any]:
        sums: Any = 0.0
        shapes = None
        with np.errstate(all="ignore"):  # a trial step may overflow, which the solver handles
            for run, job in jobs:
                flat, shapes = run(job)
                sums = sums + np.asarray(flat)
        return sums, shapes

    shares = threads.share(work, [(run, job) for run, blocks in runners for job in _jobs(blocks)])
    with np.errstate(all="ignore"):
        return shares[0][1].split(sum(sums for sums, _ in shares))


def mapped(
    kernel: Kernel, shared: tuple, blocks: Blocks
) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """The kernel's results for each unit, a range of units at a time, units on the last axis."""
    run, jobs = _runner(_map_loop, kernel, shared, blocks), _jobs(blocks)

    def work(job: Job) -> tuple[slice, list[np.ndarray]]:
        chunk, first, last = job
        start = chunk.start + first * blocks.width
        count = min((last - first) * blocks.width, blocks.units - start)
        parts = [np.moveaxis(np.asarray(part)[first:last], 0, -2) for part in run(job)]
        flat = [p.reshape(*p.shape[:-2], p.shape[-2] * p.shape[-1])[..., :count] for p in parts]
        return slice(start, start + count), flat

    for at in range(0, len(jobs), 2 * threads.CORES):
        yield from threads.each(work, jobs[at : at + 2 * threads.CORES])


def gathered(kernel: Kernel, shared: tuple, blocks: Blocks) -> list[np.ndarray]:
    results = [parts for _, parts in mapped(kernel, shared, blocks)]
    return [np.concatenate(parts, axis=-1) for parts in zip(*results, strict=True)]
