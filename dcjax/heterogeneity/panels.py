"""Groups laid out side by side, so that one compiled loop walks through all of their observations.

Groups of like length share a block. Its first *slab* holds the first observation of each, its
second slab the second, and so on. So the cost follows the rows, however unbalanced the panel is.
Observations of several rows have a stream of slabs for each length.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dcjax.data.units import Groups
from dcjax.engine.blocks import Blocks, Chunk, Source
from dcjax.engine.devices import current
from dcjax.estimation.inputs import PRESENT, by_group
from dcjax.limits import require_memory

LIVE, SLABS = "(live)", "(slabs)"
_LEAST_NUMBERS = 2**22  # of room in a stream, so that small samples share compiled code
_CACHED_NUMBERS = 2**15  # that one step of the kernel should work on
_MOST_LANES = 2**14  # on an accelerator, where each keeps a number for thousands of nodes
_LEAST_PART = 1_000  # groups
_GOLDEN = (math.sqrt(5) - 1) / 2


class Panels(NamedTuple):
    order: np.ndarray  # the group in each lane
    lengths: tuple[tuple[int, ...], ...]  # the shape of an observation in each stream
    streams: tuple[dict[str, Any], ...]  # arrays of shape (slabs, *features, lanes)
    blocks: Blocks  # of groups, with the first and the last slab of each in every stream
    owners: np.ndarray  # the group of each observation


def step_shape(numbers_each: int, batch: int, groups: int) -> tuple[int, int]:
    """The nodes, and the most groups, for one step of the kernel. `batch` suits a processor."""
    devices = current()
    numbers, most = float(_CACHED_NUMBERS), 1024 // batch
    if devices.accelerated:  # it is busy only with many of both
        batch, numbers = batch * (4 if batch > 1 else 1), devices.block_numbers
        most = min(2 ** math.ceil(math.log2(max(groups / len(devices), 1))), _MOST_LANES)
    lanes = int(np.clip(2 ** np.floor(np.log2(numbers / numbers_each / batch)), 1, most))
    return batch, lanes * len(devices)


def halvings(numbers: np.ndarray) -> np.ndarray:
    """How often the sample can be halved, evenly over the groups' numbers, before each leaves."""
    return (-np.log2((numbers + 1) * _GOLDEN % 1)).astype(int)


def _lanes(sizes: np.ndarray, most: int) -> int:
    """As many as the groups can fill, when each block takes as long as its longest."""
    width, least, sizes = most, len(current()), np.sort(sizes)[::-1]
    while width > least and sizes[::width].sum() * width > 1.5 * sizes.sum() + 4 * most:
        width //= 4
    return max(width, least)


def _order(counts: np.ndarray, numbers: np.ndarray, width: int) -> np.ndarray:
    # The groups of each part of the sample come first, so that it skips the other blocks.
    parts = -np.minimum(halvings(numbers), int(math.log2(max(len(numbers) / _LEAST_PART, 1))))
    order = np.lexsort((numbers, *-counts, parts))
    whole = len(order) // width
    # Long and short blocks alternate, so that each core gets its share of both.
    mixed = np.lexsort((np.arange(whole) * _GOLDEN % 1, parts[order[: whole * width : width]]))
    order[: whole * width] = order[: whole * width].reshape(whole, width)[mixed].ravel()
    return order


def lay_out(
    inputs: Mapping[str, Source],
    owners: np.ndarray,
    numbers: np.ndarray,
    observations: Groups | None,
    padded: bool,
    most_lanes: int,
) -> Panels:
    """`owners` gives the group of each observation, and `numbers` the order of the groups."""
    kinds: list[tuple[np.ndarray, Mapping[str, Source], tuple[int, ...]]] = []
    if observations is None:
        kinds.append((owners, inputs, ()))
    for units, rows, present in observations.by_length(padded) if observations else ():
        grouped = {name: by_group(source, rows) for name, source in inputs.items()}
        kinds.append((owners[units], grouped | {PRESENT: Source.of(present.T)}, rows.shape[1:]))
    counts = np.array([np.bincount(mine, minlength=len(numbers)) for mine, _, _ in kinds])
    width = _lanes(counts.sum(axis=0), most_lanes)
    order = _order(counts, numbers, width)
    streams, spans = zip(*(_stream(m, given, order, width) for m, given, _ in kinds), strict=True)
    blocks = Blocks.empty(len(order), width=width).adding(
        {SLABS: Source.of(np.array(spans, float))}
    )
    return Panels(order, tuple(length for _, _, length in kinds), streams, blocks, owners)


def _stream(
    owners: np.ndarray, inputs: Mapping[str, Source], order: np.ndarray, width: int
) -> tuple[dict[str, Any], np.ndarray]:
    counts, by_owner = np.bincount(owners, minlength=len(order)), np.argsort(owners, kind="stable")
    padding = (0, -len(order) % width)
    sizes = np.pad(counts[order], padding).reshape(-1, width)
    firsts = np.pad((np.cumsum(counts) - counts)[order], padding, mode="edge").reshape(-1, width)
    steps = sizes.max(axis=1)
    ends, blocks = np.cumsum(steps), np.repeat(np.arange(len(steps)), steps)
    step = (np.arange(ends[-1]) - (ends - steps)[blocks])[:, None]
    live = step < sizes[blocks]
    # A lane that has run out repeats its first observation, which is finite at its own nodes.
    taken = by_owner[np.minimum(firsts[blocks] + step * live, len(owners) - 1)].ravel()

    def of(source: Source) -> Source:
        return Source(source.shape, lambda units: source.pieces(taken[units]))

    each = width * sum(math.prod(source.shape) for source in inputs.values())
    require_memory(len(live) * each, f"{len(owners):,} observations", "Use fewer rows or columns.")
    room = 4 ** math.ceil(math.log2(max(len(live), _LEAST_NUMBERS / each)) / 2)
    slabs = Blocks((Chunk({}, 0, len(live)),), len(taken), width, room)
    slabs = slabs.adding(
        {name: of(s) for name, s in inputs.items()} | {LIVE: Source.of(live.ravel())}
    )
    return slabs.chunks[0].arrays, np.repeat([ends - steps, ends], width, axis=1)[:, : len(order)]
