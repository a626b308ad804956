"""Nodes and weights that stand for a standard normal vector: quadrature, or draws.

Draws are made as they are needed, from a small table and a group's number, and are never stored.
"""

from __future__ import annotations

__lazy_modules__ = ["scipy.special"]

import functools
import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from dcjax.estimation.draws import sobol_points

SEQUENCES = ("sobol", "halton", "random")
NUMBER, KEYS = "(number)", "(keys)"
_BITS = 30


@dataclass(frozen=True)
class Rule:
    """`kind` is "hermite" or a sequence. `size` is the nodes in each dimension, or the draws."""

    kind: str
    dimensions: int
    size: int
    adaptive: bool
    seed: int = 0
    skip: int = 0
    stride: int = 0  # Halton points for each group, of which the first `size` are used

    @property
    def simulated(self) -> bool:
        return self.kind != "hermite"

    @property
    def count(self) -> int:
        return self.size if self.simulated else self.size**self.dimensions

    @property
    def capacity(self) -> int:
        """What the compiled code has room for, so that refining a rule rarely compiles again."""
        least = 4096 if self.simulated else 256 * self.dimensions**4 or 1
        return max(least, 4 ** math.ceil(math.log2(max(self.count, self.stride)) / 2))

    def sized(self, size: int) -> Rule:
        return replace(self, size=size, stride=max(self.stride, size))

    def independent(self, groups: int) -> Rule:
        """The same rule with other draws."""
        return replace(self, seed=self.seed + 1, skip=self.skip + groups * self.stride)

    def tables(self, groups: int) -> tuple[np.ndarray, ...]:
        if self.kind == "hermite":
            return _hermite(self.size, self.dimensions, self.capacity)
        if self.kind == "halton":
            last = self.skip + groups * self.stride + self.capacity
            offsets = np.array([self.skip, self.stride], dtype=float)
            return *_halton(self.dimensions, max(math.isqrt(last) + 1, 1024)), offsets
        return (_sobol(self.capacity, self.dimensions),) if self.kind == "sobol" else ()

    def keys(self, groups: int) -> np.ndarray:
        """Random bits for each dimension of each group."""
        random = np.random.default_rng([self.seed, 7])
        return random.integers(2**_BITS, size=(groups, self.dimensions)).T.astype(float)

    def __str__(self) -> str:
        if self.simulated:
            name = {"random": "pseudo-random"}.get(self.kind, self.kind.capitalize())
            return f"{self.size:,} {name} draws" + ", adaptive" * self.adaptive
        nodes = " x ".join([str(self.size)] * self.dimensions)
        return f"{'adaptive ' * self.adaptive}Gauss-Hermite, {nodes} nodes"


@functools.lru_cache(maxsize=32)
def _hermite(size: int, dimensions: int, capacity: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(size)
    grid = np.indices((size,) * dimensions).reshape(dimensions, size**dimensions)
    padding = (0, capacity - grid.shape[1])
    logs = np.log(weights / weights.sum())[grid].sum(axis=0)
    return np.pad(nodes[grid], ((0, 0), padding)), np.pad(logs, padding)


@functools.lru_cache(maxsize=8)
def _sobol(count: int, dimensions: int) -> np.ndarray:
    return np.ascontiguousarray(sobol_points(count, dimensions).T * 2**_BITS, dtype=np.uint32)


@functools.lru_cache(maxsize=8)
def _halton(dimensions: int, least: int) -> tuple[np.ndarray, np.ndarray]:
    """For each prime, a power of it that is at least `least`, and the points up to there."""
    primes = (n for n in itertools.count(2) if all(n % m for m in range(2, math.isqrt(n) + 1)))
    sequences = []
    for prime in itertools.islice(primes, dimensions):
        points = np.zeros(1)
        while len(points) < least:
            points = (points + np.arange(prime)[:, None] / (prime * len(points))).ravel()
        sequences.append(points)
    sizes = np.array([len(points) for points in sequences], dtype=float)
    table = np.zeros((dimensions, max(4 ** math.ceil(math.log2(sizes.max()) / 2), 2**16)))
    for row, points in zip(table, sequences, strict=True):
        row[: len(points)] = points
    return table, sizes


def _uniforms(kind: str, tables: tuple[Array, ...], first: Array, size: int, block: Any) -> Array:
    at = (first + jnp.arange(size))[:, None]
    if kind == "halton":
        table, sizes, (skip, stride) = tables
        point, sizes = skip + block[NUMBER] * stride + at, sizes[:, None, None]
        high = jnp.floor((point + 0.5) / sizes)
        look = jax.vmap(lambda row, at: row.at[at.astype(np.int32)].get(mode="promise_in_bounds"))
        return look(table, point - high * sizes) + look(table, high) / sizes
    keys = block[KEYS].astype(np.uint32)[:, None]
    if kind == "sobol":  # a digital shift keeps the points' balance, and makes groups independent
        bits = jax.lax.dynamic_slice_in_dim(tables[0], first, size, axis=1)[..., None] ^ keys
    else:  # SplitMix64, in which each key has its own stream
        state = ((keys.astype(np.uint64) << 32) + at.astype(np.uint64)) * np.uint64(
            0x9E3779B97F4A7C15
        )
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state = (state ^ (state >> shift)) * np.uint64(factor)
        bits = state >> (64 - _BITS)
    return (bits.astype(np.int32) + 0.5) / 2**_BITS


def nodes(
    kind: str, tables: tuple[Array, ...], count: Array, first: Array, size: int, block: Any
) -> tuple[Array, Array]:
    """`size` nodes from `first` on, of shape (dimensions, nodes, groups), and their log weights."""
    if kind == "hermite":
        points, logs = (jax.lax.dynamic_slice_in_dim(t, first, size, -1)[..., None] for t in tables)
    else:
        uniforms = _uniforms(kind, tables, first, size, block)
        points, logs = jax.scipy.special.ndtri(uniforms), -jnp.log(count.astype(float))
    return points, jnp.where((first + jnp.arange(size) < count)[:, None], logs, -jnp.inf)


@functools.lru_cache(maxsize=16)
def prior_nodes(dimensions: int, draws: int = 2048) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for an average over the population, in which no outcome is given.

    An even grid keeps up with a probability that a wide effect has made into nearly a step.
    """
    if dimensions <= 2 and draws == 2048:
        line = np.linspace(-9, 9, 121) if dimensions == 1 else np.linspace(-6.6, 6.6, 45)
        grid = line[
            np.indices((len(line),) * dimensions).reshape(dimensions, len(line) ** dimensions)
        ]
        grid = grid[:, np.linalg.norm(grid, axis=0) <= line[-1]]
        weights = np.exp(-(grid**2).sum(axis=0) / 2)
        return grid, weights / weights.sum()
    half = ndtri(sobol_points(draws // 2, dimensions).T + 2.0 ** -(_BITS + 1))
    points = np.hstack([half, -half])
    # With the covariance exactly right, what is left of the error is of the fourth order.
    points = np.linalg.solve(np.linalg.cholesky(points @ points.T / draws), points)
    return points, np.full(draws, 1 / draws)
