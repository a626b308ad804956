"""The multinomial probit, by GHK simulation.

Reference: Train, Discrete Choice Methods with Simulation, 2nd ed., chapter 5.
"""

import itertools
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import dcjax as dc

from .choice import conditional_logit

_MOST_ALTERNATIVES = 20


def _others(alternatives: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
    if not 3 <= len(alternatives) <= _MOST_ALTERNATIVES:
        raise dc.LimitError(
            f"A multinomial probit takes 3 to {_MOST_ALTERNATIVES} alternatives, and there are "
            f"{len(alternatives):,}. For two use a probit, and for more a mixed logit."
        )
    return alternatives[1:]


def _spreads(alternatives: tuple[Hashable, ...]) -> dc.Positive:
    free = _others(alternatives)[1:]
    return dc.Positive(np.full(len(free), np.sqrt(2))).named([f"sigma_{label}" for label in free])


def _correlations(alternatives: tuple[Hashable, ...]) -> dc.Correlation:
    others = _others(alternatives)
    pairs = [
        pair for at in range(len(others)) for pair in itertools.product(others[:at], [others[at]])
    ]
    return dc.Correlation(0.5, size=len(others)).named([f"rho_{a}_{b}" for a, b in pairs])


def _log_probability(
    y: Array, utility: Array, present: Array, code: Array, sigma: Array, rho: Array, u: Array
) -> Array:
    """That no other alternative's utility is above the chosen one's."""
    spreads = jnp.append(np.sqrt(2), sigma)
    cov = jnp.pad(rho * jnp.outer(spreads, spreads), (1, 0))
    # By alternative and not by row, so that the order of the rows cannot move the simulation.
    slots = 1.0 * ((jnp.arange(len(cov))[:, None] == code) & present)
    chosen, values = slots @ y, slots @ utility
    others = np.arange(len(cov) - 1)
    others = 1.0 * (np.arange(len(cov)) == (others + (others >= chosen.argmax()))[:, None])
    differences = others - chosen
    limits = jnp.where(others @ slots.sum(axis=1) > 0, -differences @ values, jnp.inf)
    return dc.special.log_mvn_cdf(limits, differences @ cov @ differences.T, u)


@dc.register
def multinomial_probit(
    situation: str,
    alternative: str,
    base: Hashable | None = None,
    available: str | None = None,
    draws: int = 256,
) -> dc.Likelihood:
    """Normal errors with a free covariance of their differences from the base's.

    The first difference has variance 2, as it would with independent standard normal errors.
    """

    @dc.likelihood(
        outcome=dc.chosen,
        group=dc.ChoiceSets(situation, alternative, base, available),
        utility=dc.Utility(),
        present=dc.Present(),
        code=dc.Alternative(),
        sigma=dc.Sized(_spreads),
        rho=dc.Sized(_correlations),
        u=dc.Draws(draws, _MOST_ALTERNATIVES - 2),
    )
    def model(y: Array, **given: Array) -> Array:
        return _log_probability(y, **given)

    @model.prediction("probability", 0, 1)
    def probability(utility: Array, present: Array, code: Array, **given: Array) -> Array:
        # A new alternative that is `like` another shares its error, so the better of them wins.
        alike = (code[:, None] == code) & present
        best = present & ~(alike & (utility > utility[:, None])).any(axis=1)
        leaders = (alike & best).argmax(axis=1)
        leading = present & (leaders == np.arange(len(code)))
        logs = jax.vmap(lambda y: _log_probability(y, utility, leading, code, **given))(
            jax.nn.one_hot(leaders, len(code))
        )
        # Simulated probabilities sum to one only roughly.
        return jax.nn.softmax(logs - jnp.log((alike & best).sum(axis=1).clip(1)), where=best)

    @model.start_from(conditional_logit(situation, alternative, base, available))
    def from_logit(params: dict[str, Any]) -> dict[str, Any]:
        return {"utility": params["utility"] * np.sqrt(6) / np.pi}

    return model
