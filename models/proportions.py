"""Proportions: successes out of a known number of trials, and fractions.

References: McCullagh and Nelder, Generalized Linear Models, 2nd ed., chapter 4; Papke and
Wooldridge (1996), Journal of Applied Econometrics 11, 619-632.
"""

from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import dcjax as dc


class Link(NamedTuple):
    """A distribution function that is symmetric about zero."""

    cdf: Callable[[Array], Array]
    log_cdf: Callable[[Array], Array]
    quantile: Callable[[float], float]

    def loglik(self, successes: Array, failures: Array, index: Array) -> Array:
        return successes * self.log_cdf(index) + failures * self.log_cdf(-index)


LOGIT = Link(dc.special.expit, dc.special.log_expit, lambda p: np.log(p / (1 - p)))
PROBIT = Link(dc.special.ndtr, dc.special.log_ndtr, NormalDist().inv_cdf)


def _binomial(link: Link, column: str) -> dc.Likelihood:
    if not (isinstance(column, str) and column):
        raise dc.SpecificationError(
            '`trials` must be the name of a column, as in trials="n". If every row has the same '
            "number, add it as a column, as in data.assign(n=10)."
        )

    @dc.likelihood(outcome=dc.count, trials=dc.Column(column))
    def binomial(y: Array, index: Array, trials: Array) -> Array:
        log_factorial = dc.special.log_factorial
        orders = log_factorial(trials) - log_factorial(y) - log_factorial(trials - y)
        return jnp.where(y <= trials, orders + link.loglik(y, trials - y, index), -jnp.inf)

    @binomial.prediction("mean", lower=0)
    def mean(index: Array, trials: Array) -> Array:
        return trials * link.cdf(index)

    @binomial.prediction("probability", lower=0, upper=1)
    def probability(index: Array) -> Array:
        return link.cdf(index)

    @binomial.prediction("variance", lower=0)
    def variance(index: Array, trials: Array) -> Array:
        return mean(index, trials) * link.cdf(-index)

    @binomial.sampler
    def sampler(key: Array, index: Array, trials: Array) -> Array:
        return jax.random.binomial(key, trials, link.cdf(index))

    @binomial.quadrature
    def quadrature(index: Array, trials: Array) -> tuple[Array, float]:
        return mean(index, trials), 1.0  # the Hessian is linear in y

    @binomial.requires("The number of trials must be a whole number, and at least 1.")
    def whole_trials(y: np.ndarray, trials: np.ndarray) -> np.ndarray:
        return (trials >= 1) & (trials == np.rint(trials))

    @binomial.requires(
        "The outcome counts successes, so it is a whole number no larger than the trials. For a "
        'share, use "fractional_logit" or "fractional_probit".'
    )
    def whole_successes(y: np.ndarray, trials: np.ndarray) -> np.ndarray:
        return (y <= trials) & (y == np.rint(y))

    return binomial


@dc.register
def binomial_logit(trials: str) -> dc.Likelihood:
    """Successes in the column `trials` of independent trials, each with chance Lambda(index)."""
    return _binomial(LOGIT, trials)


@dc.register
def binomial_probit(trials: str) -> dc.Likelihood:
    """Successes in the column `trials` of independent trials, each with chance Phi(index)."""
    return _binomial(PROBIT, trials)


@dc.register
@dc.likelihood(outcome=dc.fraction, cov="robust")
def fractional_logit(y: Array, index: Array) -> Array:
    """A fraction with mean Lambda(index), by the Bernoulli quasi-likelihood."""
    return LOGIT.loglik(y, 1 - y, index)


@dc.register
@dc.likelihood(outcome=dc.fraction, cov="robust")
def fractional_probit(y: Array, index: Array) -> Array:
    """A fraction with mean Phi(index), by the Bernoulli quasi-likelihood."""
    return PROBIT.loglik(y, 1 - y, index)


def _declare_fractional(model: dc.Likelihood, link: Link) -> None:
    @model.prediction("mean", lower=0, upper=1)
    def mean(index: Array) -> Array:
        return link.cdf(index)

    @model.start
    def start(y: np.ndarray, weights: np.ndarray | None) -> dict[str, float]:
        return {"index": link.quantile(np.average(y, weights=weights))}

    @model.sampler
    def sampler(key: Array, index: Array) -> Array:
        # The model gives only the mean, and this is the distribution whose likelihood it borrows.
        return jax.random.bernoulli(key, mean(index))

    @model.quadrature
    def quadrature(index: Array) -> tuple[Array, float]:
        return mean(index), 1.0  # the Hessian is linear in y


_declare_fractional(fractional_logit, LOGIT)
_declare_fractional(fractional_probit, PROBIT)
