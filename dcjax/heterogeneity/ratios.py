"""The distribution over groups of one coefficient divided by another."""

from __future__ import annotations

__lazy_modules__ = ["scipy.special"]

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from dcjax.estimation.draws import sobol_points
from dcjax.heterogeneity.averages import Population
from dcjax.heterogeneity.rules import prior_nodes

_POINTS = 2**16
_WINDOW = 0.1  # of the nearer tail: a quantile is an average of so many points on either side


def _plane(dimensions: int, quantiles: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Two standard normals, and a row of weights for their mean or for each sorted quantile."""
    if not dimensions:
        return np.zeros((2, 1)), np.ones((1, 1))
    if not quantiles:
        (line,), weights = prior_nodes(1)
        return np.reshape(np.meshgrid(line, line), (2, -1)), np.outer(weights, weights).reshape(
            1, -1
        )
    ranks, wanted = (np.arange(_POINTS) + 0.5) / _POINTS, np.array(quantiles)[:, None]
    weights = np.maximum(_WINDOW * np.minimum(wanted, 1 - wanted) - np.abs(ranks - wanted), 0)
    points = np.floor(sobol_points(_POINTS, 2).T * _POINTS) + 0.5
    return ndtri(points / _POINTS), weights / weights.sum(axis=1, keepdims=True)


def _unit(vector: Array) -> Array:
    return vector / jnp.sqrt(vector @ vector + 1e-200)


def summaries(
    population: Population,
    price: int | None,
    quantiles: tuple[float, ...],
    working: Array,
    positions: Array,
    traits: Mapping[str, Array],
) -> Array:
    """Of minus each coefficient over the price's, on the axes (classes, positions, summaries).

    Two coefficients depend on the normal vector only through a plane, so that is integrated over.
    """
    variation = population.variation
    plane, weights = _plane(len(variation.terms), quantiles)
    owners = np.zeros((variation.plain, len(variation.terms)))
    places = np.full((len(variation.terms),) * 2, -1)
    for at, term in enumerate(variation.terms):
        owners[term.mean or 0, at] = term.mean is not None
        for on, position in term.loadings:
            places[at, on] = position

    def in_class(parameters: Array) -> Array:
        loadings, base = owners @ jnp.append(parameters, 0)[places], variation.base(parameters)

        def of(position: Array) -> Array:
            first = _unit(loadings[price]) if price is not None else 0 * loadings[0]
            second = _unit(loadings[position] - first * (first @ loadings[position]))
            z = jnp.stack([first, second], axis=1) @ plane
            values = variation.values(parameters, z, traits)
            ratio = base[position] + jnp.asarray(owners)[position] @ values
            ratio /= 1.0 if price is None else -(base[price] + owners[price] @ values)
            return weights @ (jnp.sort(ratio) if quantiles else ratio)

        return jax.lax.map(of, positions)

    return jax.lax.map(in_class, jnp.asarray(population.classes.parameters(working)))
