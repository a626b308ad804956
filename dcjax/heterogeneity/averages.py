"""A function of the plain model, averaged over the heterogeneity or taken at some of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcjax.definition.layout import Layout
from dcjax.engine.lanes import across
from dcjax.estimation.inputs import PRESENT
from dcjax.estimation.signature import GROUP_KEY, VARYING, key_of
from dcjax.heterogeneity.rules import prior_nodes
from dcjax.heterogeneity.variation import Classes, Variation

CLASS, NODES, WEIGHTS = "(class)", "(nodes)", "(node weights)"
Function = Callable[[Array, dict[str, Array]], Array]


def _of_group(unit: dict[str, Array], name: str) -> Array:
    """An input that the rows of a choice set share."""
    return unit[name][0] if PRESENT in unit else unit[name]


@dataclass(frozen=True)
class Population:
    variation: Variation
    classes: Classes
    covariates: tuple[str, ...]

    def traits(self, unit: dict[str, Array]) -> dict[str, Array]:
        return {name: _of_group(unit, name) for name in self.covariates}

    def at(self, function: Function, parameters: Any, z: Any, unit: dict[str, Array]) -> Array:
        values = self.variation.values(parameters, z, self.traits(unit))
        return function(self.variation.base(parameters), {**unit, VARYING: values})

    def over(self, function: Function, parameters: Any, z: Any, unit: dict[str, Array]) -> Array:
        """With the nodes on the last axis, of `z` and of the result."""
        return across(lambda _, z: self.at(function, parameters, z, unit), None, z)


def average(
    population: Population, which: int | None, function: Function, working: Array, unit: Any
) -> Array:
    z, weights = prior_nodes(len(population.variation.terms))
    each = population.classes.parameters(working)

    def in_class(parameters: Any) -> Array:
        return population.over(function, parameters, z, unit) @ weights

    if which is not None or len(each) == 1:
        return in_class(each[which or 0])
    return jnp.exp(population.classes.log_priors(working, population.traits(unit))) @ jax.vmap(
        in_class
    )(each)


def typical(
    population: Population, which: int, function: Function, working: Array, unit: Any
) -> Array:
    z = np.zeros(len(population.variation.terms))
    return population.at(function, population.classes.parameters(working)[which], z, unit)


def far_out(population: Population, function: Function, working: Array, unit: Any) -> Array:
    """With each thing in turn 40 beyond its mean, where only exponential growth overflows."""
    terms = population.variation.terms

    def in_class(parameters: Any) -> Array:
        spreads = jnp.stack([parameters[term.spread] for term in terms])
        logarithmic = np.array(["lognormal" in term.distribution for term in terms])
        z = jnp.diag(jnp.where(logarithmic & (spreads != 0), 40 / spreads, 0))
        return population.over(function, parameters, z, unit).sum()

    return jax.vmap(in_class)(population.classes.parameters(working)).sum(keepdims=True)


def given_nodes(population: Population, function: Function, working: Array, unit: Any) -> Array:
    which = _of_group(unit, CLASS).astype(int)
    parameters = jnp.asarray(population.classes.parameters(working))[which]
    return population.over(function, parameters, _of_group(unit, NODES), unit) @ _of_group(
        unit, WEIGHTS
    )


def drawn(population: Population, function: Function, working: Array, unit: Any) -> Array:
    for_class, for_z = jax.random.split(key_of(unit, GROUP_KEY))
    which = jax.random.categorical(
        for_class, population.classes.log_priors(working, population.traits(unit))
    )
    z = jax.random.normal(for_z, (len(population.variation.terms),))
    return population.at(
        function, jnp.asarray(population.classes.parameters(working))[which], z, unit
    )


def raw_moments(mean: Function, variance: Function, working: Array, unit: Any) -> Array:
    first = mean(working, unit)
    return jnp.concatenate([first, variance(working, unit) + first**2])


def central(moments: Function, working: Array, unit: Any) -> Array:
    first, second = moments(working, unit).reshape(2, -1)
    return second - first**2


def implied(population: Population, plain: Layout, recipes: tuple, working: Array) -> Array:
    terms = population.variation.terms

    def line(parameters: Array, what: str, a: Any, b: Any) -> Array:
        def covariance(a: int, b: int) -> Any:
            theirs = dict(terms[b].loadings)
            return sum(
                parameters[at] * parameters[theirs[on]]
                for on, at in terms[a].loadings
                if on in theirs
            )

        if what == "rho":
            error = a or plain.constrain(parameters[: population.variation.plain])[b] ** 2
            return covariance(0, 0) / (covariance(0, 0) + error)
        spreads = [jnp.sqrt(covariance(at, at) + 1e-300) for at in (a, b)]
        if what == "sd":
            return jnp.where(spreads[0] > 1e-100, spreads[0], 0 * spreads[0])
        return jnp.where(
            spreads[0] * spreads[1] > 1e-100, covariance(a, b) / (spreads[0] * spreads[1]), jnp.nan
        )

    each = population.classes.parameters(working)
    return jnp.stack([line(parameters, *recipe) for parameters in each for recipe in recipes])
