"""Data laid out for the engine.

A block holds about 1,024 rows, feature by feature, so that it stays in cache while its derivatives
are formed. A chunk is an array with room for a fixed number of blocks, of which only the filled
ones are visited. Shapes therefore do not depend on the number of rows, and one compiled function
serves every sample size. On an accelerator a block is as wide as its memory allows, and is a chunk.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from dcjax.engine import threads
from dcjax.engine.devices import Devices, current

BLOCK_ROWS = 1024
_MOST_BLOCKS = 32
_CHUNK_NUMBERS = 2**21
WEIGHT = "(weight)"


class Source(NamedTuple):
    """One input: its shape for a unit, and a function from some units to their values.

    The values come in pieces of shape (features, units), or (features, 1) if units share them.
    """

    shape: tuple[int, ...]
    pieces: Callable[[Any], Sequence[np.ndarray]]

    @classmethod
    def of(cls, values: np.ndarray) -> Source:
        """From an array with the units on its last axis."""
        flat = values.reshape(math.prod(values.shape[:-1]), values.shape[-1])
        return cls(
            values.shape[:-1], lambda units: [flat if flat.shape[1] == 1 else flat[:, units]]
        )


class Chunk(NamedTuple):
    arrays: dict[str, Any]  # each of shape (room for blocks, *features, units in a block)
    start: int  # its first unit
    blocks: int  # how many are filled


@dataclass(frozen=True)
class Blocks:
    """Units in chunks of blocks. Padding repeats a real unit, so it is finite, with weight 0."""

    chunks: tuple[Chunk, ...]
    units: int
    width: int  # units in a block
    room: int  # blocks in a chunk
    devices: Devices = field(default_factory=current)

    def __post_init__(self) -> None:
        if self.width % len(self.devices):
            object.__setattr__(self, "devices", self.devices.first)

    @classmethod
    def empty(cls, units: int, rows_each: int = 1, numbers_each: int = 1, width: int = 0) -> Blocks:
        """The layout for units of so many rows, that each need about so many numbers."""
        devices, rows = current(), float(BLOCK_ROWS)
        if devices.accelerated:
            # A small sample is one block, padded to less than twice its size.
            enough = max(2 * (units - 1) * rows_each / len(devices), rows)
            rows = min(enough, devices.block_numbers / numbers_each)
        width = width or max(_power_below(rows / rows_each), 1) * len(devices)
        room = min(max(_power_below(_CHUNK_NUMBERS / (width * numbers_each)), 1), _MOST_BLOCKS)
        room = 1 if devices.accelerated else room  # there, room that is not filled is not free
        chunks = tuple(
            Chunk({}, start, min(room, math.ceil((units - start) / width)))
            for start in range(0, units, width * room)
        )
        return cls(chunks, units, width, room, devices)

    @classmethod
    def whole(cls, arrays: Mapping[str, np.ndarray], units: int) -> Blocks:
        """A single block of unpadded arrays, for units that all depend on all the data."""
        device = current().first
        stored = {name: device.put(np.array(array)[None]) for name, array in arrays.items()}
        return cls((Chunk(stored, 0, 1),), units, units, 1, device).weighted(None)

    def adding(self, sources: Mapping[str, Source]) -> Blocks:
        """These blocks with more inputs, or with some replaced. The others are shared."""
        storage = {
            name: _aligned((len(self.chunks), self.room, math.prod(source.shape), self.width))
            for name, source in sources.items()
        }

        def fill(at: int) -> Chunk:
            chunk, arrays = self.chunks[at], {}
            units = slice(chunk.start, min(chunk.start + self.room * self.width, self.units))
            for name, source in sources.items():
                out = storage[name][at]
                _fill(out, source.pieces(units), units.stop - units.start, zero=name == WEIGHT)
                shaped = out.reshape(self.room, *source.shape, self.width)
                arrays[name] = self.devices.put(shaped, may_wait=len(self.chunks) > 1)
            return chunk._replace(arrays={**chunk.arrays, **arrays})

        return replace(self, chunks=tuple(threads.each(fill, range(len(self.chunks)))))

    def weighted(self, weights: np.ndarray | None) -> Blocks:
        return self.adding({WEIGHT: Source.of(np.ones(1) if weights is None else weights)})

    def only(self, names: Sequence[str]) -> Blocks:
        chunks = [c._replace(arrays={name: c.arrays[name] for name in names}) for c in self.chunks]
        return replace(self, chunks=tuple(chunks))

    def on_host(self) -> Blocks:
        arrays = [{name: np.asarray(a) for name, a in c.arrays.items()} for c in self.chunks]
        chunks = (c._replace(arrays=each) for c, each in zip(self.chunks, arrays, strict=True))
        return replace(self, chunks=tuple(chunks))

    def take(self, units: np.ndarray) -> dict[str, np.ndarray]:
        """The inputs of some units, which are on the first axis."""
        blocks, lanes = np.divmod(units, self.width)
        chunks, blocks = np.divmod(blocks, self.room)
        taken = {
            n: np.empty((len(units), *a.shape[1:-1])) for n, a in self.chunks[0].arrays.items()
        }
        for at in np.unique(chunks):
            mine = np.flatnonzero(chunks == at)
            for name, array in self.chunks[at].arrays.items():
                taken[name][mine] = np.asarray(array)[blocks[mine], ..., lanes[mine]]
        return taken

    def first(self) -> Blocks:
        return replace(self.leading(1), units=min(self.units, self.width))

    def leading(self, units: int) -> Blocks:
        """The blocks that hold the first so many units."""
        chunks = (
            chunk._replace(blocks=min(chunk.blocks, math.ceil((units - chunk.start) / self.width)))
            for chunk in self.chunks
            if chunk.start < units
        )
        return replace(self, chunks=tuple(chunks))

    def thinned(self, factor: int) -> Blocks:
        """About one block in `factor`, spread over the sample."""
        chunks = self.chunks[:: max(factor // self.room, 1)]
        kept = max(self.room // factor, 1)
        return replace(self, chunks=tuple(c._replace(blocks=min(c.blocks, kept)) for c in chunks))

    @property
    def filled(self) -> int:
        return sum(chunk.blocks for chunk in self.chunks)


def _power_below(number: float) -> int:
    return 2 ** int(math.log2(number)) if number >= 1 else 0


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Chunks that each start on a 64-byte boundary, which JAX reads without copying.

    Pages that are never written take no memory, so the room in a chunk costs nothing.
    """
    size = math.prod(shape[1:])
    stride = -(-size // 8) * 8
    buffer = np.empty(shape[0] * stride + 8)
    buffer = buffer[-buffer.ctypes.data % 64 // 8 :][: shape[0] * stride]
    return buffer.reshape(shape[0], stride)[:, :size].reshape(shape)


def _fill(out: np.ndarray, pieces: Sequence[np.ndarray], units: int, zero: bool) -> None:
    width = out.shape[-1]
    whole, rest = divmod(units, width)
    start = 0
    for piece in pieces:
        target = out[:, start : start + len(piece)]
        start += len(piece)
        if piece.shape[1] == 1:
            target[: whole + bool(rest)] = piece
            continue
        target[:whole] = piece[:, : whole * width].reshape(len(piece), whole, width).swapaxes(0, 1)
        if rest:
            target[whole, :, :rest] = piece[:, whole * width :]
    if rest:
        out[whole, :, rest:] = 0 if zero else out[whole, :, :1]
