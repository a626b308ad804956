"""Compile a function of one block, and sum it or map it over all blocks."""

from __future__ import annotations

import functools
import itertools
import math
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.sharding import PartitionSpec

from dcjax.engine import threads
from dcjax.engine.blocks import Blocks, Chunk
from dcjax.engine.devices import AXIS, Devices, current
from dcjax.engine.tracing import Bound, spec
from dcjax.errors import DefinitionError

# A kernel takes the arguments that all blocks share, then a block. It must be hashable, and equal
# to another only if it computes the same thing.
Kernel = Callable[..., Any]
Job = tuple[Chunk, int, int]

_COMPILED_KEPT = 128
_LEAST_BLOCKS = 4  # fewer are not worth waking another thread for
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # where the processor has such vectors
}
_compiling: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
_looking = threading.Lock()


def compiler_options(devices: Devices) -> Any:
    return None if devices.accelerated else _CPU_OPTIONS


@functools.lru_cache(maxsize=_COMPILED_KEPT)
def _compile(function: Kernel, structure: Any, shapes: tuple[Any, ...], devices: Devices) -> Any:
    specs = [
        jax.ShapeDtypeStruct(shape, dtype, sharding=devices.sharding(len(shape) * split))
        if len(devices) > 1
        else spec(shape, dtype)
        for shape, dtype, split in shapes
    ]
    arguments = jax.tree.unflatten(structure, specs)
    if len(devices) > 1:
        function = _on_each(function, devices, arguments)
    with jax.enable_x64(True), jax.default_device(devices.members[0]):
        try:
            lowered = jax.jit(lambda *args: function(*args)).lower(*arguments)
        except (ValueError, TypeError, NotImplementedError) as error:
            reason = str(error).strip().split("\n")[0][:300]
            raise DefinitionError(f"JAX cannot differentiate the function. {reason}") from None
        return lowered.compile(compiler_options(devices))


def _on_each(function: Kernel, devices: Devices, arguments: Any) -> Kernel:
    """Each device runs the function on its own units, and its results go along a new first axis."""
    return jax.shard_map(
        lambda *args: jax.tree.map(lambda result: result[None], function(*args)),
        mesh=devices.mesh,
        in_specs=jax.tree.map(lambda leaf: leaf.sharding.spec, arguments),
        out_specs=PartitionSpec(AXIS),
        # With the check on, JAX would sum a gradient over the devices before it is summed here.
        check_vma=False,
    )


def _compiled(function: Kernel, devices: Devices, arguments: tuple, split: Any = ()) -> Any:
    """Arrays in `split`, and others that are on several devices, are split by unit."""
    leaves, structure = jax.tree.flatten(arguments)
    ids, several = set(map(id, split)), len(devices) > 1
    shapes = tuple(
        (leaf.shape, leaf.dtype, several and (id(leaf) in ids or isinstance(leaf, jax.Array)))
        for leaf in leaves
    )
    key = function, structure, shapes, devices
    with _looking:  # a lock for each function, so that different ones compile side by side
        lock = _compiling.setdefault(key, threading.RLock())
    with lock:
        return _compile(*key)


def call(function: Kernel, *arguments: Any) -> Any:
    """A hashable function of arrays, compiled once, with its result in NumPy."""
    with jax.enable_x64(True):
        return jax.tree.map(np.array, _compiled(function, current().first, arguments)(*arguments))


def take(array: Any, at: Any) -> Any:
    """An entry on the first axis, at a position that is not known until the code runs."""
    return jax.lax.dynamic_index_in_dim(array, at, keepdims=False, allow_negative_indices=False)


def block(arrays: dict[str, Any], at: Any) -> dict[str, Any]:
    """One block of a chunk, as a copy. Otherwise every loop that reads it would look it up."""
    taken = {name: take(array, at) for name, array in arrays.items()}
    return jax.lax.optimization_barrier(taken)


def _loop(summed: int | None, kernel: Kernel, shared: Any, arrays: Any, span: Any) -> Any:
    """Sum the first `summed` of a kernel's results over blocks (None: all), and store the rest."""
    shapes = {name: spec(array.shape[1:], array.dtype) for name, array in arrays.items()}
    jaxpr, result = jax.make_jaxpr(lambda one: kernel(*shared, one), return_shape=True)(shapes)
    results = jax.tree.leaves(result)
    count = len(results) if summed is None else summed
    put = functools.partial(jax.lax.dynamic_update_index_in_dim, allow_negative_indices=False)

    def step(at: Any, state: Any) -> Any:
        parts = core.jaxpr_as_fun(jaxpr)(*jax.tree.leaves(block(arrays, at)))
        # One flat vector comes back faster than several arrays.
        sums = (
            state[0] + jnp.concatenate([part.ravel() for part in parts[:count]]) if count else None
        )
        return sums, [
            put(old, new, at, 0) for old, new in zip(state[1], parts[count:], strict=True)
        ]

    room = len(next(iter(arrays.values())))
    sums = jnp.zeros(sum(result.size for result in results[:count])) if count else None
    empty = [jnp.zeros((room, *result.shape), result.dtype) for result in results[count:]]
    if room == 1:  # an accelerator would wait for the host at each turn of a loop
        sums, stored = step(0, (sums, empty))
    else:
        sums, stored = jax.lax.fori_loop(span[0], span[1], step, (sums, empty))
    return sums, _Shapes(tuple(result.shape for result in results[:count])), stored


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Shapes:
    shapes: tuple[tuple[int, ...], ...]

    def split(self, flat: np.ndarray) -> list[np.ndarray]:
        ends = itertools.accumulate(map(math.prod, self.shapes), initial=0)
        spans = itertools.pairwise(ends)
        return [flat[a:b].reshape(shape) for (a, b), shape in zip(spans, self.shapes, strict=True)]


