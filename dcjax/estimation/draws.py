"""The numbers behind a `Draws` argument."""

from __future__ import annotations

__lazy_modules__ = ["scipy.stats"]

import functools
from collections.abc import Hashable, Iterable

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.stats import qmc

from dcjax.data.fingerprint import mix, row_hashes
from dcjax.data.sample import Sample


@functools.lru_cache(maxsize=8)
def sobol_points(count: int, dimension: int) -> np.ndarray:
    return qmc.Sobol(dimension, seed=0).random_base2(int(np.ceil(np.log2(count))))[:count]


def uniforms(count: int, dimension: int, shift: Array | float) -> Array:
    """One set of points serves all observations, so memory does not grow with rows times draws."""
    shifted = jnp.asarray(sobol_points(count, dimension)) + shift
    # Points and shifts are multiples of 2^-30, so this keeps them off 0 and 1.
    return shifted - jnp.floor(shifted) + 2.0**-31


def shifts(sample: Sample, names: Iterable[Hashable], dimension: int, seed: int) -> np.ndarray:
    """A shift for each row, of shape (dimension, rows), from its values in these columns."""
    hashes = mix(np.full(sample.size, float(seed)))
    for name in sorted(names, key=str):
        hashes = row_hashes(sample, name, hashes)
    bits = [
        mix(np.full(sample.size, float(axis)), hashes) >> np.uint64(34) for axis in range(dimension)
    ]
    return np.array(bits) / 2.0**30
