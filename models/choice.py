"""Logit models of a choice among several alternatives.

Reference: Train, Discrete Choice Methods with Simulation, 2nd ed., chapters 3 and 7.
"""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import dcjax as dc

# Far enough below any utility to add nothing, and finite, so that derivatives are too.
ABSENT = -1e100


def log_sum_exp(values: Array, present: Any = True) -> Array:
    """Over the last axis, of the entries that are present."""
    values = jnp.where(present, values, ABSENT)
    top = jax.lax.stop_gradient(values.max(axis=-1))
    return top + jnp.log(jnp.exp(values - top[..., None]).sum(axis=-1))


def log_shares(utility: Array, present: Any = True) -> Array:
    """Over the last axis. The largest is taken off first, so they sum to one at any scale."""
    utility = jnp.where(present, utility, ABSENT)
    gaps = utility - jax.lax.stop_gradient(utility.max(axis=-1, keepdims=True))
    return jnp.where(present, gaps - jnp.log(jnp.exp(gaps).sum(axis=-1, keepdims=True)), ABSENT)


@dc.register
def multinomial_logit(base: Hashable | None = None) -> dc.Likelihood:
    """A logit for an outcome with several levels, on the traits of the chooser.

    Each level but `base` has its own coefficients: the log of its odds against the base.
    """

    @dc.likelihood(outcome=dc.categorical, iia=True, utility=dc.Index(by_level=True, base=base))
    def model(y: Array, utility: Array) -> Array:
        return utility[y] - log_sum_exp(utility)

    model.prediction("probability", 0, 1)(lambda utility: jnp.exp(log_shares(utility)))
    return model


def choice_model(
    sets: dc.ChoiceSets,
    loglik: Callable[..., Array],
    predictions: dict[str, Callable[..., Array]],
    price: str | None = None,
    **definition: Any,
) -> dc.Likelihood:
    """A model from functions of `utility`, `present` and the other arguments in `definition`.

    With a `price` it is in willingness-to-pay space: utility is scale * (wtp - price).
    """

    def made(utility_of: Callable[..., Array], **kinds: Any) -> dc.Likelihood:
        def calling(function: Callable[..., Array], *y: Array, **given: Array) -> Array:
            utility = utility_of(**{name: given.pop(name) for name in kinds})
            return function(*y, utility=utility, **given)

        def predicting(function: Callable[..., Array]) -> Callable[..., Array]:
            return lambda **given: calling(function, **given)

        settings = {"outcome": dc.chosen, **kinds, "present": dc.Present(), **definition}
        model = dc.likelihood(group=sets, **settings)(
            lambda y, **given: calling(loglik, y, **given)
        )
        for name, function in predictions.items():
            lower, upper = (0, 1) if name == "probability" else (-np.inf, np.inf)
            model.prediction(name, lower, upper)(predicting(function))
        return model

    if price is None:
        return made(lambda utility: utility, utility=dc.Utility())
    kinds = {"wtp": dc.Utility(without=(price,)), "cost": dc.Column(price)}
    model = made(lambda wtp, cost, scale: scale * (wtp - cost), **kinds, scale=dc.Positive())

    @model.start_from(made(lambda wtp, cost, scale: wtp - scale * cost, **kinds, scale=dc.Real()))
    def from_preferences(params: dict[str, Any]) -> dict[str, Any]:
        if params["scale"] <= 0:
            raise dc.DataError(
                f"A higher `{price}` does not make an alternative less likely: its coefficient is "
                f"{-params['scale']:.4g}. So there is no willingness to pay. Check the price, and "
                "look for an omitted attribute that goes with it."
            )
        return params | {"wtp": params["wtp"] / params["scale"]}

    return model


def _chosen(y: Array, utility: Array, present: Array) -> Array:
    return (y * utility).sum() - log_sum_exp(utility, present)


_LOGIT: dict[str, Callable[..., Array]] = {
    "probability": lambda utility, present: jnp.exp(log_shares(utility, present)),
    "logsum": lambda utility, present: log_sum_exp(utility, present),
}


@dc.register
def conditional_logit(
    situation: str,
    alternative: str | None = None,
    base: Hashable | None = None,
    available: str | None = None,
    price: str | None = None,
) -> dc.Likelihood:
    """McFadden's logit: P(j) = exp(utility of j) over the sum for its choice set."""
    sets = dc.ChoiceSets(situation, alternative, base, available)
    return choice_model(sets, _chosen, _LOGIT, price, iia=True)


def _ranked(y: Array, utility: Array, present: Array) -> Array:
    # Rows arrive best first, so each was chosen from itself and those after it.
    remaining = jax.lax.cumlogsumexp(jnp.where(present, utility, ABSENT), reverse=True)
    return jnp.where(y > 0, utility - remaining, 0).sum()


@dc.register
def rank_ordered_logit(
    situation: str,
    alternative: str | None = None,
    base: Hashable | None = None,
    available: str | None = None,
) -> dc.Likelihood:
    """A ranking as a sequence of logit choices. Its probability is that of being ranked first."""
    sets = dc.ChoiceSets(situation, alternative, base, available)
    model = choice_model(sets, _ranked, _LOGIT, outcome=dc.rank)

    @model.sampler
    def sampler(key: Array, utility: Array, present: Array) -> Array:
        drawn = jnp.where(present, utility + jax.random.gumbel(key, utility.shape), -np.inf)
        return 1.0 + jnp.argsort(jnp.argsort(-drawn))

    return model