def _jobs(blocks: Blocks) -> list[Job]:
    """Ranges of blocks, cut so that every core has about the same number."""
    workers = max(min(blocks.devices.workers, blocks.filled // _LEAST_BLOCKS), 1)
    cuts = workers if len(blocks.chunks) < 8 * workers else 1
    return [
        (chunk, start, stop)
        for chunk in blocks.chunks
        for cut in range(cuts)
        if (start := chunk.blocks * cut // cuts) < (stop := chunk.blocks * (cut + 1) // cuts)
    ]


def _runner(
    summed: int | None, kernel: Kernel, shared: tuple, blocks: Blocks
) -> Callable[[Job], Any]:
    devices, arrays = blocks.devices, blocks.chunks[0].arrays
    arguments = shared, arrays, np.zeros(2, dtype=np.int64)
    function = _compiled(Bound(_loop, summed, kernel), devices, arguments, arrays.values())
    if not devices.plain:
        with jax.enable_x64(True):  # once for all the chunks
            shared = jax.tree.map(functools.partial(_copied, devices), shared)

    def run(job: Job) -> Any:
        sums, shapes, stored = function(shared, job[0].arrays, np.array(job[1:], np.int64))
        if len(devices) == 1:
            return sums, shapes, stored
        with np.errstate(all="ignore"):
            sums = None if sums is None else np.asarray(sums).sum(axis=0)
        return sums, shapes, [np.concatenate(np.asarray(part), axis=-1) for part in stored]

    return run


def _copied(devices: Devices, leaf: Any) -> Any:
    return leaf if isinstance(leaf, jax.Array) else jax.device_put(leaf, devices.sharding())


def total(shared: tuple, *parts: tuple[Kernel, Blocks]) -> list[np.ndarray]:
    """The sum of each array that a kernel returns, over its blocks and over all the parts."""
    runners = [(_runner(None, kernel, shared, blocks), blocks) for kernel, blocks in parts]

    def work(jobs: Iterator[tuple[Callable[[Job], Any], Job]]) -> tuple[Any, Any]:
        sums: Any = 0.0
        shapes = None
        with np.errstate(all="ignore"):  # a trial step may overflow, which the solver handles
            for run, job in jobs:
                flat, shapes, _ = run(job)
                sums = sums + np.asarray(flat)
        return sums, shapes

    jobs = [(run, job) for run, blocks in runners for job in _jobs(blocks)]
    shares = threads.share(work, jobs, parts[0][1].devices.workers)
    with np.errstate(all="ignore"):
        return shares[0][1].split(sum(sums for sums, _ in shares))


def _by_unit(blocks: Blocks, job: Job, stored: list[Any]) -> tuple[slice, list[np.ndarray]]:
    chunk, first, last = job
    start = chunk.start + first * blocks.width
    count = min((last - first) * blocks.width, blocks.units - start)
    parts = [np.moveaxis(np.asarray(part)[first:last], 0, -2) for part in stored]
    flat = [p.reshape(*p.shape[:-2], p.shape[-2] * p.shape[-1])[..., :count] for p in parts]
    return slice(start, start + count), flat


def mapped(
    kernel: Kernel, shared: tuple, blocks: Blocks
) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """The kernel's results for each unit, a range of units at a time, units on the last axis."""
    run, jobs = _runner(0, kernel, shared, blocks), _jobs(blocks)

    def work(job: Job) -> tuple[slice, list[np.ndarray]]:
        return _by_unit(blocks, job, run(job)[2])

    workers = blocks.devices.workers
    for at in range(0, len(jobs), 2 * workers):
        yield from threads.each(work, jobs[at : at + 2 * workers], workers)


def gathered(kernel: Kernel, shared: tuple, blocks: Blocks) -> list[np.ndarray]:
    results = [parts for _, parts in mapped(kernel, shared, blocks)]
    return [np.concatenate(parts, axis=-1) for parts in zip(*results, strict=True)]


def prepare_sweep(kernel: Kernel, shared: tuple, blocks: Blocks) -> Callable[[Job], Any]:
    return _runner(2, kernel, shared, blocks)


def sweep(kernel: Kernel, shared: tuple, blocks: Blocks) -> tuple[list[Any], list[Any], Any]:
    """For a kernel that gives two sums and then results by unit: both, and which units were run."""
    run, done = prepare_sweep(kernel, shared, blocks), np.zeros(blocks.units, dtype=bool)

    def work(job: Job) -> Any:
        sums, shapes, stored = run(job)
        return np.asarray(sums), shapes, *_by_unit(blocks, job, stored)

    results = threads.each(work, _jobs(blocks), blocks.devices.workers)
    each = [np.full((*part.shape[:-1], blocks.units), np.nan) for part in results[0][3]]
    for _, _, span, parts in results:
        done[span] = True
        for whole, part in zip(each, parts, strict=True):
            whole[..., span] = part
    with np.errstate(all="ignore"):
        return results[0][1].split(sum(result[0] for result in results)), each, done
